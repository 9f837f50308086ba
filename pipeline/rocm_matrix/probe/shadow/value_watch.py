"""Watching the largest value of every call's inputs and outputs, for a NaN or a range that was not compared yet.

Reading a value makes the program wait for the GPU. So the calls' tensors are kept for a while, and read together.
"""

from __future__ import annotations

import contextlib
import enum
import math
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..comparison.call import Call, tensors_in
from ..comparison.isolation import plain_torch
from ..comparison.ledger import Entry
from ..comparison.operators import Operator
from ..comparison.rerun import Position, memory_of, position_of
from ..deviation import is_inexact
from ..lazy import Tensor
from .observer import Observer, Track
from .sites import Site

_WATCHED_DTYPES = frozenset((torch.float32, torch.float16, torch.bfloat16, torch.float64))
_DRAWS = re.compile(r"randn?(_like)?|normal|uniform|exponential|log_normal|cauchy")
_MOST_PENDING = 2048
_MOST_SECONDS = 1
_LARGE = 1 << 23
_SHARE_OF_GPU_MEMORY = 1 / 32
# An operator's inputs are in a new range once their peak is this many times the highest, or the lowest, so far.
_GROWTH = 1.25
_DECAY = 1 / 16
_Parameter = torch.nn.Parameter


class _Worst(enum.IntEnum):
    """The worst value in some tensors."""

    FINITE = 0
    INFINITE = 1
    NAN = 2


@dataclass(eq=False)
class Watched:
    """A call whose values have not been looked at yet."""

    track: Track
    site: Site
    #: Other views of its tensors, so that the program's own are freed and changed as usual.
    inputs: list[Tensor]
    outputs: list[Tensor]
    was_compared: bool
    #: None if the call is of no operator, or has too many tensors to keep.
    operator: Operator | None = None
    args: Sequence[Any] = ()
    kwargs: Any = None
    #: For a call that changes a tensor: the address of its memory. `outputs` then holds only a peak, and so does the
    #: first input if the tensor was read too.
    changed: int | None = None
    reads_changed: bool = False


#: Compares a call again, with attention to one element of its first output. It returns whether that could be done.
LookCloser = Callable[[Watched, "Position | None"], bool]
#: Judges the NaN or the infinity that a call gave, if a second run gives none.
JudgeKept = Callable[[Watched], None]


