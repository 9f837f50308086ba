"""Checks that are a table of calls, each with a reference that needs no library of the kind under test."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .accuracy import compare
from .comparison import compare_calls
from .comparison.running import RunningOperator, encode
from .context import CheckContext
from .lazy import Tensor, torch
from .outcomes import Caveat, Metrics, NotClaimed, Wrong, skip_if_declined


class Verifiable(Protocol):
    def describe(self) -> str:
        """Name the operator, and the dtypes and shapes of its inputs."""

    def verify(self, context: CheckContext, tolerance: float) -> float:
        """Run on the device and give the error, or raise Wrong."""


@dataclass(frozen=True)
class Case:
    """One call on the device."""

    operator: str
    function: Callable[..., Any]
    #: On the CPU, in the dtypes under test.
    inputs: Sequence[Tensor]
    #: Gives the right result from the widened inputs. Without one, `function` does.
    reference: Callable[..., Tensor] | None = None
    #: Makes what is compared from the device's widened results: a matrix from its factors, whose signs are free.
    rebuild: Callable[..., Tensor] | None = None

    def describe(self) -> str:
        return describe_call(self.operator, [(tensor.dtype, tensor.shape) for tensor in self.inputs])

    def verify(self, context: CheckContext, tolerance: float) -> float:
        results = self.function(*[context.put(tensor) for tensor in self.inputs])
        if torch.is_tensor(results):
            results = [results]
        fetched = [_fetch(context, result) for result in results]
        got = self.rebuild(*fetched) if self.rebuild else fetched[0]
        reference = self.reference or self.function
        want = reference(*[widen(tensor) for tensor in self.inputs])
        return compare(self.describe(), _as_real(got), _as_real(want.detach()), tolerance)


def run_cases(context: CheckContext, cases: Iterable[Verifiable], tolerance: float) -> Metrics:
    """Verify every case, and report all the wrong ones together. Cases that the build declines are listed."""
    errors: list[float] = []
    faults: list[str] = []
    wrong_cases: list[Verifiable] = []
    declined: list[str] = []
    for case in cases:
        try:
            with _running(context, case), skip_if_declined():
                errors.append(case.verify(context, tolerance))
        except Wrong as wrong:
            faults.append(str(wrong))
            wrong_cases.append(case)
        except NotClaimed as refusal:
            declined.append(f"{case.describe()}: {refusal}")
        except RuntimeError as error:
            failure = f"{case.describe()} failed: {error}"
            if faults:
                raise Wrong("\n".join([*faults, failure])) from error
            raise type(error)(failure) from error

    if faults:
        if context.folder is not None:
            faults += _find_operator(context, wrong_cases[0], tolerance)
        raise Wrong("\n".join(faults))
    if not errors:
        raise NotClaimed(f"not claimed: {declined[0]}")
    metrics: Metrics = {"error": max(errors), "limit": tolerance, "cases": len(errors)}
    if declined:
        metrics["message"] = f"not claimed: {'; '.join(declined)}"
    return metrics


@contextlib.contextmanager
def _running(context: CheckContext, case: Verifiable) -> Iterator[None]:
    """Name the case where the supervisor looks after a crash or a hang."""
    with contextlib.closing(RunningOperator(context.operator_file)) as running:
        running.start(encode(case.describe()))
        try:
            yield
        finally:
            running.finish()


def _find_operator(context: CheckContext, case: Verifiable, tolerance: float) -> list[str]:
    """Repeat a wrong case under the operator comparison, which names the wrong operator and leaves a repro script.

    The case is wrong whatever that finds, so its other endings are ignored.
    """

    def work() -> None:
        with contextlib.suppress(Wrong):
            case.verify(context, tolerance)

    try:
        with contextlib.suppress(Caveat, RuntimeError):
            compare_calls(context, work)
    except Wrong as wrong:
        return [str(wrong)]
    return []


def describe_call(operator: str, arguments: Iterable[tuple[Any, Sequence[int]]]) -> str:
    """Write a call as `mm(float32[8, 4], float32[4, 2])`, from the dtype and shape of each argument."""
    described = [f"{str(dtype).removeprefix('torch.')}{list(shape)}" for dtype, shape in arguments]
    return f"{operator}({', '.join(described)})"


def widen(tensor: Tensor) -> Tensor:
    """Convert real and complex numbers to double precision. Integers stay, since they may be indices."""
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.double() if tensor.is_floating_point() else tensor


def _fetch(context: CheckContext, result: Tensor) -> Tensor:
    if result.is_complex():
        return torch.complex(context.fetch(result.real), context.fetch(result.imag))
    return context.fetch(result)


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor.double()
