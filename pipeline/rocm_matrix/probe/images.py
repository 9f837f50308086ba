"""Training images: CIFAR-10 from a folder, or generated ones that a CNN can learn."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from .lazy import F, Tensor, torch

#: A label, then the red, green and blue planes of 32×32 pixels.
RECORD_BYTES = 3073


class Images(NamedTuple):
    #: Bytes, of the shape count × 3 × 32 × 32.
    pixels: Tensor
    labels: Tensor


def cifar10(folder: Path, pattern: str) -> Images:
    """Read the files of CIFAR-10's binary format that match a pattern."""
    content = bytearray().join(path.read_bytes() for path in sorted(folder.glob(pattern)))
    records = torch.frombuffer(content, dtype=torch.uint8).view(-1, RECORD_BYTES)
    return Images(pixels=records[:, 1:].reshape(-1, 3, 32, 32), labels=records[:, 0].long())


def generated(*counts: int) -> list[Images]:
    """Make sets of these sizes that share their ten classes, each a coarse pattern under stronger noise."""
    patterns = F.interpolate(torch.randn(10, 3, 4, 4), size=32)
    sets = []
    for count in counts:
        labels = torch.arange(count) % 10
        pixels = 128 + 30 * patterns[labels] + 45 * torch.randn(count, 3, 32, 32)
        sets.append(Images(pixels.clamp_(0, 255).to(torch.uint8), labels))
    return sets


def scaled(pixels: Tensor) -> Tensor:
    """Turn bytes into numbers from -1 to 1."""
    return pixels.float() / 127.5 - 1
