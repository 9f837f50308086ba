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
FIRST_OUTPUT = ("result", 0)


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
            return position_of(index, first[place].shape) if place == FIRST_OUTPUT else {}
    return None


def can_project(call: Call) -> bool:
    """Tell whether a call is a matrix product that `row_errors` can test."""
    if call.operator.family not in PLAIN_PRODUCTS or call.get("out_dtype") is not None:
        return False
    return all(call[name].is_floating_point() and call[name].numel() for name in product_operands(call))


def row_errors(call: Call, output: Tensor, device: Any) -> Tensor:
    """Start comparing a product C with A·B through C·V and A·(B·V) for a few random columns V.

    Each row's error is a multiple of what is usual at most. One bad tile takes it above 1.
    """
    left, right = (call[name] for name in product_operands(call))
    alpha, beta = _factors(call)
    columns = _random_columns(output.shape[-1], output.dtype, output.device)

    want = (left @ (right @ columns)).to(torch.promote_types(output.dtype, torch.float32))
    if alpha != 1:
        want *= alpha
    if beta:
        addend = torch.atleast_2d(call["self"])
        want.add_(addend.expand(*addend.shape[:-1], output.shape[-1]) @ columns, alpha=beta)
    sizes = torch.linalg.vector_norm(want, dim=-1)
    errors = torch.linalg.vector_norm(want.sub_(output @ columns), dim=-1)
    limit = precision_of(call, output.dtype, device).tolerance / 4
    return errors.div_(sizes.add_(sizes.mean()).mul_(limit)).nan_to_num_(nan=0.0)


def worst_of_rows(call: Call, output: Tensor, errors: Tensor) -> Position:
    """Find the worst element in the row of a product that has the largest error."""
    left, right = (call[name] for name in product_operands(call))
    alpha, beta = _factors(call)
    position = position_of(errors.argmax(), errors.shape)
    row = tuple(position[dim] for dim in range(errors.dim()))
    want_row = alpha * (left[row] @ right[row[:-1]])
    if beta:
        want_row += beta * call["self"].expand(output.shape)[row]
    return {**position, errors.dim(): int((output[row] - want_row).abs().argmax())}


def _factors(call: Call) -> tuple[Any, Any]:
    return 1 if call.get("alpha") is None else call["alpha"], call.get("beta") or 0


@functools.lru_cache(maxsize=64)
def _random_columns(length: int, dtype: Any, device: Any) -> Tensor:
    """Make columns so short that no sum overflows, with a generator that is not the program's."""
    columns = torch.randn(length, _PROJECTIONS, dtype=torch.float32, generator=torch.Generator().manual_seed(length))
    return (columns / math.sqrt(length)).to(device, dtype)
