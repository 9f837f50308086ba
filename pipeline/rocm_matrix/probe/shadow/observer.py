"""What all kinds of call share in one process: the counts, the time for checks, and the log."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from ..comparison.call import Call, NotComparable
from ..comparison.comparer import Comparer, synchronize
from ..comparison.ledger import Entry
from ..comparison.parts import CHECK_BUDGET, PROGRAM_BUDGET
from ..comparison.running import RunningOperator
from ..facts import describe_gpu
from ..lazy import Tensor
from .allowance import Allowance, Allowances
from .coverage import Count, Kind
from .log import ProcessLog, Settings
from .nan_trail import NanTrail
from .sites import Site, Sites

_SECONDS_BETWEEN_SAVES = 0.5
#: It is called before a kernel runs. What it returns takes the kernel's result, and describes a mismatch or is None.
Prepare = Callable[[], Callable[[Any], "str | None"]]


@dataclass(eq=False)
class Track:
    """What is known of the calls that are alike: those of one signature, one graph or one kind of Triton launch."""

    #: The variant of its check, such as `mm`.
    name: str
    description: str
    device: Any
    count: Count
    #: Of one call.
    work: int
    #: Why its calls cannot be checked.
    gap: str | None = None
    #: How many of them were checked; compared and right; and so in all their elements.
    checks: int = 0
    passes: int = 0
    whole_passes: int = 0
    is_wrong: bool = False
    #: Whether the next call is to be compared, whatever the budget says.
    is_due: bool = False
    #: How many more calls that make a NaN or an infinity are to be compared on the CPU for that reason.
    closer_looks: int = 3
    #: See `overflows_on_purpose`.
    may_overflow: bool = False
    #: The largest magnitude in any of their outputs.
    highest_output: float = 0.0
    #: For a matrix product: the largest of `screen.row_errors` that needs no comparison.
    usual_error: float = 1.0

    def count_check(self) -> None:
        self.checks += 1
        self.count.checked += 1

    @property
    def is_open(self) -> bool:
        """Whether a check could still show something."""
        return self.gap is None and not self.is_wrong


class Observer:
    """Keeps the books of one process."""

    def __init__(self, settings: Settings, log: ProcessLog) -> None:
        self.device_type = settings.device
        self.every_call = settings.every_call
        self.log = log
        self.running = RunningOperator(log.running_file)
        self.sites = Sites()
        self.allowances = Allowances()
        self.nans = NanTrail()
        budget = CHECK_BUDGET if settings.every_call else PROGRAM_BUDGET
        self.comparer = Comparer(self.record, self.running, settings.repro_folder, budget, self._calls_so_far)
        self.calls = 0
        self.wrong_operators: set[str] = set()
        self._counts: dict[tuple[Kind, str], Count] = {}
        self._used_gpus: set[Any] = set()
        self._next_save = 0.0

    def count_of(self, kind: Kind, name: str) -> Count:
        return self._counts.setdefault((kind, name), Count(kind, name))

    def note_device(self, device: Any) -> None:
        if device.type == "cuda" and device not in self._used_gpus:
            self._used_gpus.add(device)
            self.log.add_device(describe_gpu(device.index))

    def begin_call(self, track: Track) -> Site:
        """Count a call that is about to run, and note where it is made."""
        count = track.count
        count.calls += 1
        count.work += track.work
        if track.gap is not None:
            count.uncheckable += 1
            count.uncheckable_work += track.work
        self.calls += 1
        site = self.sites.current()
        self.running.set_site(site.label)
        return site

    def end_call(self) -> None:
        """Save the totals now and then, since a process may be killed. A short life is saved more often."""
        if time.monotonic() >= self._next_save or self.calls.bit_count() == 1:
            self.save()

    def save(self) -> None:
        self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES
        self.log.save_totals(list(self._counts.values()), self.nans.entries())

    def record(self, entry: Entry, site: Site | None = None) -> None:
        """Log an entry, with the site of the running call unless another is given."""
        self.log.add(dataclasses.replace(entry, site=(site or self.sites.current()).text))

    def conclude(self, track: Track, entry: Entry | None, site: Site, *, is_counted: bool = False) -> None:
        """Book what came of checking a call. Only the first pass of a track is logged."""
        if entry is not None and entry.kind == "not-compared":
            if not track.passes and track.gap is None:
                track.gap = entry.detail
                track.count.uncheckable += 1
                track.count.uncheckable_work += track.work
                self.record(entry, site)
                self.save()
            return
        if not is_counted:
            track.count_check()
        if entry is None:
            return
        if entry.kind == "wrong":
            track.is_wrong = True
            self.wrong_operators.add(track.name)
            self.record(_with_history(entry, track), site)
            self.save()
            return
        if not track.passes:
            self.record(entry, site)
        track.passes += 1
        track.whole_passes += not entry.in_part

    def run_kernel(self, track: Track, run: Callable[[], Any], prepare: Prepare, for_repeats: Allowance) -> Any:
        """Run a graph or a Triton launch, and check it if it is new or time allows."""
        self.note_device(track.device)
        site = self.begin_call(track)
        allowance = for_repeats if track.passes else self.allowances.new_calls
        is_first = not track.count.checked
        check = None
        if track.is_open and (self.every_call or track.is_due or is_first or allowance.permits()):
            track.is_due = False
            check = self._own_work(track, site, allowance, prepare)

        with self.running.during(track.description):
            result = run()
            if check is not None:
                synchronize(track.device)

        def judge() -> Entry:
            mismatch = check(result) if check else None
            return Entry("wrong" if mismatch else "compared", track.name, track.description, mismatch or "")

        entry = self._own_work(track, site, allowance, judge) if check else None
        if entry is not None:
            self.conclude(track, entry, site)
        self.end_call()
        return result

    def after_fork(self) -> None:
        """Start the child's own books."""
        self.running.reopen(self.log.running_file)
        self.nans = NanTrail()
        self.calls = 0
        for count in self._counts.values():
            count.__init__(count.kind, count.name)  # type: ignore[misc]  # The tracks keep their counts.

    def _own_work(self, track: Track, site: Site, allowance: Allowance, work: Callable[[], Any]) -> Any:
        try:
            with allowance.spending(), self.comparer.own_work(track.description):
                return work()
        except NotComparable as error:
            self.conclude(track, Entry("not-compared", track.name, track.description, str(error)), site)
            return None

    def _calls_so_far(self, call: Call) -> int:
        return self.count_of("operator", counted_name(call.operator.overload)).calls


def counted_name(overload: Any) -> str:
    """Name an operator as its library does: `mm`, or `mylib::rms`."""
    return str(overload.name()).partition(".")[0].removeprefix("aten::")


def overflows_on_purpose(tensors: Iterable[Tensor]) -> bool:
    """Tell whether the running call is of a backward pass in float16, which a gradient scaler drives to overflow."""
    return torch._C._current_graph_task_id() != -1 and any(tensor.dtype is torch.float16 for tensor in tensors)


def _with_history(entry: Entry, track: Track) -> Entry:
    if not track.passes:
        return entry
    return dataclasses.replace(entry, detail=f"{entry.detail}; earlier checks of this call passed ({track.passes:,})")
