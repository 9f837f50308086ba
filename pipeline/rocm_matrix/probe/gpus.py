"""Describing a GPU as the installed torch names it."""

from __future__ import annotations

from typing import Any

from .lazy import torch
from .outcomes import Metrics


def describe_gpu(index: int) -> Metrics:
    """Give the fields of a result's `device`."""
    properties = torch.cuda.get_device_properties(index)
    # CUDA builds have a gcnArchName too, which holds the product's name.
    gfx = str(properties.gcnArchName).partition(":")[0] if torch.version.hip else "cuda"
    return {
        "gfx": gfx,
        "name": str(properties.name),
        "index": index,
        "memory_bytes": getattr(properties, "total_memory", None),
        "identity": _identity(properties),
    }


def _identity(properties: Any) -> str | None:
    """Give a GPU's PCI address and UUID, as far as this build tells them."""
    numbers = [getattr(properties, f"pci_{part}_id", None) for part in ("domain", "bus", "device")]
    address = ":".join(f"{number:02x}" for number in numbers if number is not None)
    uuid = str(getattr(properties, "uuid", "")).strip()
    if not uuid.strip("0-"):
        uuid = ""
    return f"{address} {uuid}".strip() or None
