"""The dispatch mode for a user's program. It compares new calls, and keeps checking familiar ones."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..comparison.call import Call, NotComparable, dtype_name, tensors_in
from ..comparison.comparer import synchronize
from ..comparison.ledger import Entry
from ..comparison.mode import ComparingMode, Seen
from ..comparison.operators import Operator, has_kernel
from ..comparison.parts import BRIEF_BUDGET, REPEAT_BUDGET, Budget, cost_of, inner_work
from ..comparison.references import NO_REFERENCE
from ..comparison.references.registry import REFERENCES
from ..comparison.repro import crash_repro_body, crash_repro_head
from ..comparison.rerun import can_rerun
from . import screen
from .allowance import Allowance
from .costs import Cost
from .keeping import Keeper, Watched
from .native_calls import NativeCalls
from .observer import Observer, Track, counted_name, overflows_on_purpose
from .second_look import SecondLook
from .sites import Site
from .value_watch import ValueWatch

# The libraries with many kernels for each operator, where most faults are.
_MAIN_WORK = re.compile(r".*(mm|mv|_addmm_activation|convolution.*|attention.*|_norm.*|_rnn.*|softmax.*|::.*)")
# Loading a model is no work that a verdict could rest on, or that should prevent one.
_PREPARATION = re.compile(
    r"_to_copy|copy|clone|fill|zero|(new_)?(zeros|ones|full)(_like)?|.*::(int8_\w+_quant|quant.*)"
)
_PORTABLE = "CompositeExplicitAutograd"
_NATIVE_SOURCE = re.compile(r"\.(cpp|cc|cu|hip)\b")


@dataclass(eq=False)
class _Signature:
    """What is kept about the operator calls of one signature."""

    track: Track
    keeper: Keeper
    cost: Cost
    repeats: Allowance
    screens: Allowance
    can_rerun: bool
    can_project: bool
    #: Whether a repeat is compared only in part.
    is_large: bool
    #: Whether it is a custom operator whose one kernel serves all devices, so that its inner calls can be watched.
    is_portable: bool
    #: For such an operator: whether its kernel uses nothing but torch, so that its inner calls are all its work.
    is_plain_torch: bool | None = None


class _ThreadState(threading.local):
    #: Whether a compiled graph is running. It reuses its buffers in kernels that this mode does not see.
    in_compiled_graph = False
    #: Whether every call is to be compared.
    is_thorough = False


class ShadowMode(ComparingMode):
    def __init__(self, observer: Observer) -> None:
        super().__init__(observer.device_type, observer.comparer, observer.running)
        self.observer = observer
        self.second_look = SecondLook(observer)
        self.watch = ValueWatch(observer, self.second_look)
        #: Freeing their events would abort a forked process, which cannot use the GPU.
        self._inherited_watches: list[ValueWatch] = []
        self.thread = _ThreadState()
        #: The graph that is being captured, which takes each call with its result.
        self.capture: Any = None
        self._compared_kinds: set[Any] = set()
        self.triton_launches = 0
        self._costs: list[Cost] = []
        observer.log.save_crash_repro_head(crash_repro_head())

    def dispatch(self, overload: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().dispatch(overload, types, args, kwargs)
        if self.capture is not None:
            self.capture.note_allocation(overload, result)
        return result

    def run_captured(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        if self.capture is None:
            return super().run_captured(operator, args, kwargs)
        return self.capture.run_operator(operator, args, kwargs)

    def run_unseen(self, overload: Any, args: Any, kwargs: Any) -> Any:
        """Count a collective, a higher-order operator or a call on a tensor subclass as not checked."""
        self.watch.distrust()
        if self.capture is not None:
            self.capture.give_up(f"it holds {counted_name(overload)}")
        tensors = tensors_in([*args, *kwargs.values()])
        if "c10d" not in overload.namespace and any(tensor.device.type == self.device_type for tensor in tensors):
            count = self.observer.count_of("operator", counted_name(overload))
            work = sum(tensor.numel() for tensor in tensors)
            self.observer.begin_call(Track("", "", None, count, work, gap="unseen"))
        return overload(*args, **kwargs)

    def run_on_device(self, operator: Operator, seen: Seen, args: Any, kwargs: Any) -> Any:
        signature: _Signature = seen.track or self._start_tracking(operator, seen, args, kwargs)
        track = signature.track
        keeper = signature.keeper
        site = self.observer.begin_call(track)
        signature.cost.calls += 1
        is_watched = (
            keeper.is_possible
            and (keeper.is_worthwhile or self.observer.nans.is_following)
            and not self.thread.in_compiled_graph
        )
        replaced = keeper.before(args, kwargs) if is_watched else None
        if operator.written and keeper.has_plain_memory:
            self.watch.before_changing(keeper.written(args, kwargs), has_their_ends=replaced is not None)
        elif operator.written:
            self.watch.distrust()

        checks, whole_passes = track.checks, track.whole_passes
        if signature.is_portable:
            result = self._run_portable(operator, seen, site, args, kwargs)
        elif track.is_open:
            result = self._run_and_check(operator, seen, site, args, kwargs)
        else:
            result = self.run_seen(operator, seen, args, kwargs)

        if is_watched and keeper.is_possible:
            call = Watched(track, site, was_compared=track.whole_passes > whole_passes, replaced=replaced)
            keeper.after(call, args, kwargs, result)
            if keeper.is_look_up and not self.observer.nans.is_following:
                call.inputs.clear()  # Its table is read only if the output holds a NaN or an infinity.
            projections = self.observer.allowances.projections
            if signature.can_project and track.is_open and track.checks == checks and projections.permits():
                with projections.spending():
                    self.second_look.start_projection(call)
            is_copy_to_host = type(result) is torch.Tensor and result.is_cpu and self.device_type != "cpu"
            self.watch.add(call, has_waited=is_copy_to_host)
        self.observer.end_call()
        return result

    def run_seen(self, operator: Operator, seen: Seen, args: Any, kwargs: Any) -> Any:
        try:
            return super().run_seen(operator, seen, args, kwargs)
        except torch.OutOfMemoryError:
            if operator.written or not self.watch.catch_up():
                raise
        return super().run_seen(operator, seen, args, kwargs)  # The watch has given back the memory that it held.

    @contextlib.contextmanager
    def comparing_every_call(self) -> Iterator[None]:
        """Compare the calls that the probe itself makes in the block."""
        self.thread.is_thorough = True
        try:
            with self.watching():
                yield
        finally:
            self.thread.is_thorough = False

    def finish(self) -> None:
        """Record what is still open when the program ends."""
        self.watch.catch_up()
        self.observer.save()
        self.observer.log.save_costs(self._costs)

    def after_fork(self) -> None:
        self._costs = []
        self._inherited_watches.append(self.watch)
        self.watch = ValueWatch(self.observer, self.second_look)
        self.observer.after_fork()

    def _start_tracking(self, operator: Operator, seen: Seen, args: Any, kwargs: Any) -> _Signature:
        observer = self.observer
        observer.note_device(seen.device)
        call = Call.bind(operator, args, kwargs)
        is_plain = bool(seen.attempts)
        only_draws = operator.random and operator.family not in REFERENCES
        is_work = is_plain and not only_draws and not _PREPARATION.fullmatch(operator.family)
        work = sum(tensor.numel() for tensor in call.tensors()) if is_work else 0
        count = observer.count_of("operator", counted_name(operator.overload))
        track = Track(operator.name, seen.description, seen.device, count, work, None if is_plain else "opaque")
        track.may_overflow = overflows_on_purpose(call.tensors())

        allowances = observer.allowances
        is_main = _MAIN_WORK.fullmatch(operator.family)
        seen.track = signature = _Signature(
            track=track,
            keeper=Keeper(operator, seen.device, args, kwargs),
            cost=Cost(operator.name, seen.description, dtype_name(call.tensors()[0].dtype) if work else ""),
            repeats=allowances.main_repeats if is_main else allowances.other_repeats,
            screens=allowances.main_screens if is_main else allowances.other_screens,
            can_rerun=False,
            can_project=is_plain and not operator.written and screen.can_project(call),
            is_large=True,
            is_portable=_is_portable(operator, self.device_type),
        )
        if work:
            self._costs.append(signature.cost)
        with contextlib.suppress(NotComparable), self.comparer.own_work(seen.description):
            signature.can_rerun = is_plain and can_rerun(call)
            signature.is_large = cost_of(call, {}) > REPEAT_BUDGET.total / 2
            observer.log.add_crash_repro(seen.description, crash_repro_body(call))
        return signature

    def _run_and_check(self, operator: Operator, seen: Seen, site: Site, args: Any, kwargs: Any) -> Any:
        """Run a call, and give it as much of a check as is due and as time allows."""
        signature: _Signature = seen.track
        track = signature.track
        is_thorough = self.observer.every_call or self.thread.is_thorough
        if seen.attempts and (is_thorough or self._may_compare_new(operator, args)):
            return self._run_new(operator, seen, site, args, kwargs)
        if is_thorough or track.is_due or signature.repeats.permits():
            track.is_due = False
            with signature.repeats.spending():
                budget = None if self.observer.every_call else REPEAT_BUDGET
                return self._run_and_compare(operator, seen, site, args, kwargs, budget)

        result = self.run_seen(operator, seen, args, kwargs)
        if signature.can_rerun and track.passes and signature.screens.permits():
            with signature.screens.spending():
                if self.second_look.screen(Call.bind(operator, args, kwargs), result, track, site):
                    track.count_check()
        return result

    def _run_new(self, operator: Operator, seen: Seen, site: Site, args: Any, kwargs: Any) -> Any:
        allowances = self.observer.allowances
        is_large = seen.track.is_large
        is_brief = is_large and not self.observer.every_call and not allowances.large_calls.permits()
        for_its_size = allowances.large_calls.spending() if is_large and not is_brief else contextlib.nullcontext()
        with allowances.new_calls.spending(), for_its_size:
            return self._run_and_compare(operator, seen, site, args, kwargs, BRIEF_BUDGET if is_brief else None)

    def _may_compare_new(self, operator: Operator, args: Any) -> bool:
        """Tell whether there is time for a new signature. There always is for an operator's first with these dtypes."""
        kind = (operator.overload, frozenset(tensor.dtype for tensor in tensors_in(args)))
        is_first = kind not in self._compared_kinds
        self._compared_kinds.add(kind)
        return is_first or self.observer.allowances.new_calls.permits()

    def _run_and_compare(
        self, operator: Operator, seen: Seen, site: Site, args: Any, kwargs: Any, budget: Budget | None
    ) -> Any:
        signature: _Signature = seen.track
        track = signature.track
        self.watch.catch_up()  # The program waits for the GPU anyway, and faults stay in their order.
        call = Call.bind(operator, args, kwargs)
        run = functools.partial(operator.overload, *args, **kwargs)
        timed = functools.partial(signature.cost.timed, run, functools.partial(synchronize, seen.device))
        result, outcome = self.comparer.run_and_compare(call, timed, seen.device, budget)
        if signature.cost.timings == 1 and outcome.entry and outcome.entry.kind == "compared":
            self._complete_cost(signature, call, result, site)
        seen.attempts = 0 if outcome.conclusive else max(seen.attempts - 1, 0)
        self.observer.conclude(track, outcome.entry, site)
        if outcome.entry and outcome.entry.in_part and signature.can_rerun:
            self.second_look.screen(call, result, track, site)
        return result

    def _complete_cost(self, signature: _Signature, call: Call, result: Any, site: Site) -> None:
        """Note what a first call had to do, and time it once more if it may have paid for more than that."""
        cost = signature.cost
        cost.site = site.text
        with contextlib.suppress(NotComparable), self.comparer.own_work(cost.call):
            outputs = call.outputs(result)
            cost.multiplications = inner_work(call, outputs)[0]
            cost.bytes_moved = sum(each.numel() * each.element_size() for each in [*call.inputs(), *outputs.values()])
        if cost.is_doubtful and signature.can_rerun:
            cost.timed(functools.partial(self.second_look.rerun, call, signature.track), lambda: None)

    def _run_portable(self, operator: Operator, seen: Seen, site: Site, args: Any, kwargs: Any) -> Any:
        """Run a custom operator with its inner calls watched. It runs only once, since it may keep a state."""
        signature: _Signature = seen.track
        track = signature.track
        calls_before = self.observer.calls
        native = NativeCalls() if signature.is_plain_torch is None else None
        launches_before = self.triton_launches
        try:
            with self.running.during(seen.description):
                result = self.run_inner_calls(operator.overload, getattr(torch._C.DispatchKey, _PORTABLE), args, kwargs)
        finally:
            if native:
                native.stop()

        if native:
            has_launched = self.triton_launches > launches_before
            has_inner_calls = self.observer.calls > calls_before
            signature.is_plain_torch = has_inner_calls and not native.was_made and not has_launched
            if not signature.is_plain_torch and not has_launched:
                self.observer.conclude(track, Entry("not-compared", track.name, track.description, NO_REFERENCE), site)
            else:
                track.count.work -= track.work  # Its inner calls are the work.
                track.work = 0
        if signature.is_plain_torch:
            track.count.calls -= 1  # Its inner calls are counted in its place.
            signature.keeper.is_possible = False
        return result


def _is_portable(operator: Operator, device_type: str) -> bool:
    """Tell whether a custom operator runs a Python function that it has for all devices."""
    overload = operator.overload
    if not operator.foreign or operator.family in REFERENCES or has_kernel(overload, device_type.upper()):
        return False
    registrations = torch._C._dispatch_dump(overload.name()).splitlines()
    return any(line.startswith(_PORTABLE) and not _NATIVE_SOURCE.search(line) for line in registrations)
