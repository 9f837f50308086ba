"""Workarounds, and a program's costliest calls, in words."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rocm_matrix.results.workarounds import CostlyCall, Fault, Workaround
from rocm_matrix.util.text import count, human_size, some

REPLACED = (
    "The workarounds that this environment had were damaged, or made for another torch or GPU, and are now gone. "
    "Run `rocm-matrix tune --apply` again on each program that needed them."
)
_SHOWN_CALLS = 3
_FAULTS: dict[Fault, str] = {
    "wrong": "gave wrong values",
    "raised": "raised an error",
    "crashed": "crashed",
    "hung": "hung",
    "slow": "was slow",
}


def describe_workaround(workaround: Workaround) -> str:
    """Write `mm in float32 with rows over 263,425: in parts`."""
    calls = f"{workaround.kind} {_name(workaround)} in {workaround.dtype}".strip()
    if workaround.up_to:
        calls += ", near the sizes that were timed"
    elif workaround.over:
        limits = [f"{measure.replace('*', ' × ')} over {size:,}" for measure, size in workaround.over.items()]
        calls += f" with {' and '.join(limits)}"
    return f"{calls}: {workaround.how}"


def describe_reason(workaround: Workaround) -> str:
    """Say what was wrong, and what the call now costs."""
    text = f"it {_FAULTS[workaround.fault]}"
    if workaround.place:
        text += f" at {workaround.place}"
    if workaround.seconds is not None:
        before = "" if workaround.seconds_before is None else f"{duration(workaround.seconds_before)} -> "
        text += f"; time {before}{duration(workaround.seconds)}"
    if workaround.memory_bytes:
        before = f"{human_size(workaround.memory_bytes_before)} -> " if workaround.memory_bytes_before else ""
        text += f", memory {before}{human_size(workaround.memory_bytes)}"
    return text


def name_operators(workarounds: Iterable[Workaround]) -> str:
    return some(dict.fromkeys(map(_name, workarounds)), 8)


def worth_showing(costly_calls: Sequence[CostlyCall]) -> list[CostlyCall]:
    """Pick the costliest few, and all that are marked as slow."""
    return [each for rank, each in enumerate(costly_calls) if rank < _SHOWN_CALLS or each.is_slow]


def describe_costly_call(costly: CostlyCall) -> str:
    """Write one line of a program's profile."""
    text = f"{costly.share:.0%} in {count(costly.calls, 'call')} of {costly.call}"
    if costly.place:
        text += f" at {costly.place}"
    if costly.slowdown:
        text += f"; SLOW: it takes {costly.slowdown:,.0f} times as long as this GPU's own rates allow"
    if costly.search_seconds:
        text += f"; SLOW: each new shape pays for a search, {duration(costly.search_seconds)} in all"
    return text


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _name(workaround: Workaround) -> str:
    return workaround.operator.partition(".")[0]
