"""The search for a cure of one faulty call: the fault's reach, the fastest right way, and the same for its kin."""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

from msgspec.structs import replace

from rocm_matrix.probe.workarounds.variation import Attempt, Demands, Guise, Outline
from rocm_matrix.report.workarounds import describe_workaround
from rocm_matrix.results.workarounds import Fault, Workaround, WorkaroundFile
from rocm_matrix.util.live import Say
from rocm_matrix.workarounds.evidence import PARTS, Evidence
from rocm_matrix.workarounds.reach import Reach, Sizes, find_reach, with_size
from rocm_matrix.workarounds.trials import Subject, Trials

CPU = "cpu"
# A fault in one call of two escapes this many repeats once in a hundred times.
_LEAST_REPEATS = 8
_REPEATS_IF_INTERMITTENT = 200
# Just beyond the launch limits that public faults have shown, for products and for the other operators.
_LONG_PRODUCT = 526_849
_LONG = 66_013
# A long call whose sizes multiply to more would take the CPU minutes to make and to compare.
_MOST_WORK = 2**24


class _Lead(NamedTuple):
    """A call that may be faulty."""

    subject: Subject
    #: Whether it was seen to be. Otherwise it is akin to one that was.
    was_seen: bool = False
    #: The way that cured that one.
    likely_way: str = ""
    tries_dtypes: bool = False
    tries_relatives: bool = False
    tries_lengths: bool = True


class Cures:
    """The workarounds that were kept so far, and the faults for which none was found."""

    def __init__(self, kept: WorkaroundFile, say: Say) -> None:
        self.kept = kept
        #: Why each call has no workaround.
        self.uncured: dict[str, str] = {}
        self._say = say
        #: The call that each workaround of this search cures.
        self._found: list[tuple[Workaround, Subject]] = []
        self._banned: set[tuple[str, str, str]] = set()

    def search(self, trials: Trials, subjects: Iterable[Subject]) -> None:
        """Look for a cure of each call, and of those like it in other dtypes and operators."""
        leads = deque(_Lead(subject, True, tries_dtypes=True, tries_relatives=True) for subject in subjects)
        while leads:
            leads.extendleft(reversed(list(self._follow(trials, leads.popleft()))))

    def _follow(self, trials: Trials, lead: _Lead) -> Iterator[_Lead]:
        """Cure one call if it is faulty, and yield the calls to look at next."""
        subject = lead.subject
        outline = trials.outline(subject)
        if isinstance(outline, str):
            self.uncured.setdefault(subject.repro.stem.removeprefix("repro-").partition("-")[0], outline)
            return
        if outline.text in self.uncured:
            return
        kept = self.kept.workarounds
        repeats = max(outline.times, _LEAST_REPEATS) if lead.was_seen else 2
        seen = trials.attempt(subject, kept, Demands(repeats=repeats, is_timed=True))
        if not seen.is_faulty:
            if not lead.was_seen or seen.served_by:
                return
            if "gradients" in outline.guises and not subject.changes:
                yield lead._replace(subject=subject.varied(guise="gradients"))  # What it saves may be wrong.
            else:
                self.uncured[outline.text] = "the call does not show the fault on its own"
            return
        harmful = self._harmful(trials, subject, outline)
        if harmful:
            yield from self._withdraw(harmful)
            return

        self._say(f"looking for another way to compute {outline.text}")
        reach = Reach(outline.sizes)
        if not seen.varies and seen.verdict != "hung":
            reach = find_reach(outline.extents, outline.guises, functools.partial(_has_fault, trials, subject, kept))
        cure = self._best_way(trials, lead, outline, seen, reach)
        if cure is None:
            self.uncured[outline.text] = "no other way gives the right values"
            self._say(f"  {self.uncured[outline.text]}")
            return
        self._say(f"  {describe_workaround(cure)}")
        self._found.append((cure, subject))
        self.kept = WorkaroundFile(torch=outline.torch, gpu=outline.gpu, workarounds=(cure, *kept))
        yield from _kin(lead._replace(likely_way=cure.ways[0]), outline, reach)

    def _harmful(self, trials: Trials, subject: Subject, outline: Outline) -> list[Workaround]:
        """Return this search's workarounds that make a call faulty which is right without them.

        An earlier one must stay, since the call that it cures is not at hand. A new one is put before it.
        """
        new = [cure for cure, _ in self._found if cure in self.kept.workarounds]
        own = [each for each in new if (each.operator, each.dtype) == (outline.operator, outline.dtype)]
        others = [each for each in self.kept.workarounds if each not in own]
        if not own or trials.attempt(subject, others, Demands(repeats=_LEAST_REPEATS)).verdict != "right":
            return []
        return [each for each in own if trials.attempt(subject, [each, *others], Demands()).is_faulty] or own

    def _withdraw(self, harmful: Sequence[Workaround]) -> Iterator[_Lead]:
        """Take workarounds back for good, and yield the calls that they were to cure."""
        self.kept = replace(self.kept, workarounds=tuple(each for each in self.kept.workarounds if each not in harmful))
        for workaround in harmful:
            self._say(f"withdrawn, since it spoils another call: {describe_workaround(workaround)}")
            self._banned.add((workaround.operator, workaround.dtype, workaround.ways[0]))
        yield from (_Lead(subject, was_seen=True) for cure, subject in self._found if cure in harmful)

    def _best_way(
        self, trials: Trials, lead: _Lead, outline: Outline, seen: Attempt, reach: Reach
    ) -> Workaround | None:
        """Return the fastest way that the evidence supports, and after it one for the calls that it does not fit."""
        kept = self.kept.workarounds
        evidence = Evidence(trials, lead.subject, outline, reach, kept)
        repeats = max(outline.times, _REPEATS_IF_INTERMITTENT) if seen.varies else max(outline.times, 2)
        ways = [way for way in outline.ways if (outline.operator, outline.dtype, way) not in self._banned]
        ways = [way for way in ways if _suits(way, reach)]

        @functools.cache
        def tried(way: str) -> Workaround | None:
            candidate = candidate_for(lead.subject, outline, way, cast(Fault, seen.verdict), seen)
            candidate = replace(candidate, over=reach.over)
            demands = Demands(has_candidate=True, repeats=repeats, is_timed=True)
            ended = trials.attempt(lead.subject, [candidate, *kept], demands)
            is_right = ended.verdict == "right" and 0 in ended.served_by
            return replace(candidate, seconds=ended.seconds, memory_bytes=ended.memory_bytes) if is_right else None

        def fastest(names: Iterable[str], *, small_only: bool = False) -> Workaround | None:
            right = sorted(filter(None, map(tried, names)), key=lambda each: each.seconds or math.inf)
            return next((each for each in right if evidence.supports(each, small_only=small_only)), None)

        on_device = [way for way in ways if way != CPU]
        likely = [way for way in on_device if way == lead.likely_way]
        best = fastest(likely) or fastest(way for way in on_device if way not in likely) or fastest({CPU} & set(ways))
        if best is None or best.ways[0] in outline.general_ways:
            return best
        # It gets only calls that would else reach the faulty kernel, so the call that failed is its one large trial.
        spare = fastest((way for way in on_device if way in outline.general_ways), small_only=True)
        if spare is None and evidence.supports(replace(best, ways=(CPU,)), small_only=True):
            spare = replace(best, ways=(CPU,))
        return replace(best, ways=(*best.ways, *(spare.ways if spare else ())))


