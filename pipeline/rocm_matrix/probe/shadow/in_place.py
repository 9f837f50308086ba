"""Judging a NaN or an infinity from an in-place call. Of the values that it has replaced, only the ends are known."""

from __future__ import annotations

import re
from collections.abc import Iterator

import torch

from ..comparison.call import Call, tensors_in
from ..comparison.parts import PLAIN_PRODUCTS
from ..comparison.rerun import draws_random_numbers, memory_of
from ..lazy import Tensor

_HAS_POLES = re.compile(r"tan|.*gamma.*")


def has_stand_ins(call: Call) -> bool:
    """Tell whether each element that a call writes depends only on the one that it replaces, and on kept operands."""
    operator = call.operator
    is_elementwise = operator.pointwise or operator.family in (*PLAIN_PRODUCTS, "copy")
    if not is_elementwise or len(operator.written) != 1 or draws_random_numbers(call):
        return False
    if _HAS_POLES.fullmatch(operator.family) or any(tensor.is_complex() for tensor in call.tensors()):
        return False
    (name,) = operator.written
    target = call[name]
    operands = tensors_in(value for other, value in call.arguments.items() if other != name)
    # Changes of a number that the program keeps on the CPU are not followed.
    return all(each.device == target.device and memory_of(each) != memory_of(target) for each in operands)


def results_on_stand_ins(call: Call, lowest: float, highest: float) -> Iterator[Tensor]:
    """Run a call on the earlier contents of its tensor that are the likeliest to explain a NaN or an infinity.

    An elementwise function without poles gives those outside an interval, at its ends, or for 0/0 and 0·∞.
    """
    (name,) = call.operator.written
    for value in {lowest, highest, -1.0, 0.0, 1.0}:
        if lowest <= value <= highest:
            stand_in = torch.full_like(call[name], value)
            call.having(**{name: stand_in}).run()
            yield stand_in
