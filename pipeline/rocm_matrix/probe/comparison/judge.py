"""Judging the outputs of one call, or of one part of it."""

from __future__ import annotations

import functools
import math
import re
from dataclasses import dataclass
from typing import Any

import torch

from ..deviation import Deviation, is_inexact, measure, typical_size
from ..lazy import Tensor
from .call import Call, NotComparable, Outputs, Place, as_numbers, copy_to_cpu, outputs_of, widen
from .canonical import canonical_arguments, canonical_form
from .confirm import allowances, share_of_jumps
from .precision import Precision, precision_of, underflow_of
from .references import attention, expected_outputs

# An optimizer's step is far smaller than the weights, so these are also judged by how much they changed `self`.
_SMALL_UPDATES = re.compile(r"_fused_(adamw?|sgd|adagrad)|(_foreach_)?(add|addcdiv|addcmul|sub|lerp)")
_PLAIN_REDUCTIONS = ("sum", "nansum", "mean", "amax", "amin", "linalg_vector_norm")
_UPDATE_ROUNDINGS = 4
_INFORMATIVE_FACTOR = 10
_ANY_FINITE_VALUE = 1e300
_UPDATE_TOLERANCE_FACTOR = 2


@dataclass(frozen=True)
class Mismatch:
    """A confirmed wrong output."""

    place: Place
    detail: str
    #: None if the shape is wrong.
    deviation: Deviation | None
    expected_shape: tuple[int, ...]


@dataclass(frozen=True)
class Judgement:
    #: Of the output that came closest to its limit.
    error: float
    limit: float
    #: Whether the reference held a finite value well above zero. If not, agreement shows little.
    informative: bool
    mismatch: Mismatch | None = None


def judge(call: Call, outputs: Outputs, device: Any) -> Judgement:
    """Compare what the device made of a call with the reference. `call` is a CPU copy from before it ran."""
    reference_precision, expected = _reference(call)
    dtypes = {place: tensor.dtype for place, tensor in outputs.items()}
    if canonical_form(call):
        outputs = _canonical(widen(call), outputs)
        dtypes = {place: _canonical_dtype(call, tensor) for place, tensor in outputs.items()}
    precisions = {dtype: precision_of(call, dtype, device) for dtype in set(dtypes.values())}
    if reference_precision == torch.float32 and torch.float64 in precisions:
        raise NotComparable("no CPU reference")

    judgements = []
    for place, want in expected.items():
        got = outputs.get(place)
        if got is None or _is_placeholder(place, got, want):
            continue
        output = _Output(call, place, dtypes[place], precisions[dtypes[place]], device)
        judgement = output.judge(as_numbers(got), as_numbers(want))
        if judgement.mismatch:
            return judgement
        judgements.append(judgement)
    mismatch = _nan_in_log_sum_exp(call, outputs)
    if mismatch:
        return Judgement(math.inf, 0.0, True, mismatch)
    if not judgements and any(want.numel() == 0 for want in expected.values()):
        return Judgement(0.0, 0.0, informative=False)
    if not judgements:
        raise NotComparable("no specified output")
    return combine(judgements)


def combine(judgements: list[Judgement]) -> Judgement:
    """Sum up judgements that found nothing wrong."""
    closest = max(judgements, key=lambda judgement: judgement.error / (judgement.limit or 1))
    return Judgement(closest.error, closest.limit, any(judgement.informative for judgement in judgements))


def _nan_in_log_sum_exp(call: Call, outputs: Outputs) -> Mismatch | None:
    """Look for NaN in what an unmasked attention call saves for its backward pass. The values are the backend's own."""
    place = ("result", 1)
    if call.operator.family not in attention.FORWARD or place not in outputs or outputs[place].dim() < 3:
        return None
    if call.get("compute_log_sumexp") is False or call.get("attn_mask", "attn_bias") is not None:
        return None
    got = as_numbers(outputs[place])
    want = torch.zeros_like(got)
    want[:, :, call["query"].shape[-2] :] = math.nan  # Padding.
    count = int((got.isnan() & ~want.isnan()).sum())
    if not count or _holds_nan_or_overflow(call):
        return None
    deviation = Deviation(got, want, torch.full_like(got, _ANY_FINITE_VALUE), math.inf)
    return Mismatch(place, f"holds {count} NaN in the log-sum-exp", deviation, tuple(got.shape))


def _reference(call: Call) -> tuple[Any, Outputs]:
    """Compute the expected outputs in float64, or in float32 for the few kernels that the CPU has only in that."""
    for precision in (torch.float64, torch.float32):
        try:
            return precision, _expected(widen(call, precision))
        except (RuntimeError, TypeError, ValueError, IndexError):
            continue
    raise NotComparable("no CPU reference")


def _expected(call: Call) -> Outputs:
    outputs = expected_outputs(call)
    if canonical_form(call):
        return _canonical(call, outputs)
    return outputs


def _canonical(call: Call, outputs: Outputs) -> Outputs:
    form = canonical_form(call)
    assert form
    results = []
    for place, tensor in outputs.items():
        if place[0] == "result":
            dtype = torch.promote_types(tensor.dtype, torch.float64) if is_inexact(tensor.dtype) else tensor.dtype
            results.append(copy_to_cpu(tensor, dtype))
    return outputs_of(form(canonical_arguments(call), results))


def _canonical_dtype(call: Call, tensor: Tensor) -> Any:
    return call.inputs()[0].dtype if is_inexact(tensor.dtype) else tensor.dtype


