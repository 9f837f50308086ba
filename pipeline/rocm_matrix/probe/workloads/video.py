"""A video VAE in the style of Wan, and the Conv3d patch embedding of video and vision-language transformers."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

from ..lazy import Tensor
from .diffusion import Attention, as_images, as_sequence

_WIDTH = 16
_PATCH = (2, 4, 4)


class ChannelNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.rand(_WIDTH, 1, 1, 1) + 0.5)

    def forward(self, video: Tensor) -> Tensor:
        return F.normalize(video, dim=1) * _WIDTH**0.5 * self.gain


class CausalConv3d(nn.Conv3d):
    """A 3×3×3 convolution in which a frame sees only itself and earlier frames."""

    def __init__(self, inputs: int, outputs: int, padding_mode: str = "constant") -> None:
        super().__init__(inputs, outputs, 3)
        self.edge = padding_mode

    def forward(self, video: Tensor) -> Tensor:
        return super().forward(F.pad(video, (1, 1, 1, 1, 2, 0), mode=self.edge))


class VideoModel(nn.Module):
    """Embeds a video's patches, and decodes them again. The attention has Wan's single head of 384."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv3d(3, _WIDTH, _PATCH, stride=_PATCH)
        self.residual = nn.Sequential(
            ChannelNorm(),
            nn.SiLU(),
            CausalConv3d(_WIDTH, _WIDTH),
            nn.GroupNorm(4, _WIDTH),
            nn.GELU(approximate="tanh"),
            CausalConv3d(_WIDTH, _WIDTH, padding_mode="replicate"),
        )
        self.attention = Attention(_WIDTH, heads=1, head_size=384)
        self.more_frames = nn.ConvTranspose3d(_WIDTH, _WIDTH, (2, 1, 1), stride=(2, 1, 1))
        self.to_pixels = CausalConv3d(_WIDTH, 3)

    def forward(self, video: Tensor) -> Tensor:
        latents = self.patches(video)
        latents = latents + self.residual(latents)
        latents = as_images(self.attention(as_sequence(latents)), latents)
        decoded = self.to_pixels(_enlarge_frames(self.more_frames(latents)))
        smoothed = F.max_pool3d(F.avg_pool3d(decoded.float(), 2, stride=1), 2, stride=1)
        enlarged = F.interpolate(smoothed, size=video.shape[2:], mode="trilinear")
        return enlarged.clamp_(-1.0, 1.0)


def _enlarge_frames(video: Tensor) -> Tensor:
    frames = video.transpose(1, 2).flatten(0, 1)
    enlarged = F.interpolate(frames.float(), scale_factor=2.0, mode="nearest-exact").to(video.dtype)
    return enlarged.unflatten(0, (len(video), -1)).transpose(1, 2).contiguous()
