"""Timing work on the device."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .accuracy import require_finite
from .context import CheckContext
from .lazy import Tensor, torch
from .outcomes import Metrics

Work = Callable[[], Tensor]

#: A GPU is locked while it is timed, but the CPU is shared with all else: its rates halve from run to run.
CPU_DRIFT = 0.7
_SAMPLES = 15
_LEAST_CALLS = 5
_MOST_CALLS = 300
_WARM_SECONDS = 0.05
_TIMED_SECONDS = 0.25
_LONGEST_CALL_SECONDS = 0.5
# Work that takes longer than this has hit a cliff, and two calls show that well enough.
_CRAWLING_SECONDS = 2.0
_CACHE_BYTES = 256_000_000
# How far the device's events may differ from the wall clock: by a share, and by the time to start and to synchronise.
_CLOCK_SHARE = 0.25
_CLOCK_SLACK_SECONDS = 0.002


class EventTimes(NamedTuple):
    """A run of calls as the device's events saw it, and as the host did. All are in seconds."""

    calls: list[float]
    #: From the first event to the last.
    span: float
    wall: float

    @property
    def are_credible(self) -> bool:
        """Whether the events agree with the wall clock. On Windows their times can be zero or negative."""
        allowance = _CLOCK_SHARE * self.wall + _CLOCK_SLACK_SECONDS
        return (
            all(seconds > 0 for seconds in self.calls)
            and sum(self.calls) <= self.wall + allowance
            and abs(self.span - self.wall) <= allowance
        )


def wall_seconds(context: CheckContext, work: Work, calls: int = 1) -> float:
    """Time consecutive calls by the host's clock, until the device has finished. Returns the seconds per call."""
    context.synchronize()
    started = time.perf_counter()
    for _ in range(calls):
        work()
    context.synchronize()
    return (time.perf_counter() - started) / calls


def fastest(context: CheckContext, work: Work) -> float:
    """Give the seconds per call in the best of three short runs, which others' load on the device disturbs least."""
    work()
    once = wall_seconds(context, work)
    if once > _LONGEST_CALL_SECONDS:
        return once
    calls = _calls_within(0.005, once, least=1)
    return min(once, *(wall_seconds(context, work, calls) for _ in range(3)))


def measure(
    context: CheckContext,
    work: Work,
    amount: float,
    unit: str,
    label: str,
    backend: str | None = None,
    *,
    host_bound: bool = False,
) -> Metrics:
    """Measure the rate at which `work` does `amount`, and return it as a check's metrics.

    Work that is `host_bound` keeps the CPU as busy as the GPU, so it is timed by the wall clock and may drift as much.
    """
    if context.on_gpu:
        torch.cuda.reset_peak_memory_stats()
    first_call_seconds = wall_seconds(context, work)
    once = wall_seconds(context, work)
    peak_memory_bytes = torch.cuda.max_memory_allocated() if context.on_gpu else None
    require_finite("the benchmark's result", work())  # Arithmetic on NaN can be faster than the real thing.

    device_bound = context.on_gpu and not host_bound
    least_calls = 2 if once > _CRAWLING_SECONDS else _LEAST_CALLS
    calls = _calls_within(_TIMED_SECONDS, once, least_calls)
    warm_calls = _calls_within(_WARM_SECONDS, once, least=0)
    events = _time_with_events(work, warm_calls, calls) if device_bound else None
    if events and events.are_credible:
        clock = "device"
        seconds = _medians_of_runs(events.calls)
    else:
        clock = "wall"
        seconds = _time_by_the_wall(context, work, calls)

    benchmark = as_benchmark([amount / each for each in seconds], unit, label, host_bound=not device_bound)
    benchmark |= {"first_call_seconds": first_call_seconds, "peak_memory_bytes": peak_memory_bytes, "backend": backend}
    return {"benchmark": benchmark, "clock": clock}


def as_benchmark(rates: Sequence[float], unit: str, label: str, *, host_bound: bool) -> Metrics:
    """Summarise samples of a rate as the `benchmark` of a check's metrics."""
    samples = [float(f"{rate:.5g}") for rate in rates]
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return {
        "unit": unit,
        "work": label,
        "samples": samples,
        "median": median,
        "spread": (high - low) / median,
        "drift": CPU_DRIFT if host_bound else 0.0,
    }


def _calls_within(seconds: float, once: float, least: int) -> int:
    return max(least, min(_MOST_CALLS, int(seconds / once)))


def _medians_of_runs(seconds: Sequence[float]) -> list[float]:
    """Reduce the times of many calls to a few samples, each the median of consecutive calls."""
    length = math.ceil(len(seconds) / _SAMPLES)
    return [statistics.median(seconds[start : start + length]) for start in range(0, len(seconds), length)]


def _time_by_the_wall(context: CheckContext, work: Work, calls: int) -> list[float]:
    samples = min(calls, _SAMPLES)
    return [wall_seconds(context, work, calls // samples) for _ in range(samples)]


def _time_with_events(work: Work, warm_calls: int, calls: int) -> EventTimes:
    free_bytes, _ = torch.cuda.mem_get_info()
    cache = torch.empty(min(_CACHE_BYTES, free_bytes // 8) // 4, dtype=torch.int32, device="cuda")
    origin = torch.cuda.Event(enable_timing=True)
    starts = [torch.cuda.Event(enable_timing=True) for _ in range(calls)]
    ends = [torch.cuda.Event(enable_timing=True) for _ in range(calls)]
    for _ in range(warm_calls):
        cache.zero_()
        work()

    torch.cuda.synchronize()
    began = time.perf_counter()
    origin.record()
    for start, end in zip(starts, ends, strict=True):
        cache.zero_()  # Inputs that stay in the GPU's cache would flatter it.
        start.record()
        work()
        end.record()
    torch.cuda.synchronize()
    wall = time.perf_counter() - began

    seconds = [start.elapsed_time(end) / 1000 for start, end in zip(starts, ends, strict=True)]
    return EventTimes(calls=seconds, span=origin.elapsed_time(ends[-1]) / 1000, wall=wall)
