"""Timing work on the device."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Sequence

from .context import CheckContext
from .lazy import Tensor, torch
from .outcomes import Metrics, Wrong

_SAMPLES = 15
_LEAST_CALLS = 5
_MOST_CALLS = 300
_WARM_SECONDS = 0.05
_TIMED_SECONDS = 0.25
_LONGEST_CALL_SECONDS = 0.5
_CACHE_BYTES = 256_000_000
# A GPU is locked while it is timed, but the CPU is shared with all else: its rates halve from run to run.
CPU_DRIFT = 0.7


@functools.cache
def _flops_per_second() -> float:
    """Rough, and in float32, which is the slowest kind that is benchmarked."""
    matrix = torch.randn(2048, 2048, device="cuda")
    return 2 * 2048**3 / min(_time(CheckContext("cuda"), lambda: matrix @ matrix, 3, None))


def largest(sizes: Sequence[int], flops: Callable[[int], float], memory: Callable[[int], float]) -> int:
    """The first size that this GPU has the memory and the speed for. Sizes lie far apart, so the choice is stable."""
    free = torch.cuda.mem_get_info()[0]
    fitting = (n for n in sizes if memory(n) < free / 2 and flops(n) < _flops_per_second() * _LONGEST_CALL_SECONDS)
    return next(fitting, sizes[-1])


def _time(context: CheckContext, work: Callable[[], Tensor], calls: int, cache: Tensor) -> list[float]:
    if not context.on_gpu:
        return [_wall(context, work)[0] for _ in range(calls)]
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(calls)]
    for start, end in events:
        if cache is not None:
            cache.zero_()  # Inputs that stay in the GPU's cache would flatter it.
        start.record()
        work()
        end.record()
    context.synchronize()
    return [max(start.elapsed_time(end), 1e-6) / 1000 for start, end in events]


def _wall(context: CheckContext, work: Callable[[], Tensor]) -> tuple[float, Tensor]:
    context.synchronize()
    started = time.perf_counter()
    result = work()
    context.synchronize()
    return time.perf_counter() - started, result


def measure(
    context: CheckContext, work: Callable[[], Tensor], amount: float, unit: str, label: str, backend: str | None
) -> Metrics:
    """The rate at which `work` does `amount`. Each sample is the median of a run of consecutive calls."""
    if context.on_gpu:
        torch.cuda.reset_peak_memory_stats()
    first, _ = _wall(context, work)
    once, _ = _wall(context, work)
    peak = torch.cuda.max_memory_allocated() if context.on_gpu else None
    room = min(_CACHE_BYTES, torch.cuda.mem_get_info()[0] // 8) if context.on_gpu else 0
    cache = torch.empty(room // 4, dtype=torch.int32, device=context.device) if room else None
    _time(context, work, min(_MOST_CALLS, int(_WARM_SECONDS / once)), cache)
    seconds = _time(context, work, min(_MOST_CALLS, max(_LEAST_CALLS, int(_TIMED_SECONDS / once))), cache)
    if not torch.isfinite(work()).all():  # Arithmetic on NaN can be faster than the real thing.
        raise Wrong("wrong values: the benchmark's result holds NaN or infinite elements")
    group = -(-len(seconds) // _SAMPLES)
    samples = [amount / statistics.median(seconds[at : at + group]) for at in range(0, len(seconds), group)]
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return {
        "benchmark": {
            "unit": unit,
            "work": label,
            "samples": [float(f"{sample:.5g}") for sample in samples],
            "median": median,
            "spread": (high - low) / median,
            "drift": context.sized(0.0, CPU_DRIFT),
            "first_call_seconds": first,
            "peak_memory_bytes": peak,
            "backend": backend,
        }
    }
