"""Choosing the size of work by the GPU, so that no kernel nears the two seconds after which Windows resets it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from .context import CheckContext
from .lazy import torch

Size = TypeVar("Size")

_LONGEST_KERNEL_SECONDS = 0.5
# What one lane of a GPU does in a second at 2 GHz, in each kind of kernel.
# An untuned product reaches an eighth of the peak.
_FLOPS = 5e8
# MIOpen's search also runs its naive solver, which can need 333 cycles for a multiply-add:
# https://github.com/ROCm/rocm-libraries/pull/11160
_NAIVE_MULTIPLY_ADDS = 6e6
# Many kernels start a whole workgroup for each row, however thin it is.
_ROWS = 1.6e4
_WAVE = 32
# A desktop, or another program, may hold most of the rest.
_MEMORY_SHARE = 0.25


def largest(
    context: CheckContext,
    sizes: Sequence[Size],
    *,
    cpu: Size,
    flops: Callable[[Size], float] | None = None,
    convolution: Callable[[Size], float] | None = None,
    rows: Callable[[Size], float] | None = None,
    memory: Callable[[Size], float] | None = None,
) -> Size:
    """Return the first size that this GPU has the speed and the memory for, or else the last. A CPU gets `cpu`.

    Each function says what a size needs: `flops`, the `naive_work` of its largest `convolution`, `rows`, and bytes.
    It goes by the hardware alone. If it went by a measured rate or the free memory, a slower build would take a smaller
    size, and its rate could no longer be compared with that of the last one.
    """
    if not context.on_gpu:
        return context.sized(sizes[0], cpu)
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    # A multiprocessor is one compute unit of 64 lanes or, on GPUs with waves of 32, a pair of them.
    lanes = gpu.multi_processor_count * (128 if getattr(gpu, "warp_size", None) == _WAVE else 64)
    lane_seconds = lanes * _LONGEST_KERNEL_SECONDS
    limits = [
        (flops, lane_seconds * _FLOPS),
        (convolution, lane_seconds * (_NAIVE_MULTIPLY_ADDS if torch.version.hip else _FLOPS / 2)),
        (rows, lane_seconds * _ROWS),
        (memory, gpu.total_memory * _MEMORY_SHARE),
    ]
    for size in sizes:
        if all(need is None or need(size) < limit for need, limit in limits):
            return size
    return sizes[-1]


def naive_work(images: int, filters: int, positions: int, terms: int) -> int:
    """Count a convolution's multiply-adds, with those of the lanes that MIOpen's naive kernel leaves idle.

    It has a workgroup for each image and filter, whose lanes share the output's `positions`. Each is a sum of `terms`.
    """
    return images * filters * math.ceil(positions / _WAVE) * _WAVE * terms
