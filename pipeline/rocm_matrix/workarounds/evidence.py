"""What a way must get right before it is kept."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rocm_matrix.probe.workarounds.variation import Demands, Guise, Outline
from rocm_matrix.results.workarounds import Workaround
from rocm_matrix.workarounds.reach import Reach, Sizes, with_size
from rocm_matrix.workarounds.trials import Subject, Trials

PARTS = "parts"
_ODD_SIZES = (13, 7, 11, 5, 9)
_EVEN_SIZE = 16
# Two sound kernels round differently. This much more error is still the same.
_SAME_ERROR = 1.25


class Evidence:
    """Tries ways on the variations of one call, beside the workarounds that were kept before."""

    def __init__(self, trials: Trials, subject: Subject, outline: Outline, reach: Reach, kept: Sequence[Workaround]):
        self._trials = trials
        self._subject = subject
        self._outline = outline
        self._reach = reach
        self._kept = kept

    def supports(self, candidate: Workaround, *, small_only: bool = False) -> bool:
        """Tell whether a way is right on other sizes, layouts and forms, on hard values, and with gradients."""
        right = 0
        for subject, sizes, is_small in self._cases(small_only):
            trying = replace(candidate, over=self._limit_of_parts(candidate, sizes, is_small), up_to={})
            demands = Demands(has_candidate=True, is_small=is_small, repeats=0 if is_small else 2)
            ended = self._trials.attempt(subject, [trying, *self._kept], demands)
            if ended.only_gradients and self._is_too_hard(subject):
                continue
            if ended.is_faulty:
                return False
            if ended.verdict not in ("right", "invalid"):
                continue
            if ended.verdict == "invalid" or (is_small and candidate.fault == "slow"):
                usual = self._trials.attempt(subject, self._kept, Demands(is_small=is_small))
                # A kernel may crash before it looks at its arguments, and then says nothing of them.
                if ended.verdict == "invalid" and usual.verdict not in ("invalid", "crashed"):
                    return False
                if ended.error and usual.error and not _is_as_exact(ended.error, usual.error, self._outline.dtype):
                    return False
            right += ended.verdict == "right"
        return right > 0

    def _is_too_hard(self, subject: Subject) -> bool:
        """Tell whether hard values spoil the gradients also without the way, as where 16-bit terms overflow."""
        is_hard = subject.changes[-1].values in self._outline.hard_values
        return is_hard and self._trials.attempt(subject, self._kept, Demands(is_small=True)).only_gradients

    def _cases(self, small_only: bool) -> Iterator[tuple[Subject, Sizes, bool]]:
        """Yield each call with its sizes, and whether it is small. The cheap ones come first."""
        outline = self._outline
        small_sizes = functools.partial(self._reach.small_sizes, outline.extents)
        odd = small_sizes(lambda axis: _ODD_SIZES[axis % len(_ODD_SIZES)])
        small = self._subject.varied(sizes=odd)
        yield small, odd, True
        for sizes in (small_sizes(lambda _: _EVEN_SIZE), small_sizes(lambda axis: 1 + axis % 2)):
            yield self._subject.varied(sizes=sizes, values="noise"), sizes, True
        for values in outline.hard_values:
            yield small.varied(values="noise").varied(values=values), odd, True
        for guise in outline.guises:
            yield _in_guise(small, guise), odd, True
        if small_only:
            return

        smallest = self._reach.smallest
        for guise in ("own", *outline.guises):
            yield _in_guise(self._subject.varied(sizes=smallest), guise), smallest, False
        growing = [axis for axis, extent in enumerate(outline.extents) if extent.can_grow]
        for axis in self._reach.axes or growing:
            larger = with_size(smallest, axis, smallest[axis] * 3 // 2 + 3)
            yield self._subject.varied(sizes=larger), larger, False

    def _limit_of_parts(self, candidate: Workaround, sizes: Sizes, is_small: bool) -> dict[str, int]:
        """Return the sizes that a trial covers. That is all of them, unless the way needs the size of a part."""
        if candidate.ways != (PARTS,):
            return {}
        if not is_small:
            return candidate.over
        (measure,) = candidate.over
        pairs = zip(sizes, self._outline.extents, strict=True)
        return {measure: max(math.prod(size for size, extent in pairs if extent.name in measure.split("*")) // 3, 1)}


def _in_guise(subject: Subject, guise: Guise) -> Subject:
    """Vary a call's form. Gradients get ordinary values, since no fused kernel differentiates extreme ones exactly."""
    return subject.varied(guise=guise, values="noise" if guise == "gradients" else "own")


def _is_as_exact(error: float, usual: float, dtype: str) -> bool:
    """Compare two errors. Below a few roundings of float32, they differ by chance."""
    return error <= max(_SAME_ERROR * usual, 1e-14 if dtype == "float64" else 1e-6)
