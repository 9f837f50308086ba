"""Running one call on the device, comparing it, and recording what came of it."""

from __future__ import annotations

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .call import Call, NotComparable, Outputs, Place, describe_place, on_cpu, widen
from .canonical import canonical_form, describe_form
from .intermittence import Rate, measure_rate
from .isolation import plain_torch
from .judge import Judgement, combine, judge
from .ledger import Entry
from .parts import Budget, Part, Plan, cost_of, plan_parts
from .recipes import built, recipes_for
from .references import expected_outputs, require_reference
from .repro import WrongOutput, write_overwriting_repro, write_repro
from .rerun import Position, can_rerun, draws_random_numbers, with_own_buffers
from .running import TAKES_INDICES, RunningOperator, encode

# torch raises RuntimeError for bad arguments and for a failing GPU library alike, so only the text tells them apart.
_LIBRARY_ERROR = re.compile(
    r"(HIP|CUDA|hipFFT|cuFFT|hipsolver|cusolver|cuDNN|MIOpen|hipblaslt) error|miopenStatus|rocblas_status|hipError"
    r"|(HIP|CU)(BLAS|SPARSE|SOLVER|DNN)_STATUS|[Ff]ailed to compile|unable to find an engine",
)
_NOT_THE_BUILDS_FAULT = re.compile(r"out of memory|ALLOC_FAILED|AllocFailed|device-side assert|captur")
# Their inputs must fit each other, such as an output and its saved statistics, so noise cannot stand in for them.
_NEED_EXACT_INPUTS = re.compile(r".*(attention|rnn|batch_norm|ctc_loss|pool).*_backward|.*(linalg|cholesky|::).*")
# The call is noted on the error. Keeping the error here would keep its frames' tensors, even after a lack of memory.
_RAISED_BY = "raised_by_operator"
_REPROS_PER_OPERATOR = 3
_MOST_REPRO_BYTES = 1 << 32
_MOST_BYTES_TRIED_FOR_OVERWRITING = 1 << 28


@dataclass(frozen=True)
class _Finding:
    judgement: Judgement
    #: The part that is wrong, and its copy on the CPU from before the call.
    part: Part | None = None
    before: Call | None = None
    wrong: WrongOutput | None = None


@dataclass(frozen=True)
class Outcome:
    """What came of comparing a call."""

    #: None if the call worked on nothing.
    entry: Entry | None
    #: Whether another call like it would show no more.
    conclusive: bool = True


