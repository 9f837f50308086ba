"""Train transformer layers in bfloat16 at sizes that a GPU's own kernels serve well."""

import torch

layers = torch.nn.Sequential(
    *[torch.nn.TransformerEncoderLayer(1024, 8, 4096, 0.0, batch_first=True) for _ in range(2)]
)
layers.to("cuda", torch.bfloat16)
tokens = torch.randn(8, 512, 1024, device="cuda", dtype=torch.bfloat16)
for _ in range(20):
    layers(tokens).square().mean().backward()
torch.cuda.synchronize()
