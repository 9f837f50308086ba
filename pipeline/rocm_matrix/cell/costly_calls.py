"""Picking a program's costliest calls, and marking those that are far slower than they need be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rocm_matrix.probe.shadow.costs import Cost
from rocm_matrix.results.workarounds import CostlyCall

_MOST_CALLS = 10
_LEAST_SHARE = 0.02
# Below this, a program's time on the device is mostly that of starting kernels.
_LEAST_TOTAL_SECONDS = 0.01
_LEAST_SLOW_SECONDS = 0.0005
_FAR_SLOWER = 10
# Loading a library's kernels also delays a first call, but not for shape after shape.
_SEARCH_SECONDS = 0.1
_LEAST_SEARCHES = 6


def costly_calls(costs: Iterable[Cost], rates: Mapping[str, float]) -> list[CostlyCall]:
    """Return the calls that take the most time. `rates` are the GPU's own, if they are known."""
    by_call: dict[str, list[Cost]] = defaultdict(list)
    for cost in costs:
        if cost.timings and not cost.is_doubtful:
            by_call[cost.call].append(cost)
    seconds = {call: sum(cost.calls * cost.least_seconds for cost in alike) for call, alike in by_call.items()}
    total = sum(seconds.values())
    if total < _LEAST_TOTAL_SECONDS:
        return []

    searches = _searches([alike[0] for alike in by_call.values()])
    costly = []
    for rank, call in enumerate(sorted(seconds, key=seconds.__getitem__, reverse=True)):
        first = by_call[call][0]
        searching = searches.pop(first.operator, None)
        if searching or (rank < _MOST_CALLS and seconds[call] >= _LEAST_SHARE * total):
            costly.append(
                CostlyCall(
                    call=call,
                    place=first.site,
                    calls=sum(cost.calls for cost in by_call[call]),
                    seconds=round(seconds[call], 6),
                    share=round(seconds[call] / total, 3),
                    slowdown=_slowdown(first, rates),
                    search_seconds=searching,
                )
            )
    return costly


def _slowdown(cost: Cost, rates: Mapping[str, float]) -> float | None:
    """Return how many times as long a call takes as its memory traffic and its multiplications need, if that is far."""
    multiplying = rates.get("float16" if cost.dtype == "bfloat16" else cost.dtype)
    if not multiplying or not cost.bytes_moved or cost.least_seconds < _LEAST_SLOW_SECONDS:
        return None
    ratio = cost.least_seconds / max(cost.bytes_moved / rates["bytes"], cost.multiplications / multiplying)
    return round(ratio, 1) if ratio >= _FAR_SLOWER else None


def _searches(costs: Sequence[Cost]) -> dict[str, float]:
    """Return what each operator paid for its new shapes, if most of them were dear."""
    delays: dict[str, list[float]] = defaultdict(list)
    for cost in costs:
        delays[cost.operator].append(cost.first_seconds - 2 * cost.least_seconds)
    searches = {}
    for operator, all_delays in delays.items():
        long = [delay for delay in all_delays if delay >= _SEARCH_SECONDS]
        if len(long) >= max(_LEAST_SEARCHES, len(all_delays) / 2):
            searches[operator] = round(sum(long), 1)
    return searches
