"""Decode with diffusers' Stable Diffusion VAE in float16, with random weights: python vae.py PIXELS [eager|compiled]

With a mode, it prints the error against float32 with unfused attention, as a ratio of root mean squares.
"""

import os
import sys
import time
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

sys.modules.update(dict.fromkeys(["transformers", "peft", "accelerate"]))  # diffusers would take seconds to load them.
from diffusers import AutoencoderKL

torch.manual_seed(0)
blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
with torch.device("cuda"):
    vae = AutoencoderKL(block_out_channels=(128, 256, 512, 512), layers_per_block=2, **blocks).half().eval()
    latents = torch.randn(1, 4, int(sys.argv[1]) // 8, int(sys.argv[1]) // 8).half()
if sys.argv[2:] == ["compiled"]:
    vae.decoder.compile()

with torch.inference_mode():
    image = vae.decode(latents).sample
    for _ in range(5 if "ROCM_MATRIX_RATES" in os.environ else 0):
        torch.cuda.synchronize()
        began = time.perf_counter()
        vae.decode(latents)
        torch.cuda.synchronize()
        with Path(os.environ["ROCM_MATRIX_RATES"]).open("a", encoding="utf-8") as rates:
            print("decode", 1 / (time.perf_counter() - began), "images/s", file=rates)

if sys.argv[2:]:
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), torch.compiler.set_stance("force_eager"):
        exact = vae.float().decode(latents.float()).sample
    print(float((image - exact).norm() / exact.norm()))