def _suits(way: str, reach: Reach) -> bool:
    """Tell whether a way can avoid a fault of this reach, also at sizes that no trial has."""
    if way == "transposed":  # It would still meet the fault where both sides are long.
        return not any({"rows", "columns"} & set(measure.split("*")) for measure in reach.over)
    return way != PARTS or bool(reach.over)


def candidate_for(subject: Subject, outline: Outline, way: str, fault: Fault, before: Attempt) -> Workaround:
    """Make the workaround that sends all calls like this one another way. `before` is its run without that."""
    return Workaround(
        operator=outline.operator,
        dtype=outline.dtype,
        kind=outline.kind,
        ways=(way,),
        how=outline.ways[way],
        fault=fault,
        call=outline.text,
        place=subject.place,
        seconds_before=before.seconds,
        memory_bytes_before=before.memory_bytes,
    )


def _has_fault(trials: Trials, subject: Subject, kept: Sequence[Workaround], sizes: Sizes, guise: Guise) -> bool | None:
    ended = trials.attempt(subject.varied(sizes=sizes, values="noise", guise=guise), kept, Demands(repeats=2))
    return ended.is_faulty if ended.is_faulty or ended.verdict == "right" else None


def _kin(lead: _Lead, outline: Outline, reach: Reach) -> Iterator[_Lead]:
    """Yield the calls to look at after a cure: very long ones, and those of other operators and dtypes."""
    subject, way = lead.subject._replace(place=""), lead.likely_way  # The program has not made these calls.
    sizes = reach.smallest if reach.axes else outline.sizes
    for long in _long_sizes(outline, reach) if lead.tries_lengths else ():
        long_call = subject.varied(sizes=long, values="noise")
        yield _Lead(long_call, likely_way=way, tries_relatives=lead.tries_relatives, tries_lengths=False)
    for relative in outline.relatives if lead.tries_relatives else ():
        related = subject.varied(sizes=sizes, relative=relative)
        yield _Lead(related, likely_way=way, tries_lengths=lead.tries_lengths)
    if not lead.tries_dtypes:
        return
    # A limit in bytes lets a narrower dtype go twice as far.
    twice = with_size(sizes, reach.axes[0], 2 * sizes[reach.axes[0]]) if reach.axes else sizes
    guise: Guise = "any-backend" if "any-backend" in outline.guises else "own"
    for dtype in outline.other_dtypes:
        is_narrower = int(dtype[-2:]) < int(outline.dtype[-2:])
        for each in dict.fromkeys([sizes, twice] if is_narrower else [sizes]):
            yield _Lead(subject.varied(sizes=each, dtype=dtype, guise=guise), likely_way=way, tries_relatives=True)


def _long_sizes(outline: Outline, reach: Reach) -> Iterator[Sizes]:
    """Make each axis pass the launch limits. The fault may lie there too, or one of the kernel that a way leads to."""
    is_product = any(extent.name == "inner" for extent in outline.extents)
    length = max([_LONG_PRODUCT if is_product else _LONG, *(reach.smallest[axis] for axis in reach.axes)])
    thin = [reach.small_sizes(outline.extents, lambda _: 2), reach.small_sizes(outline.extents, lambda _: 1)]
    for axis in (axis for axis, extent in enumerate(outline.extents) if extent.can_be_cut):
        affordable = [sizes for sizes in thin if math.prod(with_size(sizes, axis, length)) <= _MOST_WORK]
        yield from (with_size(sizes, axis, length) for sizes in affordable[:1])