class Comparer:
    """Compares the calls that it is given. Errors of the device go to `record`."""

    def __init__(
        self,
        record: Callable[[Entry], None],
        running: RunningOperator,
        folder: Path | None,
        budget: Budget,
        earlier_calls: Callable[[Call], int] | None = None,
    ) -> None:
        """With `earlier_calls`, which counts an operator's calls so far, a wrong call is repeated to find its rate."""
        self.record = record
        self._running = running
        self._folder = folder
        self._budget = budget
        self._earlier_calls = earlier_calls
        self._repros: Counter[str] = Counter()

    def run_and_compare(
        self, call: Call, run: Callable[[], Any], device: Any, budget: Budget | None = None
    ) -> tuple[Any, Outcome]:
        """Run a call and compare it."""
        description = call.describe()
        prepared = None
        reason = None
        synchronize(device)  # An earlier call's late error is not this one's.
        try:
            with self.own_work(description):
                require_reference(call)
                if call.operator.written:
                    plan = plan_parts(call, _outputs_beforehand(call), budget or self._budget)
                    prepared = plan, [on_cpu(part.call) for part in plan.parts]
        except NotComparable as error:
            reason = str(error)

        result = self._run(call, run, description, device)
        if reason is not None:
            return result, Outcome(Entry("not-compared", call.operator.name, description, reason))
        return result, self.compare(call, result, device, budget, prepared=prepared)

    def compare(
        self,
        call: Call,
        result: Any,
        device: Any,
        budget: Budget | None = None,
        *,
        suspect: Position | None = None,
        prepared: tuple[Plan, list[Call]] | None = None,
    ) -> Outcome:
        """Compare a call that has run. One that changes its inputs needs its plan and copies from before."""
        name = call.operator.name
        description = call.describe()
        try:
            with self.own_work(description):
                require_reference(call)
                outputs = call.outputs(result)
                if _is_empty(call, outputs):
                    return Outcome(None)
                plan, copies = prepared or (plan_parts(call, outputs, budget or self._budget, suspect), None)
                finding = _examine(plan, copies, outputs, device)
        except NotComparable as error:
            return Outcome(Entry("not-compared", name, description, str(error)))

        judgement = finding.judgement
        if finding.wrong is None:
            entry = Entry("compared", name, description, "", judgement.error, judgement.limit, not plan.complete)
            return Outcome(entry, judgement.informative)
        detail = _describe(call, finding.wrong)
        if not self._may_write_repro(call):
            return Outcome(Entry("wrong", name, description, detail))
        overwriting = self._overwriting(call, device)
        if overwriting:
            return Outcome(overwriting)
        rate = self._rate(call, finding, device)
        if rate.is_intermittent:
            detail += f"; {rate.describe()}"
        return Outcome(Entry("wrong", name, description, detail, repro=self._repro(call, finding, rate, device)))

    def note_late_error(self, call: Call, error: Exception, device: Any) -> None:
        """Note an error of a call that was not waited for. If the GPU is lost, any earlier kernel may be the cause."""
        with contextlib.suppress(RuntimeError):
            if _LIBRARY_ERROR.search(str(error)):
                synchronize(device)
            self.note_error(call, error)

    def note_error(self, call: Call, error: Exception) -> None:
        """Remember which call raised, and record the error if it is the device's fault and not the arguments'."""
        description = call.describe()
        vars(error).setdefault(_RAISED_BY, description)
        text = str(error)
        if not _LIBRARY_ERROR.search(text) or _NOT_THE_BUILDS_FAULT.search(text) or self._reference_raises(call):
            return
        repro = None
        with contextlib.suppress(NotComparable), self.own_work(description):
            if self._folder and self._may_write_repro(call):
                repro = write_repro(self._folder, recipes_for(call, call, seeded=True), None)
        detail = f"raised {type(error).__name__}: {text.strip().splitlines()[0][:500]}"
        self.record(Entry("refused", call.operator.name, description, detail, repro=repro))

    @staticmethod
    def name_operator_in(error: BaseException) -> None:
        """Add to an error's message which call raised it, if one did."""
        description = vars(error).get(_RAISED_BY)
        if description and error.args and isinstance(error.args[0], str):
            first_line, newline, rest = error.args[0].partition("\n")
            error.args = (f"{first_line}, during {description}{newline}{rest}", *error.args[1:])

    def _run(self, call: Call, run: Callable[[], Any], description: str, device: Any) -> Any:
        self._running.start(encode(description))
        try:
            result = run()
            synchronize(device)
        except Exception as error:
            self.note_error(call, error)
            raise
        finally:
            self._running.finish()
        return result

    @contextlib.contextmanager
    def own_work(self, description: str) -> Iterator[None]:
        """Do the probe's own work on a call. Whatever goes wrong in it must not reach the program."""
        self._running.start_comparing(description)
        try:
            with plain_torch():
                yield
        except NotComparable:
            raise
        except Exception as error:
            raise NotComparable(f"the comparison raised {type(error).__name__}") from error
        finally:
            self._running.finish()

    def _reference_raises(self, call: Call) -> bool:
        """Tell whether the CPU rejects the call too or, if that cannot be tried, whether a bad index may be why."""
        with contextlib.suppress(NotComparable), self.own_work(call.operator.name):
            require_reference(call)
            if cost_of(call, {}) > self._budget.part:
                return False
            widened = widen(on_cpu(call))
            try:
                expected_outputs(widened)
            except (RuntimeError, ValueError, IndexError) as error:
                return not isinstance(error, NotImplementedError) and not _LIBRARY_ERROR.search(str(error))
            return False
        return bool(TAKES_INDICES.fullmatch(call.operator.name))

    def _may_write_repro(self, call: Call) -> bool:
        self._repros[call.operator.name] += 1
        return self._repros[call.operator.name] <= _REPROS_PER_OPERATOR

    def _overwriting(self, call: Call, device: Any) -> Entry | None:
        """Describe a call that looks wrong because its kernel changes an input, which is copied only afterwards.

        It is tried on new values, since overwriting its own a second time may change nothing.
        """
        if call.operator.written or not can_rerun(call) or _bytes_of(call) > _MOST_BYTES_TRIED_FOR_OVERWRITING:
            return None
        description = call.describe()
        with contextlib.suppress(NotComparable, RuntimeError, ValueError, IndexError):
            with self.own_work(description):
                recipes = recipes_for(call, call, seeded=False, fresh=True)
                stand_in = built(recipes)
                before = on_cpu(stand_in)
            with self._running.during(description):
                stand_in.run()
                synchronize(device)
            with self.own_work(description):
                place = _changed_argument(before, on_cpu(stand_in))
                if place is not None:
                    repro = write_overwriting_repro(self._folder, recipes, place) if self._folder else None
                    detail = f"it overwrites its input {place[0]}"
                    return Entry("wrong", call.operator.name, description, detail, repro=repro)
        return None

    def _rate(self, call: Call, finding: _Finding, device: Any) -> Rate:
        """Repeat a wrong call on the same inputs, as far as that can be done."""
        part = finding.part
        before = finding.before
        assert part
        assert before
        assert finding.wrong
        if self._earlier_calls is None:
            return Rate()

        def run() -> Outputs:
            with self.own_work(call.operator.name):
                again = with_own_buffers(call) if can_rerun(call) else built(recipes_for(call, before, seeded=False))
            with self._running.during(call.describe()):
                return again.outputs(again.run())

        def is_wrong(outputs: Outputs) -> bool:
            with self.own_work(call.operator.name):
                return judge(before, part.select(outputs), device).mismatch is not None

        can_rebuild = bool(call.operator.written) and part.call is call and not draws_random_numbers(call)
        with contextlib.suppress(NotComparable, RuntimeError):
            if can_rebuild or can_rerun(call):
                return measure_rate(run, is_wrong, finding.wrong.place)
        return Rate()

    def _repro(self, call: Call, finding: _Finding, rate: Rate, device: Any) -> str | None:
        """Write a script for a wrong call: with seeded inputs if they show the fault too, else with its own."""
        if self._folder is None:
            return None
        times = rate.repeats(self._earlier_calls(call)) if self._earlier_calls else 1
        write = functools.partial(write_repro, self._folder, times=times, is_intermittent=rate.is_intermittent)
        assert finding.part
        assert finding.before
        assert finding.wrong
        is_whole = finding.part.call is call
        fits = _bytes_of(call) <= _MOST_REPRO_BYTES
        can_keep_shapes = is_whole or (fits and canonical_form(call) is None)

        # Running a dropout again would change the program's random numbers.
        if (
            can_keep_shapes
            and not draws_random_numbers(call)
            and not _NEED_EXACT_INPUTS.fullmatch(call.operator.family)
        ):
            with contextlib.suppress(NotComparable, RuntimeError, OSError):
                return write(*self._seeded_fault(call, finding.before if is_whole else call, device))
        with contextlib.suppress(NotComparable), self.own_work(call.operator.name):
            if is_whole:
                return write(recipes_for(call, finding.before, seeded=False), finding.wrong)
            if can_keep_shapes and not call.operator.written:
                return write(recipes_for(call, call, seeded=False), finding.wrong)
            if finding.part.call.arguments.keys() == call.arguments.keys():
                mismatch = finding.wrong.mismatch
                recipes = recipes_for(finding.part.call, finding.before, seeded=False)
                return write(recipes, WrongOutput(mismatch, mismatch.place, []))
        return None

    def _seeded_fault(self, call: Call, values: Call, device: Any) -> tuple[Call, WrongOutput]:
        """Return the recipes of seeded inputs, and the fault that they show."""
        with self.own_work(call.operator.name):
            recipes = recipes_for(call, values, seeded=True)
            stand_in = built(recipes)
            plan = None
            copies = None
            if call.operator.written:
                plan = plan_parts(stand_in, _outputs_beforehand(stand_in), self._budget)
                copies = [on_cpu(part.call) for part in plan.parts]
        result = stand_in.run()
        synchronize(device)
        with self.own_work(call.operator.name):
            outputs = stand_in.outputs(result)
            finding = _examine(plan or plan_parts(stand_in, outputs, self._budget), copies, outputs, device)
            if finding.wrong is None:
                raise NotComparable("the fault depends on the values")
            return recipes, finding.wrong


