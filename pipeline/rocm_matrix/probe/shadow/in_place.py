"""Judging a NaN or an infinity from an in-place call. Of the values that it has replaced, only the ends are known."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

from ..comparison.call import Call, tensors_in
from ..comparison.parts import PLAIN_PRODUCTS
from ..comparison.rerun import draws_random_numbers, memory_of
from ..lazy import Tensor


def has_stand_ins(call: Call) -> bool:
    """Tell whether each element that a call writes depends only on the one that it replaces, and on kept operands."""
    operator = call.operator
    is_elementwise = operator.pointwise or operator.family in PLAIN_PRODUCTS
    if not is_elementwise or len(operator.written) != 1 or draws_random_numbers(call):
        return False
    (name,) = operator.written
    target = call[name]
    operands = tensors_in(value for other, value in call.arguments.items() if other != name)
    # Changes of a number that the program keeps on the CPU are not followed.
    return all(each.device == target.device and memory_of(each) != memory_of(target) for each in operands)


def results_on_stand_ins(call: Call, lowest: float, highest: float) -> Iterator[Tensor]:
    """Run a call on the earlier contents of its tensor that are the likeliest to explain a NaN.

    An elementwise function gives NaN outside an interval, after an overflow, at a whole number, or for 0/0 and 0·∞.
    """
    (name,) = call.operator.written
    whole_numbers = [math.ceil(lowest)] if math.isfinite(lowest) else []
    for value in {lowest, highest, -1.0, 0.0, 1.0, *whole_numbers}:
        if lowest <= value <= highest:
            stand_in = torch.full_like(call[name], float(value))
            call.having(**{name: stand_in}).run()
            yield stand_in
