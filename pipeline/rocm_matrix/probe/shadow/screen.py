"""Cheap tests on the device. They prove no fault, but choose which part of which call the CPU compares."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from ..comparison.axes import product_operands
from ..comparison.call import Call, Outputs
from ..comparison.parts import PLAIN_PRODUCTS
from ..comparison.precision import precision_of
from ..comparison.rerun import Position, position_of, worst_difference
from ..lazy import Tensor

_PROJECTIONS = 8
_FIRST_OUTPUT = ("result", 0)


def where_runs_differ(call: Call, first: Outputs, second: Outputs, device: Any) -> Position | None:
    """Find an element in which two runs of a call disagree. It is empty if that is in another output than the first."""
    has_several = call.operator.family.endswith("_backward") or call.operator.family.startswith("_foreach")
    places = list(first) if has_several else list(first)[:1]
    for place in places:
        tolerance = precision_of(call, first[place].dtype, device).tolerance
        index = worst_difference(first[place], second[place], tolerance)
        if index is None:  # A NaN counts only on the left.
            index = worst_difference(second[place], first[place], tolerance)
        if index is not None:
            return position_of(index, first[place].shape) if place == _FIRST_OUTPUT else {}
    return None


def where_product_is_off(call: Call, outputs: Outputs, device: Any) -> Position | None:
    """Compare a product C with A·B through C·V and A·(B·V) for a few random columns V. That shows one bad tile."""
    output = outputs.get(_FIRST_OUTPUT)
    if call.operator.family not in PLAIN_PRODUCTS or output is None or not output.is_floating_point():
        return None
    left, right = (call[name] for name in product_operands(call))
    if left.dtype != output.dtype or not left.numel() or not output.numel():
        return None
    alpha = 1 if call.get("alpha") is None else call["alpha"]
    beta = call.get("beta") or 0
    columns = _random_columns(output.shape[-1], output.dtype, output.device)

    want = alpha * (left @ (right @ columns)).float()
    if beta:
        addend = torch.atleast_2d(call["self"])
        want += beta * (addend.expand(*addend.shape[:-1], output.shape[-1]) @ columns)
    sizes = want.norm(dim=-1)
    errors = ((output @ columns) - want).norm(dim=-1) / (sizes + sizes.mean())
    error, flat_row = errors.nan_to_num(nan=0.0).flatten().max(0)
    if float(error) <= precision_of(call, output.dtype, device).tolerance / 4:
        return None

    position = position_of(flat_row, errors.shape)
    row = tuple(position[dim] for dim in range(errors.dim()))
    want_row = alpha * (left[row] @ right[row[:-1]])
    if beta:
        want_row += beta * call["self"].expand(output.shape)[row]
    return {**position, errors.dim(): int((output[row] - want_row).abs().argmax())}


@functools.lru_cache(maxsize=16)
def _random_columns(length: int, dtype: Any, device: Any) -> Tensor:
    """Make columns so short that no sum overflows, with a generator that is not the program's."""
    columns = torch.randn(length, _PROJECTIONS, dtype=torch.float32, generator=torch.Generator().manual_seed(length))
    return (columns / math.sqrt(length)).to(device, dtype)