def _examine(plan: Plan, copies: list[Call] | None, outputs: Outputs, device: Any) -> _Finding:
    """Judge each part in turn, up to the first that is wrong."""
    judgements = []
    for index, part in enumerate(plan.parts):
        before = copies[index] if copies else on_cpu(part.call)
        judgement = judge(before, part.select(outputs), device)
        if judgement.mismatch:
            place = part.place_in_whole(judgement.mismatch.place)
            narrowings = part.narrowings(place, outputs[place]) if place in outputs else None
            return _Finding(judgement, part, before, WrongOutput(judgement.mismatch, place, narrowings or []))
        judgements.append(judgement)
    return _Finding(combine(judgements))


def _bytes_of(call: Call) -> int:
    return sum(tensor.numel() * tensor.dtype.itemsize for tensor in call.tensors())


def _changed_argument(before: Call, after: Call) -> Place | None:
    """Find a tensor in which two copies of a call differ."""
    for name, value in before.arguments.items():
        is_list = isinstance(value, list)
        pairs = zip(value, after[name], strict=True) if is_list else [(value, after[name])]
        for index, (old, new) in enumerate(pairs):
            if torch.is_tensor(old) and not torch.equal(old, new):
                return (name, index) if is_list else (name,)
    return None


def _is_empty(call: Call, outputs: Outputs) -> bool:
    """Tell whether a call worked on nothing and made nothing."""
    has_empty_input = any(tensor.numel() == 0 for tensor in call.inputs()) or not call.inputs()
    return has_empty_input and all(tensor.numel() == 0 for tensor in outputs.values())


def _outputs_beforehand(call: Call) -> Outputs:
    """Return the outputs that are known before a call runs: the arguments that it will change."""
    return call.outputs(None)


def _describe(call: Call, wrong: WrongOutput) -> str:
    where = describe_form(call, wrong.place[1]) if canonical_form(call) else describe_place(wrong.place)
    if wrong.narrowings:
        ranges = [f"{start}:{start + length} of dimension {dim}" for dim, start, length in wrong.narrowings]
        where = f"the part {' and '.join(ranges)} of {where}"
    return f"{where} {wrong.mismatch.detail}"


def synchronize(device: Any) -> None:
    """Wait for the current stream. Another may be waiting for a peer that waits for this process."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
