"""Finding how far a fault reaches among the sizes of its call. Where the boundary is unclear, it reaches everywhere."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rocm_matrix.probe.workarounds.variation import Extent, Guise

Sizes = tuple[int, ...]
#: Tells whether the call with these sizes, and ordinary values, has the fault. None if that could not be judged.
HasFault = Callable[[Sizes, Guise], bool | None]
# Below this, kernels are chosen for being tiny, and that says little about the larger ones.
_FLOOR = 8
_SHORT = 1024
_MOST_SMALL_WORK = 2**23
# Beyond the usual thresholds at which a library changes its kernel, and within the launch limits.
_SECOND_TRIGGER = 4099


class Reach(NamedTuple):
    #: The smallest sizes that were seen to have the fault.
    smallest: Sizes
    #: The axes whose product decides, the longest first. There are none if the fault may be anywhere.
    axes: tuple[int, ...] = ()
    #: The name of that product, and the value up to which it is sound.
    over: dict[str, int] = {}

    def small_sizes(self, extents: Sequence[Extent], size_of: Callable[[int], int]) -> Sizes:
        """Return the sizes of a small call. A short axis that decides, such as a head's size, keeps its length."""
        kept = [axis for axis in self.axes if not extents[axis].can_be_cut and extents[axis].length <= _SHORT]
        free = [axis for axis, extent in enumerate(extents) if extent.can_shrink and axis not in kept]
        sizes = [size_of(axis) if axis in free else extent.length for axis, extent in enumerate(extents)]
        # The fixed axes, such as a large kernel's, may leave less room. Odd sizes stay odd.
        while math.prod(sizes) > _MOST_SMALL_WORK and (long := [axis for axis in free if sizes[axis] > 3]):
            axis = max(long, key=sizes.__getitem__)
            sizes[axis] = sizes[axis] // 2 | sizes[axis] % 2
        return tuple(sizes)


class _Unclear(Exception):
    """There is no simple boundary."""


def find_reach(extents: Sequence[Extent], guises: Sequence[Guise], has_fault: HasFault) -> Reach:
    """Look for one size, or one product of sizes, up to which a call is sound."""
    search = _Search(extents, has_fault)
    try:
        return search.find(guises)
    except _Unclear:
        return Reach(search.smallest)


def with_size(sizes: Sizes, axis: int, size: int) -> Sizes:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


class _Search:
    def __init__(self, extents: Sequence[Extent], has_fault: HasFault) -> None:
        self._extents = extents
        self._has_fault = has_fault
        self._original = tuple(extent.length for extent in extents)
        self._free = [axis for axis, extent in enumerate(extents) if extent.name and extent.can_shrink]
        self._floor = tuple(
            min(size, _FLOOR) if axis in self._free else size for axis, size in enumerate(self._original)
        )
        self.smallest = self._original

    def find(self, guises: Sequence[Guise]) -> Reach:
        if not self._free or not self._is_faulty(self._original):  # The fault then depends on the values.
            raise _Unclear
        floor = self._floor
        if self._is_faulty(floor):
            self.smallest = floor
            raise _Unclear

        for axis in sorted(self._free, key=self._original.__getitem__):
            self._shrink(axis, floor[axis])
        needed = [axis for axis in self._free if self.smallest[axis] > floor[axis]]
        if not needed:
            raise _Unclear
        longest = max(needed, key=self.smallest.__getitem__)
        sound = with_size(self.smallest, longest, _half(self.smallest[longest]))
        axes = (longest, *(axis for axis in self._free if axis != longest and self._brings_fault_back(sound, axis)))
        grown = with_size(self.smallest, longest, 2 * self.smallest[longest] + 1)
        if set(needed) - set(axes) and not self._has_fault(grown, "own"):  # One shape has it. So may any other.
            raise _Unclear

        limit = math.prod(sound[axis] for axis in axes)
        if any(self._has_fault(sizes, "own") for sizes in dict.fromkeys(self._within(sound, axes, limit))):
            raise _Unclear
        if any(self._has_fault(sound, guise) for guise in guises):
            raise _Unclear
        measure = "*".join(sorted({self._extents[axis].name for axis in axes}))
        return Reach(self.smallest, axes, {measure: limit})

    def _is_faulty(self, sizes: Sizes) -> bool:
        answer = self._has_fault(sizes, "own")
        if answer is None:
            raise _Unclear
        return answer

    def _shrink(self, axis: int, floor: int) -> None:
        """Shorten one axis for as long as the fault stays."""
        if self.smallest[axis] == floor or self._is_faulty(with_size(self.smallest, axis, floor)):
            self.smallest = with_size(self.smallest, axis, floor)
            return
        while self._is_faulty(halved := with_size(self.smallest, axis, _half(self.smallest[axis]))):
            if halved == self.smallest:
                raise _Unclear
            self.smallest = halved

    def _brings_fault_back(self, sound: Sizes, axis: int) -> bool:
        answer = self._has_fault(with_size(sound, axis, 4 * sound[axis]), "own")
        return self._is_faulty(with_size(sound, axis, 2 * sound[axis])) if answer is None else answer

    def _within(self, sound: Sizes, axes: Sequence[int], limit: int) -> Iterator[Sizes]:
        """Yield other sizes that the limit would leave to torch: odd and even ones, and lopsided ones."""
        longest = axes[0]
        size = sound[longest]
        for other in (size - 1, size - 2, size * 3 // 32 * 8, size // 2 + 1, size // 5):
            yield with_size(sound, longest, max(other, 1))
        yield tuple(sound[axis] if axis in axes else size for axis, size in enumerate(self._original))
        for axis in self._free:  # The fault may have a second trigger.
            if axis not in axes and self._extents[axis].can_be_cut:
                yield with_size(self._floor, axis, _SECOND_TRIGGER)
        if len(axes) > 1:
            thin = tuple(1 if axis in axes else size for axis, size in enumerate(sound))
            yield from (with_size(thin, axis, limit) for axis in axes if self._extents[axis].can_be_cut)


def _half(size: int) -> int:
    return (size + 1) // 2
