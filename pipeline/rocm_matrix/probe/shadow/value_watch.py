"""Watching the largest value of every call's inputs and outputs, for a NaN or a range that was not compared yet.

Reading a value at once would leave the GPU idle. So the calls' tensors are kept, and read in batches. A batch is judged
when the next one is full, by which time the GPU has other work.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Hashable
from typing import Any

import torch

from ..comparison.isolation import plain_torch
from ..comparison.rerun import Position, memory_of
from ..lazy import Tensor
from .keeping import Watched
from .nan_search import NanSearch
from .observer import Observer, Track
from .peaks import Peaks, is_watchable, peak_now, position_of_peak
from .second_look import OUTLIER, SecondLook

_MOST_CALLS = 1024
_MOST_SECONDS = 1
# Of each of the two batches.
_SHARE_OF_GPU_MEMORY = 1 / 64
# An operator's inputs are in a new range once their peak is this many times the highest, or the lowest, so far.
_GROWTH = 1.25
_DECAY = 1 / 16


class _Batch:
    """Calls whose tensors are read together."""

    def __init__(self) -> None:
        self.calls: list[Watched] = []
        self.began = time.monotonic()
        self.bytes = 0
        #: The addresses of the memory that its calls need unchanged, and of all that they keep.
        self.needed: set[int] = set()
        self.kept: set[int] = set()
        #: So many of its calls came before a kernel that may have changed any tensor.
        self.doubtful = 0
        self._streams: set[tuple[Any, int]] = set()
        #: By address: the ends that an output had before a later call changed it.
        self._replaced: dict[int, Tensor] = {}
        self._peaks: Peaks | None = None

    def add(self, call: Watched) -> None:
        self.calls.append(call)
        self._streams.add(_current_stream(call.track.device))
        for tensor in (*call.outputs, *call.inputs):
            memory = memory_of(tensor)
            if memory not in self.kept:
                self.kept.add(memory)
                self.bytes += tensor.nbytes
        self.needed.update(call.needed)
        if call.replaced is not None and call.changed is not None:
            self._replaced.setdefault(call.changed, call.replaced)

    def start_reading(self) -> None:
        for device, stream in self._streams:
            if (device, stream) != _current_stream(device):
                torch.cuda.synchronize(device)
        tensors = [tensor for call in self.calls for tensor in (*call.inputs, *self.outputs_of(call))]
        self._peaks = Peaks([*tensors, *(call.row_errors for call in self.calls if call.row_errors is not None)])

    def peaks(self) -> dict[int, float] | None:
        """Return the peaks by their tensor's identity, or None if they could not be read."""
        return self._peaks.by_identity() if self._peaks else None

    def outputs_of(self, call: Watched) -> list[Tensor]:
        """Return tensors with the peaks that a call's outputs had when it ended."""
        if not self._replaced:
            return call.outputs
        return [self._replaced.get(memory_of(output), output) for output in call.outputs]


