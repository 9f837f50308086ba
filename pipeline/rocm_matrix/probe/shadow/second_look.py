"""Checking a call that has run without being compared: on the device first, and on the CPU where that looks wrong."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import torch

from ..comparison.call import Call, NotComparable
from ..comparison.comparer import synchronize
from ..comparison.ledger import Entry
from ..comparison.parts import REPEAT_BUDGET
from ..comparison.rerun import Position, can_rerun, memory_of, with_own_buffers
from ..lazy import Tensor
from . import screen
from .in_place import has_stand_ins, results_on_stand_ins
from .keeping import Watched, main_outputs
from .observer import Observer, Track
from .peaks import peak_of, position_of_peak
from .sites import Site

#: An output that is this many times as large as all before it may be garbage.
OUTLIER = 1000
# Two projections of one product differ by less than this share of the usual error, unless its tensors have changed.
_SAME_ERRORS = 1 / 8
# Where terms cancel, a sound product looks wrong at every call. So after a comparison, its error is usual for a while.
_MOST_USUAL_ERROR = 16.0
_FADING = 0.99


class SecondLook:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._comparer = observer.comparer

    def screen(self, call: Call, result: Any, track: Track, site: Site) -> bool:
        """Test a call on the device, and compare the part that looks wrong. Return whether it could be tested."""
        rerun = self.rerun(call, track)
        if rerun is None:
            return False
        again, second = rerun
        try:
            with self._comparer.own_work(track.description):
                outputs = call.outputs(result)
                suspect = screen.where_runs_differ(call, outputs, again.outputs(second), track.device)
                if suspect is None and screen.can_project(call):
                    output = outputs[screen.FIRST_OUTPUT]
                    errors = screen.row_errors(call, output, track.device)
                    suspect = screen.worst_of_rows(call, output, errors) if errors.max() > track.usual_error else None
        except NotComparable:
            return False
        if suspect is not None:
            self._compare(call, result, track, site, suspect)
            self._compare(again, second, track, site, suspect)
        return True

    def start_projection(self, kept: Watched) -> None:
        """Start testing a matrix product on the device. The program does not wait for that."""
        with contextlib.suppress(NotComparable), self._comparer.own_work(kept.track.description):
            (output,) = kept.outputs
            kept.row_errors = screen.row_errors(kept.bind(), output, kept.track.device)
            kept.needed.append(memory_of(output))

    def follow_projection(self, kept: Watched, error: float) -> None:
        """Count a product whose projection is known, and compare the part of it that looks wrong."""
        track = kept.track
        if error <= track.usual_error:
            track.count.checked += 1
            track.usual_error = max(track.usual_error * _FADING, 1.0)
        elif track.is_open:
            with self._observer.allowances.projections.spending():
                was_compared = self._compare_worst_row(kept)
            track.count.checked += was_compared
            track.is_due |= not was_compared
            if was_compared:
                track.usual_error = min(2 * error, _MOST_USUAL_ERROR)

    def compare_rerun(self, kept: Watched, suspect: Position | None) -> bool:
        """Run a kept call again, and compare that run. Return whether that could be done."""
        rerun = self._rerun_kept(kept)
        if rerun is not None:
            self._compare(*rerun, kept.track, kept.site, suspect)
        return rerun is not None

    def confirms(self, kept: Watched, *, gave_nan: bool, is_intact: bool, on_cpu: bool) -> bool:
        """Tell whether a sound kernel gives the NaN or the infinity of a kept call too. A wrong one is recorded.

        `is_intact` says that the call's tensors are known to be as it left them. Without `on_cpu`, it is enough that a
        second run gives the same.
        """
        rerun = self._rerun_kept(kept)
        if rerun is None:
            kept.track.is_due = True
            return is_intact and self._confirms_in_place(kept, gave_nan=gave_nan)
        again, result = rerun
        outputs = main_outputs(again.operator, result)
        holders = [output for output in outputs if _holds(output, nan=gave_nan)]
        if not holders:
            if is_intact and kept.changed is None:
                self._compare_with_outliers(kept, again, result, math.inf)
            return is_intact and self._confirms_in_place(kept, gave_nan=gave_nan)
        if not on_cpu or holders[0].is_complex():  # Sound kernels differ in which part of a complex number is NaN.
            return True
        suspect = position_of_peak(outputs[0]) if holders[0] is outputs[0] else {}
        entry = self._compare(again, result, kept.track, kept.site, suspect)
        return entry is not None and entry.kind == "compared" and (bool(suspect) or not entry.in_part)

    def follow_outlier(self, kept: Watched, peak: float) -> None:
        """Judge the output of an intact call that is far larger than before, unless a second run is as large."""
        if kept.changed is not None:
            usual = self._peaks_on_stand_ins(kept)
            # Between those ends, a periodic function stays below its operands or below one.
            if usual and all(each * OUTLIER < peak for each in [1.0, *usual, *map(peak_of, kept.inputs)]):
                self._fail_in_place(kept, f"a value of {peak:.3g}")
        elif rerun := self._rerun_kept(kept):
            again, result = rerun
            if all(peak_of(output) < peak / 2 for output in main_outputs(again.operator, result)):
                self._compare_with_outliers(kept, again, result, peak / 2)

    def rerun(self, call: Call, track: Track) -> tuple[Call, Any] | None:
        """Run a call a second time, if that is safe and there is memory for it."""
        if not _has_its_memory(call):
            return None
        try:
            if not can_rerun(call):
                return None
            again = with_own_buffers(call)
            with self._observer.running.during(track.description):
                result = again.run()
                synchronize(track.device)
        except (RuntimeError, IndexError, ValueError):
            return None
        return again, result

    def _rerun_kept(self, kept: Watched) -> tuple[Call, Any] | None:
        """Another library's operator may keep a state, until a comparison has shown that it does not."""
        if kept.operator is None or not kept.track.is_open or (kept.operator.foreign and not kept.track.passes):
            return None
        return self.rerun(kept.bind(), kept.track)

    def _compare(self, call: Call, result: Any, track: Track, site: Site, suspect: Position | None) -> Entry | None:
        """Compare a call that was counted before. More of it is compared if a later output is the suspect."""
        if not track.is_open:
            return None
        budget = None if suspect == {} else REPEAT_BUDGET
        outcome = self._comparer.compare(call, result, track.device, budget, suspect=suspect or None)
        self._observer.conclude(track, outcome.entry, site, is_counted=True)
        return outcome.entry

    def _compare_with_outliers(self, kept: Watched, again: Call, result: Any, bound: float) -> None:
        """Compare a second run, with the first one's elements that are not below a bound. Others may have changed."""
        suspect = None
        with contextlib.suppress(NotComparable), self._comparer.own_work(kept.track.description):
            outputs = main_outputs(again.operator, result)
            for new, old in zip(outputs, kept.outputs, strict=True):
                new.copy_(torch.where(old.abs() < bound, new, old))
            suspect = {} if peak_of(outputs[0]) < bound else position_of_peak(outputs[0])
        if suspect is not None:
            self._compare(again, result, kept.track, kept.site, suspect)

    def _compare_worst_row(self, kept: Watched) -> bool:
        """Compare the output of a product, unless a kernel that is no operator has changed its tensors since."""
        call, track = kept.bind(), kept.track
        (output,) = kept.outputs
        suspect = None
        with contextlib.suppress(NotComparable), self._comparer.own_work(track.description):
            errors = screen.row_errors(call, output, track.device) if _has_its_memory(call) else None
            if errors is not None and torch.allclose(errors, kept.row_errors, rtol=1e-3, atol=_SAME_ERRORS):
                suspect = screen.worst_of_rows(call, output, errors)
        return suspect is not None and self._compare(call, output, track, kept.site, suspect) is not None

    def _confirms_in_place(self, kept: Watched, *, gave_nan: bool) -> bool:
        """Tell whether an in-place call may have overflowed. Fail it if no earlier content explains its result."""
        peaks = self._peaks_on_stand_ins(kept)
        is_possible = any(map(math.isnan, peaks)) if gave_nan else not all(map(math.isfinite, peaks))
        if peaks and not is_possible:
            self._fail_in_place(kept, "a NaN" if gave_nan else "an infinity")
        return is_possible and not gave_nan

    def _peaks_on_stand_ins(self, kept: Watched) -> list[float]:
        """Return the peaks that an in-place call gives on the ends of what it replaced, if those show anything."""
        if kept.operator is None or kept.changed is None or not kept.track.is_open:
            return []
        call = kept.bind()
        with contextlib.suppress(NotComparable), self._comparer.own_work(kept.track.description):
            if _has_its_memory(call) and has_stand_ins(call):
                ends = (0.0, 0.0) if kept.replaced is None else kept.replaced.tolist()
                return [peak_of(result) for result in results_on_stand_ins(call, *ends)]
        return []

    def _fail_in_place(self, kept: Watched, value: str) -> None:
        track = kept.track
        detail = f"it made {value} that its inputs cannot explain, in a call whose inputs only --every-call keeps"
        self._observer.conclude(
            track, Entry("wrong", track.name, track.description, detail), kept.site, is_counted=True
        )


def _holds(tensor: Tensor, *, nan: bool) -> bool:
    """Tell whether a tensor holds a NaN or, without `nan`, an infinity."""
    peak = peak_of(tensor)
    return math.isnan(peak) if nan else not math.isfinite(peak)


def _has_its_memory(call: Call) -> bool:
    """Tell whether a call's tensors can still be read. Sharded training frees the memory under them."""
    return all(tensor.untyped_storage().nbytes() or not tensor.numel() for tensor in call.tensors())
