"""The device under test, and the settings that checks share."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, TypeVar

from .lazy import Tensor, torch

T = TypeVar("T")
# Drawing many random numbers takes longer than the GPU's work on them, so large inputs are cut from one pool.
_LEAST_POOLED = 2048 * 1024
_MOST_POOLED = 4096 * 4096
_POOL_OFFSETS = 1024 * 1024


@dataclass(frozen=True)
class CheckContext:
    """What a check is told about the device and the cell."""

    #: `cuda` or `cpu`. Other GPUs are hidden, so `cuda` is the right one.
    device: str
    #: A folder of CIFAR-10 in its binary format.
    data: str | None = None
    pin_memory: bool = False
    #: The cell's output folder, where a failure leaves its `repro-*.py`.
    folder: str | None = None
    #: A file that names the running operator. The supervisor reads it, up to a NUL, after a crash or a hang.
    operator_file: str | None = None
    #: False on a GPU that only emulates bfloat16, where failing to run that type is no more than a warning.
    native_bfloat16: bool = True
    #: On such a GPU, a file that names the dtype in use. The supervisor reads it after an error, a crash or a hang.
    dtype_file: str | None = None

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    def sized(self, gpu: T, cpu: T) -> T:
        """Choose by the device. A CPU gets less work: its float16 products can be hundreds of times slower."""
        return gpu if self.on_gpu else cpu

    def put(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to the device."""
        return tensor.to(self.device, copy=True)

    def fetch(self, tensor: Tensor) -> Tensor:
        """Return a result as float64 on the CPU. One that was computed elsewhere says nothing about the device."""
        if tensor.device.type != self.device:
            raise RuntimeError(f"a result is on {tensor.device}, not on the device under test")
        return tensor.detach().cpu().double()

    def random(self, dtype: str, *shape: int) -> Tensor:
        """Draw normal numbers on the device itself, for work that needs no reference."""
        return torch.randn(shape, device=self.device, dtype=dtype_named(dtype))

    def synchronize(self) -> None:
        """Wait until the device has done all that it was given."""
        if self.on_gpu:
            torch.cuda.synchronize()


def dtype_named(name: str) -> Any:
    return getattr(torch, name)


def normal(*shape: int, dtype: str = "float32", scale: float = 1.0) -> Tensor:
    """Draw normal numbers and round them on the CPU, so that the device and the reference start from the same."""
    count = math.prod(shape)
    if _LEAST_POOLED <= count <= _MOST_POOLED:
        start = int(torch.randint(_POOL_OFFSETS, ()))
        values = _pool()[start : start + count].view(shape)
    else:
        values = torch.randn(shape)
    if scale != 1:
        values = values * scale
    return values.to(dtype_named(dtype), copy=True)


@functools.cache
def _pool() -> Tensor:
    return torch.randn(_MOST_POOLED + _POOL_OFFSETS, generator=torch.Generator().manual_seed(0))
