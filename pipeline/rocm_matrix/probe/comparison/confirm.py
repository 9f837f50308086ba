"""Telling a fault from the error that any sound kernel could make on the same inputs."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..deviation import Deviation, is_inexact
from ..lazy import Tensor
from .call import Call, copy_to_cpu, widen
from .formula_errors import bound_for
from .precision import Precision, is_mi200

#: Computes one output of a call on the CPU, in the form that `Deviation.want` has.
Evaluate = Callable[[Call], Tensor]

_NUDGE_PAIRS = 2
_CPU_ERROR_FACTOR = 4
_JUMPS_IN_16_BITS = 0.1
_JUMPS_IN_32_BITS = 1e-3
# These decide exactly, so an input that is close to the threshold is no excuse.
_EXACT_DECISIONS = re.compile(r"eq|ne|lt|le|gt|ge|equal|isin|sort|floor|ceil|trunc|sign|_to_copy|copy")
# These convert an integer operand to the dtype of a floating-point one.
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# In bfloat16, torch 2.13's first leaves most weights as they were, and its second rounds a sum after every row.
_WRONG_ON_THE_CPU = ("_fused_sgd", "native_layer_norm_backward")
# These add many terms to one element, and may round to the output's dtype after each.
_ACCUMULATING = re.compile(
    r"_?(unsafe_)?(masked_)?index_(add|put|put_impl|put_accumulate|reduce)|scatter(_add|_reduce)?|put|col2im|cumsum"
    r"|_?(embedding|upsample|grid_sampler|adaptive_|max_pool|avg_pool|re\w+_pad|unfold|roi_align).*_backward"
    r"|_embedding_bag(_forward_only)?|addbmm"
)


def allowances(
    deviation: Deviation, call: Call, evaluate: Evaluate, precision: Precision, dtype: Any, device: Any
) -> Iterator[Tensor]:
    """Yield further allowed errors for an output that failed the plain tolerance, the cheapest first.

    `call` is on the CPU, in its original dtypes.
    """
    sources: list[Callable[[], Tensor]] = [lambda: _distance(deviation, evaluate(_with_rounded_scalars(call)))]
    if precision.nudge and not _EXACT_DECISIONS.fullmatch(call.operator.family):
        sources.append(lambda: _sensitivity(deviation, call, evaluate, precision))
    if is_inexact(dtype) and _ACCUMULATING.fullmatch(call.operator.family):
        sources.append(lambda: _accumulation_error(deviation, call, evaluate, dtype))
    if of_formula := bound_for(deviation, call, precision, dtype):
        sources.append(of_formula)
    if is_mi200(device):
        sources.append(lambda: _distance(deviation, evaluate(widen(call.map_tensors(_flush_subnormals)))))
    # On the CPU, the kernel under test would be its own witness.
    if device.type != "cpu" and call.operator.family not in _WRONG_ON_THE_CPU:
        sources.append(lambda: _cpu_error(deviation, call, evaluate))

    for source in sources:
        # The CPU may lack the dtype, and changed inputs may be invalid. Then there is no excuse of this kind.
        with contextlib.suppress(Exception):
            yield source().expand(deviation.want.shape)


def share_of_jumps(call: Call) -> float:
    """Return the share of elements that may be arbitrary, because a position was rounded into the next pixel or bin."""
    if not call.operator.family.startswith(("grid_sampler", "cudnn_grid_sampler", "histc")):
        return 0.0
    if call.inputs()[0].dtype.itemsize == 2:
        return _JUMPS_IN_16_BITS
    return _JUMPS_IN_32_BITS


def _distance(deviation: Deviation, other: Tensor) -> Tensor:
    """Measure how far another result is from the reference, where both are finite."""
    return (other.double() - deviation.want).abs().nan_to_num(nan=0.0, posinf=0.0)


def _with_rounded_scalars(call: Call) -> Call:
    """Round every number to the first tensor's dtype, as a kernel may do before it computes `x == 0.1`."""
    inexact = [tensor for tensor in call.inputs() if tensor.is_floating_point()]
    dtype = max(inexact, key=lambda tensor: tensor.dim() > 0).dtype

    def rounded(tensor: Tensor) -> Tensor:
        if tensor.is_floating_point():
            is_converted = tensor.dim() == 0
        else:
            is_converted = call.operator.family in _COMPARISONS and not tensor.is_complex()
        return copy_to_cpu(tensor, dtype) if is_converted else tensor

    numbers = {}
    for name, value in call.arguments.items():
        is_operand = type(value) is int and name == "other"
        if isinstance(value, float) or is_operand:
            numbers[name] = float(torch.tensor(value, dtype=dtype))
    return widen(call.map_tensors(rounded).having(**numbers))


def _sensitivity(deviation: Deviation, call: Call, evaluate: Evaluate, precision: Precision) -> Tensor:
    """Measure how far the reference moves when the inputs change by about their rounding error.

    It is large where terms cancel, where a matrix is ill-conditioned, and next to a jump of the function.
    """
    spread = torch.zeros(deviation.want.shape, dtype=torch.float64)
    for seed in range(_NUDGE_PAIRS):
        for size in (precision.nudge, -precision.nudge):
            spread = torch.maximum(spread, _distance(deviation, evaluate(_nudged(call, size, seed))))
    # A few trials leave some elements nearly unmoved by chance.
    return precision.nudge_factor * spread.clamp_min(spread.median())


def _nudged(call: Call, size: float, seed: int) -> Call:
    generator = torch.Generator().manual_seed(seed)

    def nudge(tensor: Tensor) -> Tensor:
        if tensor.dtype not in (torch.float64, torch.complex128) or tensor.layout != torch.strided:
            return tensor
        noise = torch.rand(tensor.shape, dtype=torch.float64, generator=generator).sub_(0.5)
        return tensor * noise.add_(noise.sign(), alpha=0.5).mul_(size).add_(1)

    return widen(call).map_tensors(nudge)


def _accumulation_error(deviation: Deviation, call: Call, evaluate: Evaluate, dtype: Any) -> Tensor:
    """Bound the error of a sum that is rounded after each term, from the number and the sizes of its terms."""
    names = [name for name in call.arguments if name != "grid"]

    def with_terms(change: Callable[[Tensor], Tensor]) -> Tensor:
        terms = widen(call).map_tensors(lambda tensor: change(tensor) if tensor.is_floating_point() else tensor, names)
        return evaluate(terms).abs()

    count = with_terms(torch.ones_like)
    total_size = with_terms(torch.abs)
    roundoff = torch.finfo(dtype).eps / 2
    return (roundoff * (count * deviation.want.abs() / 2 + 4 * total_size)).nan_to_num(nan=0.0, posinf=0.0)


def _flush_subnormals(tensor: Tensor) -> Tensor:
    if tensor.dtype != torch.float16:
        return tensor
    return tensor.masked_fill(tensor.abs() < torch.finfo(torch.float16).tiny, 0.0)


def _cpu_error(deviation: Deviation, call: Call, evaluate: Evaluate) -> Tensor:
    """Allow a multiple of the error that the CPU makes in the same dtypes, and any value where it overflows too."""
    result = evaluate(call.map_tensors(copy_to_cpu))
    error = _distance(deviation, result)
    also_overflows = ~result.isfinite() & deviation.want.isfinite()
    return (_CPU_ERROR_FACTOR * error).masked_fill(also_overflows, math.inf)