class ValueWatch:
    """Has a call compared if it made a NaN or an infinity, or if its inputs are larger or far smaller than before."""

    def __init__(self, observer: Observer, look_closer: LookCloser, judge_kept: JudgeKept) -> None:
        self._observer = observer
        self._look_closer = look_closer
        self._judge_kept = judge_kept
        self._lock = threading.RLock()
        self._pending: list[Watched] = []
        self._bytes = 0
        self._looked_at = time.monotonic()
        self._most_bytes: int | None = None
        self._streams: set[tuple[Any, int]] = set()
        #: So many of the pending calls came before a kernel that may have changed any tensor.
        self._doubtful = 0
        #: The highest peak of each input that was compared, by track; and the lowest and the highest by operator.
        self._highest: dict[tuple[Track, int], float] = {}
        self._ranges: dict[Hashable, tuple[float, float]] = {}

    def add(self, call: Watched, *, has_waited: bool = False) -> None:
        """Take a call that has run. `has_waited` says that the GPU is idle, so that looking costs little."""
        device = call.track.device
        if self._most_bytes is None:
            self._most_bytes = bytes_to_keep(device)
        with self._lock:
            self._pending.append(call)
            self._streams.add(_current_stream(device))
            for tensor in (*call.inputs, *call.outputs):
                self._bytes += tensor.nbytes
            is_full = self._bytes >= self._most_bytes or len(self._pending) >= _MOST_PENDING
            if has_waited or is_full or time.monotonic() - self._looked_at > _MOST_SECONDS:
                self._look()

    def distrust(self) -> None:
        """Note that a kernel runs whose writes cannot be followed."""
        self._doubtful = len(self._pending)

    def catch_up(self) -> bool:
        """Look at the pending calls, and let go of their tensors. Return whether there were any."""
        if not self._pending:
            return False
        with self._lock, plain_torch():
            self._look()
        return True

    def _look(self) -> None:
        pending, streams, doubtful = self._pending, self._streams, self._doubtful
        self._pending, self._streams, self._doubtful, self._bytes = [], set(), 0, 0
        self._looked_at = time.monotonic()
        # If the GPU is lost or full, the program's own next call says so.
        with contextlib.suppress(RuntimeError):
            for device, stream in streams:
                if (device, stream) != _current_stream(device):
                    torch.cuda.synchronize(device)
            peaks = _peaks([tensor for call in pending for tensor in (*call.inputs, *call.outputs)])
            for number, call in enumerate(pending):
                inputs = [peaks[id(tensor)] for tensor in call.inputs]
                outputs = [peaks[id(tensor)] for tensor in call.outputs]
                self._follow_range(call, inputs)
                if not math.isfinite(sum(outputs)):
                    is_intact = number >= doubtful and _is_intact(call, pending[number + 1 :], peaks)
                    self._follow_trouble(call, inputs, outputs, is_intact=is_intact)
                elif self._observer.nans.is_following:
                    family = call.operator.family if call.operator else ""
                    self._observer.nans.clear(family, _holding_nan(call, inputs), _output_memory(call))

    def _follow_range(self, call: Watched, peaks: list[float]) -> None:
        """Compare a call whose inputs are in a new range. That is always done if the range is new to its operator."""
        track = call.track
        if not track.is_open or call.operator is None:
            return
        for slot, peak in enumerate(peaks):
            if not 0 < peak < math.inf:
                continue
            kind = (track.name, slot, call.inputs[slot].dtype)
            lowest, highest = self._ranges.get(kind, (math.inf, 0.0))
            is_new = not lowest * _DECAY <= peak <= highest * _GROWTH
            if not is_new and peak <= self._highest.get((track, slot), 0.0):
                continue
            allowance = self._observer.allowances.new_ranges
            if not call.was_compared and not is_new and not allowance.permits():
                continue
            self._ranges[kind] = (min(lowest, peak), max(highest, peak))
            self._highest[track, slot] = max(peak, self._highest.get((track, slot), 0.0))
            if not call.was_compared:
                with allowance.spending():
                    self._compare(call, _position_of_peak(call, call.inputs[slot]))

    def _compare(self, call: Watched, position: Position | None) -> None:
        """Compare a call now or, if it cannot be run again, the next one like it."""
        call.was_compared = self._look_closer(call, position)
        call.track.is_due = not call.was_compared

    def _follow_trouble(self, call: Watched, inputs: list[float], outputs: list[float], *, is_intact: bool) -> None:
        """Deal with a call whose output holds a NaN or an infinity."""
        nans = self._observer.nans
        track = call.track
        after = max(map(_classify, outputs))
        before = max(map(_classify, inputs), default=_Worst.FINITE)
        if before >= after:
            if after is _Worst.NAN:
                nans.spread(_holding_nan(call, inputs), _output_memory(call))
            return
        if after is _Worst.INFINITE and not track.closer_looks:
            return

        has_own_nan, about_inputs = _examine_inputs(call, after)
        if has_own_nan or (call.operator is None and nans.is_following):
            if after is _Worst.NAN:
                nans.start(None, _output_memory(call))
            return
        if after is _Worst.NAN and _is_plain_draw(call):
            self._report_wrong_draw(call)
            return
        if track.closer_looks and track.is_open and not call.was_compared:
            if is_intact:
                self._judge_kept(call)
            self._compare(call, None)
        track.closer_looks = max(track.closer_looks - 1, 0)
        if not call.was_compared:
            about_inputs += ", and that call was not compared"
        self._report(call, after, about_inputs)

    def _report_wrong_draw(self, call: Watched) -> None:
        """Fail a generator that gave a NaN. No reference is needed to know that this is wrong."""
        track = call.track
        if not track.is_wrong:
            entry = Entry("wrong", track.name, track.description, "its random numbers hold NaN")
            self._observer.conclude(track, entry, call.site, is_counted=True)
        self._observer.nans.start(None, _output_memory(call))

    def _report(self, call: Watched, worst: _Worst, about_inputs: str) -> None:
        nans = self._observer.nans
        name, description, site = call.track.name, call.track.description, call.site.text
        if worst is _Worst.NAN:
            nans.start(Entry("nan", name, description, about_inputs, site=site), _output_memory(call))
        elif nans.first_overflow is None and not nans.has_nan and _holds(call.outputs, math.inf):
            nans.first_overflow = Entry("overflow", name, description, about_inputs, site=site)


def bytes_to_keep(device: Any) -> int:
    """Return how much memory the pending calls may hold. On the CPU, looking at once costs nothing more."""
    if device.type == "cpu":
        return 0
    return int(torch.cuda.get_device_properties(device).total_memory * _SHARE_OF_GPU_MEMORY)


def is_watchable(tensor: Tensor) -> bool:
    if tensor.dtype not in _WATCHED_DTYPES or tensor.layout is not torch.strided or tensor.is_nested:
        return False
    return bool(tensor.numel())


def is_weight(tensor: Tensor) -> bool:
    """Tell whether a tensor is a parameter or a view of one. Reading those again would halve an LLM's speed."""
    return type(tensor) is _Parameter or type(tensor._base) is _Parameter


def peak_now(tensors: list[Tensor]) -> Tensor:
    """Start computing the largest element of tensors that are about to change. It is NaN if any is."""
    if len(tensors) == 1:
        return tensors[0].amax()
    device = tensors[0].device
    return _start_peaks([each for each in tensors if each.device == device]).max()


def _start_peaks(tensors: list[Tensor]) -> Tensor:
    """Start computing each tensor's largest magnitude. The kernel for lists starts too few threads for a large one."""
    small = [tensor for tensor in tensors if tensor.numel() < _LARGE]
    of_small = iter(torch._foreach_norm(small, math.inf) if small else ())
    peaks = [next(of_small) if each.numel() < _LARGE else torch.linalg.vector_norm(each, math.inf) for each in tensors]
    return torch.stack(peaks)


