"""A UNet and a VAE in the style of Stable Diffusion, and the sampler that joins them."""

from __future__ import annotations

import itertools
import math

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

from ..lazy import Tensor

LATENT_CHANNELS = 4
TEXT_WIDTH = 48
_WIDTH = 32
_GROUPS = 8
_TRAINING_TIMESTEPS = 1000


class Attention(nn.Module):
    """Attention from a sequence to itself, or to a `source` of another length."""

    def __init__(self, width: int, heads: int, head_size: int, source_width: int | None = None) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, heads * head_size, bias=False)
        self.key_and_value = nn.Linear(source_width or width, 2 * heads * head_size, bias=False)
        self.output = nn.Linear(heads * head_size, width)

    def forward(self, state: Tensor, source: Tensor = None) -> Tensor:
        normalised = self.norm(state)
        key, value = self.key_and_value(normalised if source is None else source).chunk(2, dim=-1)
        parts = (self.query(normalised), key, value)
        heads = [part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts]
        attended = F.scaled_dot_product_attention(*heads)
        return state + self.output(attended.transpose(1, 2).flatten(2))


def as_sequence(images: Tensor) -> Tensor:
    return images.flatten(2).transpose(1, 2)


def as_images(sequence: Tensor, like: Tensor) -> Tensor:
    return sequence.transpose(1, 2).reshape(like.shape).contiguous()


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(_GROUPS, _WIDTH), nn.SiLU(), nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1))
        self.second = nn.Sequential(nn.GroupNorm(_GROUPS, _WIDTH), nn.SiLU(), nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1))

    def forward(self, images: Tensor, shift: Tensor | float = 0.0) -> Tensor:
        return (images + self.second(self.first(images) + shift)) / math.sqrt(2)


class Transformer(nn.Module):
    """Self-attention, cross-attention to the prompt and a GEGLU layer, with Stable Diffusion 1's head sizes."""

    def __init__(self) -> None:
        super().__init__()
        self.self_attention = Attention(_WIDTH, heads=2, head_size=40)
        self.cross_attention = Attention(_WIDTH, heads=2, head_size=80, source_width=TEXT_WIDTH)
        self.expand = nn.Linear(_WIDTH, 4 * _WIDTH)
        self.contract = nn.Linear(2 * _WIDTH, _WIDTH)

    def forward(self, images: Tensor, prompt: Tensor) -> Tensor:
        state = self.cross_attention(self.self_attention(as_sequence(images)), prompt)
        value, gate = self.expand(state).chunk(2, dim=-1)
        return as_images(state + self.contract(value * F.gelu(gate)), images)


def _embed_timesteps(timesteps: Tensor) -> Tensor:
    half = _WIDTH // 2
    frequencies = torch.exp(-math.log(10_000) * torch.arange(half, device=timesteps.device) / half)
    angles = timesteps[:, None].float() * frequencies
    return torch.cat([angles.cos(), angles.sin()], dim=-1)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH))
        self.enter = nn.Conv2d(LATENT_CHANNELS, _WIDTH, 3, padding=1)
        self.residual = Residual()
        self.down = nn.Conv2d(_WIDTH, _WIDTH, 3, stride=2)
        self.transformer = Transformer()
        self.leave = nn.Conv2d(2 * _WIDTH, LATENT_CHANNELS, 1)

    def forward(self, latents: Tensor, timesteps: Tensor, prompt: Tensor) -> Tensor:
        time = self.time(_embed_timesteps(timesteps).to(latents.dtype))
        skipped = self.residual(self.enter(latents), time[:, :, None, None])
        coarse = self.transformer(self.down(F.pad(skipped, (0, 1, 0, 1))), prompt)
        fine = F.interpolate(coarse, scale_factor=2.0, mode="nearest")
        return self.leave(torch.cat([fine, skipped], dim=1))


class VAE(nn.Module):
    """Its attention has the single head of 512 that the real one has, for which fused kernels have been wrong."""

    def __init__(self) -> None:
        super().__init__()
        self.to_moments = nn.Conv2d(12, 2 * LATENT_CHANNELS, 1)
        self.enter = nn.Conv2d(LATENT_CHANNELS, _WIDTH, 3, padding=1)
        self.residual = Residual()
        self.attention = Attention(_WIDTH, heads=1, head_size=512)
        self.to_pixels = nn.ConvTranspose2d(_WIDTH, 3, 4, stride=2, padding=1)

    def encode(self, images: Tensor) -> Tensor:
        mean, log_variance = self.to_moments(F.pixel_unshuffle(images, 2)).chunk(2, dim=1)
        deviation = torch.exp(0.5 * log_variance.clamp(-30.0, 20.0))
        return mean + deviation * torch.randn(mean.shape, dtype=mean.dtype, device=mean.device)

    def decode(self, latents: Tensor) -> Tensor:
        features = self.residual(self.enter(latents))
        features = as_images(self.attention(as_sequence(features)), features)
        return self.to_pixels(features)


def _noise_levels(device: torch.device) -> Tensor:
    betas = torch.linspace(0.00085**0.5, 0.012**0.5, _TRAINING_TIMESTEPS, device=device) ** 2
    signal = torch.cumprod(1 - betas, dim=0)
    return ((1 - signal) / signal).sqrt()


def image_to_image(unet: UNet, vae: VAE, images: Tensor, prompts: Tensor) -> Tensor:
    """Add noise to two images, remove it in guided Euler steps, and give the resized results as bytes."""
    levels = _noise_levels(images.device)
    schedule = (500, 250, 0)
    latents = vae.encode(images)
    latents = latents + torch.randn_like(latents) * levels[schedule[0]]
    for now, then in itertools.pairwise(schedule):
        timesteps = torch.full((len(latents),), now, device=latents.device)
        noise = unet(latents / (levels[now] ** 2 + 1).sqrt(), timesteps, prompts)
        guided = torch.lerp(noise.flip(0), noise, 3.0)
        latents = latents + guided * (levels[then] - levels[now])

    return _resize_to_bytes(vae.decode(latents))


def _resize_to_bytes(images: Tensor) -> Tensor:
    """Resample in each of the ways that upscalers and image pipelines use."""
    padded = F.pad(images, (2, 2, 2, 2), mode="reflect")
    doubled = F.interpolate(padded, scale_factor=2.0, mode="bilinear")
    shuffled = F.pixel_shuffle(F.mish(doubled).repeat(1, 4, 1, 1), 2)
    reduced = F.interpolate(shuffled.float(), scale_factor=0.6, mode="bicubic")
    smoothed = F.interpolate(reduced, scale_factor=0.75, mode="bilinear", antialias=True)
    return ((smoothed / 2 + 0.5).clamp(0, 1) * 255).round().to(torch.uint8)


def denoising_loss(unet: UNet, latents: Tensor, prompts: Tensor) -> Tensor:
    timesteps = torch.randint(_TRAINING_TIMESTEPS, (len(latents),), device=latents.device)
    noise = torch.randn_like(latents)
    return F.mse_loss(unet(latents + noise, timesteps, prompts).float(), noise.float())
