"""The errors that some operators' usual formulas make, and that nudging their inputs does not show."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import torch

from ..deviation import Deviation
from ..lazy import Tensor
from .call import Call, widen
from .precision import Precision
from .references.factorization import REPORT_FAILURES

_CORRELATED_TERMS = 30
_NORMS = re.compile(r".*(layer|group|batch|rms)_norm")


def bound_for(deviation: Deviation, call: Call, precision: Precision, dtype: Any) -> Callable[[], Tensor] | None:
    """Return the function that bounds the error of a call's formula, if there is one."""
    family = call.operator.family
    if family.endswith("batch_norm_backward"):
        return lambda: _batch_norm_cancellation(deviation, widen(call), precision)
    if family in ("_euclidean_dist", "_cdist_forward") and call.get("p") in (None, 2):
        return lambda: _distance_cancellation(deviation, widen(call), precision)
    if family == "linalg_vector_norm" and call["ord"] == 2:
        return lambda: _squares_out_of_range(deviation, call, dtype)
    if _NORMS.fullmatch(family):
        return lambda: _variance_out_of_range(call, dtype)
    if family == "_log_softmax_backward_data":
        return lambda: _log_softmax_cancellation(widen(call), dtype)
    if family in REPORT_FAILURES:
        return lambda: _nearly_singular(deviation, call, precision)
    if family in ("gelu", "gelu_backward"):
        return lambda: _gelu_cancellation(widen(call), dtype)
    return None


def _batch_norm_cancellation(deviation: Deviation, call: Call, precision: Precision) -> Tensor:
    """Bound the rounding error in a gradient of batch normalization by the size of its terms, which nearly cancel."""
    others = [dim for dim in range(call["input"].dim()) if dim != 1]
    variance, mean = torch.var_mean(call["input"], others, correction=0, keepdim=True)
    inverse_deviation = (variance + call.get("eps", "epsilon")).rsqrt()
    term = call.get("grad_out", "grad_output").square().mean(others, keepdim=True).sqrt()

    if deviation.want.dim() == 1:
        # The weight's and the bias's are sums over a channel, whose partial sums a GPU rounds to the input's dtype.
        assert call.original
        limits = torch.finfo(call.original["input"].dtype)
        count = call["input"].numel() / call["input"].shape[1]
        term_error = limits.eps * (term + limits.tiny * inverse_deviation)
        return term_error.flatten() * min(count, _CORRELATED_TERMS * math.sqrt(count))

    term = term * inverse_deviation
    if call["weight"] is not None:
        term = term * call["weight"].abs().view(mean.shape)
    return precision.nudge * precision.nudge_factor * term * (1 + mean.abs() * inverse_deviation)


def _distance_cancellation(deviation: Deviation, call: Call, precision: Precision) -> Tensor:
    """Bound the error of distances that torch computes as the root of |x|² - 2xy + |y|², where close points cancel."""
    left = call["x1"].square().sum(-1).unsqueeze(-1)
    right = call["x2"].square().sum(-1).unsqueeze(-2)
    error_of_square = 2 * precision.nudge * (left + right)
    error = (deviation.want.square() + error_of_square).sqrt() - deviation.want
    return error.nan_to_num(nan=0.0, posinf=0.0)


def _squares_out_of_range(deviation: Deviation, call: Call, dtype: Any) -> Tensor:
    """Allow for a norm whose squares underflow or overflow, although the norm itself would fit."""
    limits = torch.finfo(torch.promote_types(dtype, torch.float32))
    terms = call["self"].numel() / deviation.want.numel()
    underflow = torch.full_like(deviation.want, math.sqrt(terms * limits.tiny))
    overflows = (deviation.want.square() >= limits.max) & deviation.got.isposinf()
    return underflow.masked_fill(overflows, math.inf)


def _variance_out_of_range(call: Call, dtype: Any) -> Tensor:
    """Allow any result from a normalization whose input has squares that not even float32 can hold."""
    largest = torch.finfo(torch.promote_types(dtype, torch.float32)).max
    return torch.where(call["input"].double().square().max() >= largest, math.inf, 0.0)


def _log_softmax_cancellation(call: Call, dtype: Any) -> Tensor:
    """Bound the error of g - exp(y)·Σg, which cancels where one class has nearly all the weight."""
    roundoff = 4 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    total = call["grad_output"].abs().sum(call["dim"], keepdim=True)
    return (roundoff * call["output"].exp() * total).nan_to_num(nan=0.0, posinf=0.0)


def _nearly_singular(deviation: Deviation, call: Call, precision: Precision) -> Tensor:
    """Allow any result for a matrix that rounding may make singular, so that its factorisation fails or does not."""
    matrix = widen(call).get("self", "A")
    if call.operator.family == "linalg_cholesky_ex":  # It reads one triangle.
        lower = (matrix.mH if call["upper"] else matrix).tril()
        matrix = lower + lower.tril(-1).mH
    may_fail = ~(torch.linalg.cond(matrix) * precision.nudge < 1)
    by_matrix = may_fail.view(*may_fail.shape, *[1] * (deviation.want.dim() - may_fail.dim()))
    return torch.where(by_matrix, math.inf, 0.0)


def _gelu_cancellation(call: Call, dtype: Any) -> Tensor:
    """Bound the error of 1 + erf(x), which cancels far below zero. It shows if a whole tensor lies there."""
    roundoff = 4 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    error = roundoff * call["self"].clamp_max(0).abs()
    if "grad_output" in call.arguments:
        error = error * call["grad_output"].abs()
    return error.nan_to_num(nan=0.0, posinf=0.0)
