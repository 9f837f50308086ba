"""Judging a NaN from an in-place call. Of the values that the call has replaced, only the highest is known."""

from __future__ import annotations

import math

import torch

from ..comparison.call import Call, tensors_in
from ..comparison.rerun import draws_random_numbers, memory_of


def may_make_nan(call: Call, highest: float) -> bool:
    """Tell whether some earlier content of the changed tensor, up to `highest`, could explain a NaN in it.

    An elementwise function gives NaN outside an interval, after an overflow, or for 0/0 and 0·∞. So the call is tried
    with its other operands on the ends of the range, and on the numbers around zero.
    """
    operator = call.operator
    if not operator.pointwise or len(operator.written) != 1 or draws_random_numbers(call):
        return True
    (name,) = operator.written
    target = call[name]
    operands = tensors_in(value for other, value in call.arguments.items() if other != name)
    # Changes of a number that the program keeps on the CPU are not followed.
    if any(each.device != target.device or memory_of(each) == memory_of(target) for each in operands):
        return True
    for value in (-math.inf, torch.finfo(target.dtype).min, -1.0, 0.0, 1.0, highest):
        stand_in = torch.full_like(target, value)
        call.having(**{name: stand_in}).run()
        if bool(stand_in.isnan().any()):
            return True
    return False
