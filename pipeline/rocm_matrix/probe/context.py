"""The device under test, and the settings that checks share."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, TypeVar

from .lazy import Tensor, torch

T = TypeVar("T")
_POOL = 4096 * 4096


@dataclass(frozen=True)
class CheckContext:
    #: `cuda` or `cpu`. Other GPUs are hidden, so `cuda` is the right one.
    device: str
    #: A folder of CIFAR-10 in its binary format.
    data: str | None = None
    pin_memory: bool = False
    #: The cell's output folder, where a failure leaves its `repro-*.py`.
    folder: str | None = None
    #: A file that names the running operator. The supervisor reads it, up to a NUL, after a crash or a hang.
    operator_file: str | None = None

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    def sized(self, gpu: T, cpu: T) -> T:
        """A CPU gets less work: its float16 products are hundreds of times slower than its float32 ones."""
        return gpu if self.on_gpu else cpu

    def put(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, copy=True)

    def fetch(self, tensor: Tensor) -> Tensor:
        """A result, as float64 on the CPU. One that was computed elsewhere says nothing about the device."""
        if tensor.device.type != self.device:
            raise RuntimeError(f"a result lies on {tensor.device}, not on the device under test")
        return tensor.detach().cpu().double()

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()


def dtype_named(name: str) -> Any:
    return getattr(torch, name)


def normal(*shape: int, dtype: str = "float32", scale: float = 1.0) -> Tensor:
    """Made on the CPU and rounded there, so that the device and the reference start from the same numbers."""
    count = math.prod(shape)
    if _POOL // 8 <= count <= _POOL:  # Drawing them takes longer than the GPU's work, so large inputs share a pool.
        start = int(torch.randint(_POOL // 16, ()))
        values = _pool()[start : start + count].view(shape)
    else:
        values = torch.randn(shape)
    return (values if scale == 1 else values * scale).to(dtype_named(dtype), copy=True)


@functools.cache
def _pool() -> Tensor:
    return torch.randn(_POOL + _POOL // 16, generator=torch.Generator().manual_seed(0))
