"""Run by an environment's Python, as its owner's program: make an image on the GPU, and print its error as JSON."""

import copy
import json

import torch
from torch import nn
from torch.nn import functional

WIDTH = 64


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter = nn.Sequential(nn.Conv2d(4, WIDTH, 3, padding=1), nn.GroupNorm(8, WIDTH), nn.SiLU())
        self.to_attention = nn.Linear(WIDTH, 3 * WIDTH)
        self.leave = nn.Conv2d(WIDTH, 4, 3, padding=1)
        self.decode = nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(4, 3, 3, padding=1), nn.Tanh())

    def noise_in(self, latents):
        features = self.enter(latents)
        tokens = self.to_attention(features.flatten(2).mT)
        attended = functional.scaled_dot_product_attention(*tokens.unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4))
        return self.leave(features + attended.mT.reshape(features.shape))

    def forward(self, latents, steps=4):
        for _ in range(steps):
            latents = latents - self.noise_in(latents) / steps
        return self.decode(latents)


torch.manual_seed(0)
model = Denoiser()
noise = torch.randn(2, 4, 16, 16)
with torch.no_grad():
    image = copy.deepcopy(model).to("cuda", torch.float16)(noise.to("cuda", torch.float16))
    reference = model.double()(noise.double())
print(json.dumps({"error": (image.cpu() - reference).abs().max().item(), "miopen": torch.backends.cudnn.enabled}))
