"""Finding the call that made a NaN or an infinity, and whether a sound kernel would have made it too."""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Iterable

from torch.multiprocessing.reductions import StorageWeakRef

from ..comparison.call import tensors_in
from ..comparison.ledger import Entry, Kind
from ..comparison.rerun import memory_of
from ..deviation import is_inexact
from ..lazy import Tensor
from .keeping import Watched
from .observer import Observer, Track
from .peaks import WATCHED_DTYPES, Peaks, as_real, is_watchable
from .second_look import SecondLook
from .sites import Site

_DRAWS = re.compile(r"randn?(_like)?|normal|uniform|exponential|log_normal|cauchy")
_MOST_REMEMBERED = 4096


class _Worst(enum.IntEnum):
    """The worst value in some tensors."""

    FINITE = 0
    INFINITE = 1
    NAN = 2


class _Inputs(enum.Enum):
    """What a call that made a NaN or an infinity was given."""

    FINITE = "its inputs were finite"
    INFINITY = "an input held infinity"
    MINUS_INFINITY = "an input held minus infinity"
    UNKNOWN = "its inputs were not kept"


class NanSearch:
    """Takes each call with the peaks of its inputs and outputs, in the order in which they ran."""

    def __init__(self, observer: Observer, second_look: SecondLook) -> None:
        self._observer = observer
        self._second_look = second_look
        #: The operators and kernels that a comparison has seen to make a NaN, or an infinity, rightly.
        self._confirmed: set[tuple[str, _Worst]] = set()
        #: The memory that a kernel which was not checked may have written last.
        self._unchecked_writers: dict[StorageWeakRef, tuple[Track, Site]] = {}

    def note_launch(self, track: Track, site: Site, tensors: Iterable[Tensor], *, was_compared: bool) -> None:
        """Note a kernel that may have written to any of these tensors. Parts of them may still be unwritten."""
        writers = self._unchecked_writers
        for tensor in tensors:
            memory = StorageWeakRef(tensor.untyped_storage())
            writers.pop(memory, None)
            if not was_compared:
                writers[memory] = (track, site)
        if len(writers) > _MOST_REMEMBERED:
            self._unchecked_writers = dict(list(writers.items())[-_MOST_REMEMBERED // 2 :])

    def follow(self, call: Watched, inputs: list[float], outputs: list[float], *, is_intact: bool) -> None:
        """`is_intact` says that no kernel whose writes cannot be followed has run since the call."""
        nans = self._observer.nans
        if math.isfinite(sum(outputs)):
            if nans.is_following:
                family = call.operator.family if call.operator else ""
                nans.clear(family, _holding_nan(call, inputs), _output_memory(call))
            return
        after = max(map(_classify, outputs))
        if after > max(map(_classify, inputs), default=_Worst.FINITE):
            allowance = self._observer.allowances.closer_looks
            has_time = call.track.closer_looks > 0 or allowance.permits()
            if has_time or after is _Worst.NAN:  # Many programs make an infinity in every layer, for a mask.
                with allowance.spending():
                    self._follow_new(call, after, is_intact=is_intact, has_time=has_time)
        elif after is _Worst.NAN:
            holders = _holding_nan(call, inputs)
            if not nans.is_following:
                self._find_writer(call, holders)
            nans.spread(holders, _output_memory(call))

    def _find_writer(self, call: Watched, holders: list[int]) -> None:
        """Trace a NaN that no watched call made to the kernel that wrote its tensor, if that was not checked."""
        for tensor in call.bind().tensors() if self._unchecked_writers else ():
            writer = self._unchecked_writers.get(StorageWeakRef(tensor.untyped_storage()))
            if writer and memory_of(tensor) in holders:
                track, site = writer
                track.is_due = True
                entry = self._entry_of(track, site, _Worst.NAN, _Inputs.UNKNOWN)
                self._observer.nans.start(entry, [memory_of(tensor)])
                return

    def _follow_new(self, call: Watched, after: _Worst, *, is_intact: bool, has_time: bool) -> None:
        """Deal with a call whose output is worse than the inputs that are watched."""
        nans = self._observer.nans
        track = call.track
        track.closer_looks = max(track.closer_looks - 1, 0)
        inputs = _examine_inputs(call, after)
        if inputs is None or (inputs is _Inputs.UNKNOWN and nans.is_following):
            if after is _Worst.NAN:
                nans.start(None, _output_memory(call))
            return
        if after is _Worst.NAN and _is_plain_draw(call):
            self._report_wrong_draw(call)
            return

        on_cpu = has_time or (track.name, after) not in self._confirmed
        if self._is_confirmed(call, after, is_intact=is_intact, on_cpu=on_cpu):
            self._confirmed.add((track.name, after))
        if after is _Worst.NAN:
            nans.start(self._entry_of(track, call.site, after, inputs), _output_memory(call))
        elif nans.first_overflow is None and not nans.has_nan and _has_overflowed(call):
            nans.first_overflow = self._entry_of(track, call.site, after, inputs)

    def _is_confirmed(self, call: Watched, after: _Worst, *, is_intact: bool, on_cpu: bool) -> bool:
        """Tell whether a comparison shows that a call's NaN or infinity is right."""
        was_read_at_once = call.changed is not None or call.operator is None
        if call.was_compared and (is_intact or was_read_at_once or call.reads_the_host):
            return True
        return self._second_look.confirms(call, gave_nan=after is _Worst.NAN, is_intact=is_intact, on_cpu=on_cpu)

    def _entry_of(self, track: Track, site: Site, worst: _Worst, inputs: _Inputs) -> Entry:
        is_confirmed = (track.name, worst) in self._confirmed
        follows_overflow = self._observer.nans.first_overflow and inputs in (_Inputs.INFINITY, _Inputs.UNKNOWN)
        is_doubtful = not (is_confirmed or follows_overflow or track.may_overflow)
        detail = inputs.value if is_confirmed else f"{inputs.value}, and that call was not compared"
        kind: Kind = "nan" if worst is _Worst.NAN else "overflow"
        return Entry(kind, track.name, track.description, detail, site=site.text, is_doubtful=is_doubtful)

    def _report_wrong_draw(self, call: Watched) -> None:
        """Fail a generator that gave a NaN. No reference is needed to know that this is wrong."""
        track = call.track
        if not track.is_wrong:
            entry = Entry("wrong", track.name, track.description, "its random numbers hold NaN")
            self._observer.conclude(track, entry, call.site, is_counted=True)
        self._observer.nans.start(None, _output_memory(call))


def _output_memory(call: Watched) -> list[int]:
    return [call.changed] if call.changed is not None else [memory_of(tensor) for tensor in call.outputs]


def _holding_nan(call: Watched, peaks: list[float]) -> list[int]:
    memory = [memory_of(tensor) for tensor in call.inputs]
    if call.replaced is not None and call.changed is not None:
        memory[0] = call.changed
    return [address for address, peak in zip(memory, peaks, strict=True) if math.isnan(peak)]


def _examine_inputs(call: Watched, after: _Worst) -> _Inputs | None:
    """Look at the weights and numbers too. Return None if they hold what the output does."""
    if call.operator is None:
        return _Inputs.UNKNOWN
    arguments = call.bind().arguments
    unchanged = tensors_in(value for name, value in arguments.items() if name not in call.operator.written)
    if any(is_inexact(tensor.dtype) and tensor.dtype not in WATCHED_DTYPES for tensor in unchanged):
        return None
    tensors = [*call.inputs, *(tensor for tensor in unchanged if is_watchable(tensor))]
    numbers = [abs(value) for value in arguments.values() if isinstance(value, (float, complex))]
    if max(map(_classify, [*numbers, *Peaks(tensors).by_identity().values()]), default=_Worst.FINITE) >= after:
        return None
    if _holds(tensors, math.inf):
        return _Inputs.INFINITY
    return _Inputs.MINUS_INFINITY if _holds(tensors, -math.inf) else _Inputs.FINITE


def _is_plain_draw(call: Watched) -> bool:
    """Tell whether a call draws from a distribution that is given by finite numbers alone."""
    if call.operator is None or not _DRAWS.fullmatch(call.operator.family):
        return False
    arguments = call.bind().arguments
    parameters = [value for name, value in arguments.items() if name not in ("self", "out")]
    return not tensors_in(parameters) and all(math.isfinite(each) for each in parameters if isinstance(each, float))


def _has_overflowed(call: Watched) -> bool:
    """In a forward pass, minus infinity is an ordinary mask."""
    return call.track.may_overflow or _holds(call.outputs, math.inf)


def _holds(tensors: list[Tensor], value: float) -> bool:
    return any(bool((as_real(tensor) == value).any()) for tensor in tensors if tensor.untyped_storage().nbytes())


def _classify(peak: float) -> _Worst:
    if math.isnan(peak):
        return _Worst.NAN
    return _Worst.INFINITE if math.isinf(peak) else _Worst.FINITE