def _is_placeholder(place: Place, got: Tensor, want: Tensor) -> bool:
    """Tell whether an output holds nothing. Backends differ in which of the unrequested ones they leave empty."""
    if place == ("result", 0):
        return bool(got.numel() == 0 and want.numel() == 0)
    return bool(got.numel() == 0 or want.numel() == 0)


@dataclass(frozen=True)
class _Output:
    """One output of a call, and what its tolerance depends on."""

    call: Call
    place: Place
    dtype: Any
    precision: Precision
    device: Any

    def judge(self, got: Tensor, want: Tensor) -> Judgement:
        tolerance = self.precision.tolerance if is_inexact(self.dtype) else 0.0
        shape = tuple(want.shape)
        if got.shape != want.shape:
            detail = f"has the shape {list(got.shape)}, not {list(shape)}"
            return Judgement(math.inf, tolerance, True, Mismatch(self.place, detail, None, shape))

        operator = self.call.operator
        rounds_once = operator.pointwise or operator.family in ("_softmax", "_safe_softmax")
        underflow = underflow_of(self.dtype, self.device, rounds_once=rounds_once)
        are_independent = operator.pointwise or operator.family in _PLAIN_REDUCTIONS
        deviation = measure(got, want, self.dtype, tolerance, underflow, are_independent=are_independent)
        deviation = self._tightened_for_update(deviation)
        excess = deviation.excess()
        if excess.max() > 1:
            deviation = self._confirmed(deviation)
            excess = deviation.excess()

        worst = float(excess.max())
        if worst > 1:
            return Judgement(
                worst, tolerance, True, Mismatch(self.place, describe_deviation(deviation), deviation, shape)
            )
        largest = want.double().nan_to_num(nan=0.0, posinf=0.0, neginf=0.0).abs().max()
        informative = bool(largest > _INFORMATIVE_FACTOR * underflow)
        return Judgement(worst * tolerance, tolerance, informative)

    def _confirmed(self, deviation: Deviation) -> Deviation:
        """Widen the allowed error by each excuse in turn, until none is left or the output is within it."""
        if _holds_nan_or_overflow(self.call) or (self.dtype.is_complex and _nears_overflow(self.call, deviation)):
            # Kernels differ in how far they spread such a value: a Winograd convolution spoils its whole tile.
            either_infinite = ~(deviation.got.isfinite() & deviation.want.isfinite())
            deviation = deviation.allowing(torch.where(either_infinite, math.inf, 0.0))
        evaluate = functools.partial(_evaluate, self.place)
        excuses = allowances(deviation, self.call, evaluate, self.precision, self.dtype, self.device)
        for extra in excuses:
            deviation = deviation.allowing(extra)
            if deviation.excess().max() <= 1:
                return deviation
        wrong = deviation.excess() > 1
        if wrong.double().mean() <= share_of_jumps(self.call):
            return deviation.allowing(torch.where(wrong, math.inf, 0.0))
        return deviation

    def _tightened_for_update(self, deviation: Deviation) -> Deviation:
        operator = self.call.operator
        if "self" not in operator.written or not _SMALL_UPDATES.fullmatch(operator.family):
            return deviation
        if self.place[0] not in ("self", "result") or not self.dtype.is_floating_point:
            return deviation
        before = self.call["self"]
        if self.place[0] == "self":
            before = before[self.place[1]]
        step = (deviation.want - as_numbers(before)).abs_().nan_to_num_(nan=0.0, posinf=0.0)
        for_step = _UPDATE_TOLERANCE_FACTOR * self.precision.tolerance * (step + typical_size(step))
        for_rounding = _UPDATE_ROUNDINGS * torch.finfo(self.dtype).eps * deviation.want.abs()
        allowed = torch.fmin(deviation.allowed, for_step + for_rounding + underflow_of(self.dtype, self.device))
        return Deviation(deviation.got, deviation.want, allowed, deviation.largest)


def _evaluate(place: Place, call: Call) -> Tensor:
    return as_numbers(_expected(call)[place])


def _holds_nan_or_overflow(call: Call) -> bool:
    """Tell whether an input holds NaN or plus infinity. Minus infinity is an ordinary mask."""
    for tensor in call.inputs():
        if is_inexact(tensor.dtype) and tensor.numel() and not as_numbers(tensor).max() < math.inf:
            return True
    return False


def _nears_overflow(call: Call, deviation: Deviation) -> bool:
    """Tell whether a complex result or a product on the way to it overflows, which can make either part NaN."""
    inputs = [as_numbers(tensor) for tensor in call.inputs() if is_inexact(tensor.dtype) and tensor.numel()]
    sizes = [deviation.want.abs().max(), *(2 * values.abs().max().square() for values in inputs)]
    return not all(size < deviation.largest for size in sizes)


def describe_deviation(deviation: Deviation) -> str:
    """Count the wrong elements, and show the worst."""
    excess = deviation.excess().flatten()
    worst = int(excess.argmax())
    got = deviation.got.flatten()[worst].item()
    want = deviation.want.flatten()[worst].item()
    allowed = deviation.allowed.flatten()[worst].item()
    position = [int(index) for index in torch.unravel_index(torch.tensor(worst), deviation.want.shape or (1,))]
    count = int((excess > 1).sum())
    return (
        f"has {count} of {excess.numel()} compared elements wrong, "
        f"such as {got:.6g} at {position}, expected {want:.6g} ± {allowed:.2g}"
    )