def _peaks(tensors: list[Tensor]) -> dict[int, float]:
    """Return each tensor's largest magnitude by its identity, with one wait for all tensors of a kind."""
    peaks = {}
    groups: dict[Hashable, dict[Hashable, list[Tensor]]] = defaultdict(dict)
    for tensor in tensors:
        if tensor.is_cpu:
            lowest, highest = tensor.aminmax()
            peaks[id(tensor)] = max(highest.item(), -lowest.item())  # Both are NaN if any element is.
        elif not tensor.untyped_storage().nbytes():  # Sharded training frees memory under its tensors.
            peaks[id(tensor)] = 0.0
        elif tensor.is_contiguous() or _is_dense(tensor):
            views = groups[tensor.device, tensor.dtype]
            views.setdefault((tensor.data_ptr(), tensor.numel()), []).append(tensor)
        else:
            groups[tensor.device, None][id(tensor)] = [tensor]

    started = [_start_peaks([same[0] for same in views.values()]) for views in groups.values()]
    for views, values in zip(groups.values(), started, strict=True):
        for same, value in zip(views.values(), values.tolist(), strict=True):
            peaks.update(dict.fromkeys(map(id, same), value))
    return peaks


def _is_dense(tensor: Tensor) -> bool:
    """Tell whether a tensor's elements fill a block of memory, in any order."""
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def _current_stream(device: Any) -> tuple[Any, int]:
    if device.index is None:  # The CPU.
        return device, 0
    return device, torch._C._cuda_getCurrentRawStream(device.index)


def _position_of_peak(call: Watched, source: Tensor) -> Position | None:
    """Guess which element of a large output depends on an input's largest one."""
    if call.changed is not None or not call.outputs or call.outputs[0].dim() != source.dim() or not source.dim():
        return None
    position = position_of(source.abs().argmax(), source.shape)
    return {dim: index * call.outputs[0].shape[dim] // source.shape[dim] for dim, index in position.items()}


def _is_intact(call: Watched, later: list[Watched], peaks: dict[int, float]) -> bool:
    """Tell whether no later call has changed a call's inputs, or has brought the trouble into its outputs."""
    inputs = {memory_of(tensor) for tensor in tensors_in([*call.args, *(call.kwargs or {}).values()])}
    if any(other.changed in inputs and other.changed != call.changed for other in later):
        return False
    if call.changed is not None:  # The peaks of that tensor were taken at once.
        return True
    outputs = _output_memory(call)
    writer = next((other for other in later if other.changed in outputs), None)
    return writer is None or (writer.reads_changed and not math.isfinite(peaks[id(writer.inputs[0])]))


def _output_memory(call: Watched) -> list[int]:
    return [call.changed] if call.changed is not None else [memory_of(tensor) for tensor in call.outputs]


def _holding_nan(call: Watched, peaks: list[float]) -> list[int]:
    memory = [memory_of(tensor) for tensor in call.inputs]
    if call.reads_changed and call.changed is not None:
        memory[0] = call.changed
    return [address for address, peak in zip(memory, peaks, strict=True) if math.isnan(peak)]


def _examine_inputs(call: Watched, after: _Worst) -> tuple[bool, str]:
    """Look at the weights and numbers too. Return whether they explain the output, and else what the inputs held."""
    if call.operator is None:
        return False, "its inputs were not kept"
    arguments = Call.bind(call.operator, call.args, call.kwargs).arguments
    unchanged = tensors_in(value for name, value in arguments.items() if name not in call.operator.written)
    if any(is_inexact(tensor.dtype) and tensor.dtype not in _WATCHED_DTYPES for tensor in unchanged):
        return True, ""
    tensors = [*call.inputs, *(tensor for tensor in unchanged if is_watchable(tensor))]
    numbers = [value for value in arguments.values() if isinstance(value, float)]
    if max(map(_classify, [*numbers, *_peaks(tensors).values()]), default=_Worst.FINITE) >= after:
        return True, ""
    if _holds(tensors, math.inf):
        return False, "an input held infinity"
    return False, "an input held minus infinity" if _holds(tensors, -math.inf) else "its inputs were finite"


def _is_plain_draw(call: Watched) -> bool:
    """Tell whether a call draws from a distribution that is given by finite numbers alone."""
    if call.operator is None or not _DRAWS.fullmatch(call.operator.family):
        return False
    arguments = Call.bind(call.operator, call.args, call.kwargs).arguments
    parameters = [value for name, value in arguments.items() if name not in ("self", "out")]
    return not tensors_in(parameters) and all(math.isfinite(each) for each in parameters if isinstance(each, float))


def _holds(tensors: list[Tensor], value: float) -> bool:
    return any(bool((tensor == value).any()) for tensor in tensors if tensor.untyped_storage().nbytes())


def _classify(peak: float) -> _Worst:
    if math.isnan(peak):
        return _Worst.NAN
    return _Worst.INFINITE if math.isinf(peak) else _Worst.FINITE