class ValueWatch:
    """Has a call compared if it made a NaN or an infinity, or if its inputs are larger or far smaller than before."""

    def __init__(self, observer: Observer, second_look: SecondLook) -> None:
        self._observer = observer
        self._second_look = second_look
        self.nan_search = NanSearch(observer, second_look)
        self._lock = threading.RLock()
        self._filling = _Batch()
        self._reading = _Batch()
        self._most_bytes: int | None = None
        #: The highest peak of each input that was compared, by track; and the lowest and the highest by operator.
        self._highest: dict[tuple[Track, int], float] = {}
        self._ranges: dict[Hashable, tuple[float, float]] = {}

    def add(self, call: Watched, *, has_waited: bool = False) -> None:
        """Take a call that has run. `has_waited` says that the GPU is idle, so that looking costs little."""
        if self._most_bytes is None:
            self._most_bytes = bytes_to_keep(call.track.device)
        with self._lock:
            batch = self._filling
            batch.add(call)
            if has_waited or not self._most_bytes or time.monotonic() - batch.began > _MOST_SECONDS:
                self.catch_up()
            elif batch.bytes >= self._most_bytes or len(batch.calls) >= _MOST_CALLS:
                with plain_torch():
                    self._advance()

    def add_results(self, track: Track, results: list[Tensor], *, was_compared: bool) -> None:
        """Take the results of a graph. Its next run may overwrite them."""
        results = [tensor for tensor in results if is_watchable(tensor) and tensor.device == track.device]
        if results:
            with plain_torch():
                self.add(Watched(track, self._observer.sites.current(), was_compared, outputs=[peak_now(results)]))

    def before_changing(self, tensors: list[Tensor], *, has_their_ends: bool) -> None:
        """Look at the kept calls now if a change of these tensors would spoil what they show."""
        if not self._filling.calls and not self._reading.calls:
            return
        memory = {memory_of(tensor) for tensor in tensors}
        # The ends of a whole output stand in for it.
        is_followed = (
            has_their_ends and len(tensors) == 1 and tensors[0].nbytes == tensors[0].untyped_storage().nbytes()
        )
        for batch in (self._reading, self._filling):
            if not memory.isdisjoint(batch.needed) or not (is_followed or memory.isdisjoint(batch.kept)):
                self.catch_up()

    def distrust(self) -> None:
        """Note that a kernel runs whose writes cannot be followed."""
        for batch in (self._reading, self._filling):
            batch.doubtful = len(batch.calls)

    def catch_up(self) -> bool:
        """Look at all kept calls, and let go of their tensors. Return whether there were any."""
        if not self._filling.calls and not self._reading.calls:
            return False
        with self._lock, plain_torch():
            self._advance()
            self._advance()
        return True

    def _advance(self) -> None:
        """Start reading the newest calls, and judge those before them."""
        earlier, self._reading, self._filling = self._reading, self._filling, _Batch()
        # If the GPU is lost or full, the program's own next call says so.
        with contextlib.suppress(RuntimeError):
            if self._reading.calls:
                self._reading.start_reading()
        with contextlib.suppress(RuntimeError):
            self._judge(earlier)

    def _judge(self, batch: _Batch) -> None:
        peaks = batch.peaks()
        if peaks is None:
            return
        for number, call in enumerate(batch.calls):
            inputs = [peaks[id(tensor)] for tensor in call.inputs]
            outputs = [peaks[id(tensor)] for tensor in batch.outputs_of(call)]
            if call.row_errors is not None:
                self._second_look.follow_projection(call, peaks[id(call.row_errors)])
            # The program may have changed a tensor on the host in any way.
            is_intact = number >= batch.doubtful and not call.reads_the_host
            self._follow_output(call, max(outputs, default=0.0), is_intact=is_intact)
            self._follow_range(call, inputs)
            self.nan_search.follow(call, inputs, outputs, is_intact=is_intact)

    def _follow_output(self, call: Watched, peak: float, *, is_intact: bool) -> None:
        """Look closer at an output that is so much larger than those before it that it may be garbage."""
        track = call.track
        if not track.highest_output < peak < math.inf:
            return
        is_outlier = 0 < track.highest_output * OUTLIER < peak
        track.highest_output = peak
        if is_outlier and is_intact and not call.was_compared:
            self._second_look.follow_outlier(call, peak)

    def _follow_range(self, call: Watched, peaks: list[float]) -> None:
        """Compare a call whose inputs are in a new range. That is always done if the range is new to its operator."""
        track = call.track
        if not track.is_open or call.operator is None:
            return
        was_compared = call.was_compared
        for slot, peak in enumerate(peaks):
            if not 0 < peak < math.inf:
                continue
            kind = (track.name, slot, call.inputs[slot].dtype)
            lowest, highest = self._ranges.get(kind, (math.inf, 0.0))
            is_new = not lowest * _DECAY <= peak <= highest * _GROWTH
            if not is_new and peak <= self._highest.get((track, slot), 0.0):
                continue
            allowance = self._observer.allowances.new_ranges
            if not was_compared and not is_new and not allowance.permits():
                continue
            self._ranges[kind] = (min(lowest, peak), max(highest, peak))
            self._highest[track, slot] = max(peak, self._highest.get((track, slot), 0.0))
            if not was_compared:
                with allowance.spending():
                    was_compared = self._second_look.compare_rerun(call, _output_position_for(call, call.inputs[slot]))
                track.is_due |= not was_compared  # A call that cannot be run again leaves that to the next one like it.


def bytes_to_keep(device: Any) -> int:
    """Return how much memory a batch may hold. On the CPU, looking at once costs nothing more."""
    if device.type == "cpu":
        return 0
    return int(torch.cuda.get_device_properties(device).total_memory * _SHARE_OF_GPU_MEMORY)


def _current_stream(device: Any) -> tuple[Any, int]:
    if device.index is None:  # The CPU.
        return device, 0
    return device, torch._C._cuda_getCurrentRawStream(device.index)


def _output_position_for(call: Watched, source: Tensor) -> Position | None:
    """Guess which element of a large output depends on an input's largest one."""
    if call.changed is not None or not call.outputs or call.outputs[0].dim() != source.dim() or not source.dim():
        return None
    position = position_of_peak(source)
    return {dim: index * call.outputs[0].shape[dim] // source.shape[dim] for dim, index in position.items()}
