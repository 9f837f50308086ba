"""What the probe reports of its surroundings: the GPUs as torch names them, and the settings in effect."""

from __future__ import annotations

import contextlib
import operator
import os
from typing import Any

from .lazy import torch
from .outcomes import Metrics

# Taken before torch is imported, since some builds set variables of their own then.
_VARIABLES_AT_START = dict(os.environ)
# A start-up file of the environment can change these, and no variable shows it.
_SWITCH_DEFAULTS = {
    "backends.cudnn.enabled": True,
    "backends.cudnn.benchmark": False,
    "backends.cudnn.deterministic": False,
    "backends.cuda.matmul.allow_tf32": False,
}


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


def in_effect() -> Metrics:
    """Report the variables that this process started with, and the switches that are not at torch's defaults."""
    switches = {}
    for name, default in _SWITCH_DEFAULTS.items():
        # A build may lack a switch, or refuse to read one that was set through its newer interface.
        with contextlib.suppress(AttributeError, RuntimeError):
            value = operator.attrgetter(name)(torch)
            if value != default:
                switches[f"torch.{name}"] = str(value)
    return {"variables": _VARIABLES_AT_START, "switches": switches}
