"""Looking for faster ways to compute a program's costliest calls. Whether the program gains is decided later."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.probe.workarounds.variation import Demands, Outline
from rocm_matrix.results.workarounds import Workaround, WorkaroundFile
from rocm_matrix.workarounds.cures import CPU, candidate_for
from rocm_matrix.workarounds.evidence import PARTS, Evidence
from rocm_matrix.workarounds.reach import Reach
from rocm_matrix.workarounds.trials import Subject, Trials

_LEAST_SPEEDUP = 1.2
# A way must save this share of the device's time.
_LEAST_SAVING = 0.04
# A way is trusted to be faster this far beyond the sizes at which it was timed. Short axes choose kernels.
_SHORT = 64
_FACTOR_IF_SHORT = 2
_FACTOR_IF_LONG = 4


class _Gain(NamedTuple):
    subject: Subject
    outline: Outline
    workaround: Workaround
    #: The share of the device's time that it saves.
    saving: float


def find_speedups(
    trials: Trials, shares: Iterable[tuple[Subject, float]], kept: Sequence[Workaround]
) -> WorkaroundFile:
    """Time the ways on each call, which has a share of the device's time, and return the right and faster ones."""
    by_way: dict[tuple[str, ...], list[_Gain]] = defaultdict(list)
    for subject, share in shares:
        gain = _fastest(trials, subject, share, kept)
        if gain:
            faster = gain.workaround
            by_way[faster.operator, faster.dtype, faster.kind, faster.ways[0]].append(gain)

    found = WorkaroundFile()
    for gains in by_way.values():
        best = max(gains, key=lambda gain: gain.saving)
        if sum(gain.saving for gain in gains) >= _LEAST_SAVING and _is_right(trials, best, kept):
            workarounds = (*found.workarounds, _covering(best.workaround, [gain.outline for gain in gains]))
            found = WorkaroundFile(torch=best.outline.torch, gpu=best.outline.gpu, workarounds=workarounds)
    return found


def _fastest(trials: Trials, subject: Subject, share: float, kept: Sequence[Workaround]) -> _Gain | None:
    outline = trials.outline(subject)
    if isinstance(outline, str) or not any(extent.name for extent in outline.extents):
        return None
    before = trials.attempt(subject, kept, Demands(is_judged=False, is_timed=True))
    if before.seconds is None or before.served_by:  # A cure is not traded for speed.
        return None
    timed = []
    for way in (way for way in outline.ways if way not in (CPU, PARTS)):
        candidate = candidate_for(subject, outline, way, "slow", before)
        ended = trials.attempt(subject, [candidate, *kept], Demands(has_candidate=True, is_judged=False, is_timed=True))
        if ended.seconds and ended.seconds * _LEAST_SPEEDUP <= before.seconds:
            faster = replace(candidate, seconds=ended.seconds, memory_bytes=ended.memory_bytes)
            timed.append(_Gain(subject, outline, faster, share * (1 - ended.seconds / before.seconds)))
    return max(timed, key=lambda gain: gain.saving, default=None)


def _is_right(trials: Trials, gain: _Gain, kept: Sequence[Workaround]) -> bool:
    evidence = Evidence(trials, gain.subject, gain.outline, Reach(gain.outline.sizes), kept)
    if not evidence.supports(gain.workaround, small_only=True):
        return False
    return trials.attempt(gain.subject, [gain.workaround, *kept], Demands(True, repeats=2)).verdict == "right"


def _covering(workaround: Workaround, outlines: Sequence[Outline]) -> Workaround:
    """Limit a workaround to sizes near those of the calls that gained."""
    over = {}
    up_to = {}
    for name in dict.fromkeys(extent.name for extent in outlines[0].extents):
        sizes = [math.prod(each.length for each in outline.extents if each.name == name) for outline in outlines]
        factor = _FACTOR_IF_SHORT if max(sizes) <= _SHORT else _FACTOR_IF_LONG
        over[name] = (min(sizes) - 1) // factor
        up_to[name] = max(sizes) * factor
    return replace(workaround, over={name: size for name, size in over.items() if size}, up_to=up_to)
