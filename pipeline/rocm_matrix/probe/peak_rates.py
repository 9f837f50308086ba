"""A quick measure of what a GPU can do, against which a program's calls are held."""

from __future__ import annotations

import time
from collections.abc import Callable

from .lazy import torch
from .outcomes import Metrics

# The work grows until it takes this long, so that a small GPU is not kept busy.
_ENOUGH_SECONDS = 0.003


def peak_rates() -> Metrics:
    """Return the bytes that the GPU moves in a second, and the multiplications that it does in each dtype."""

    def copy(size: int) -> tuple[Callable[[], object], float]:
        source = torch.ones(size, 8 * size, device="cuda")
        return source.clone, 2 * source.nbytes

    def product(dtype: str) -> Callable[[int], tuple[Callable[[], object], float]]:
        def of_size(size: int) -> tuple[Callable[[], object], float]:
            matrix = torch.ones(size, size, device="cuda", dtype=getattr(torch, dtype))
            return lambda: matrix @ matrix, size**3

        return of_size

    return {"bytes": _rate(copy, 2048), **{dtype: _rate(product(dtype), 4096) for dtype in ("float32", "float16")}}


def _rate(work_of_size: Callable[[int], tuple[Callable[[], object], float]], largest: int) -> float:
    size = 256
    while True:
        run, amount = work_of_size(size)
        seconds = min(_seconds(run) for _ in range(3))
        if seconds >= _ENOUGH_SECONDS or size >= largest:
            return amount / seconds
        size *= 2


def _seconds(run: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    run()
    torch.cuda.synchronize()
    return time.perf_counter() - began
