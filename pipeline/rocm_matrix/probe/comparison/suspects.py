"""Finding where in a large output to look, with one cheap pass over all of it."""

from __future__ import annotations

import torch

from ..lazy import Tensor
from .axes import product_operands
from .call import Call, copy_to_cpu

_PLAIN_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_ELEMENTS_AT_ONCE = 1 << 22
_PROJECTIONS = 8


def suspect_position(call: Call, output: Tensor, most_elements: float) -> dict[int, int] | None:
    """Return the index, by dimension, of the output element that is the likeliest to be wrong."""
    if not output.is_floating_point() or output.dtype.itemsize == 1 or output.dim() == 0 or output.numel() == 0:
        return None
    if output.amax().isnan():
        return _first_nan(output)
    is_plain_product = call.operator.family in _PLAIN_PRODUCTS and not call.operator.written
    if is_plain_product and sum(tensor.numel() for tensor in [*call.tensors(), output]) <= most_elements:
        return _worst_of_product(call, output)
    return None


def _first_nan(output: Tensor) -> dict[int, int]:
    position = {}
    for dim in range(output.dim()):
        maxima = output.amax(list(range(1, output.dim()))) if output.dim() > 1 else output
        position[dim] = int(maxima.cpu().isnan().int().argmax())
        output = output[position[dim]]
    return position


def _worst_of_product(call: Call, output: Tensor) -> dict[int, int]:
    """Find the worst row by comparing C·V with A·(B·V) for a few random columns V, and then its worst element."""
    left, right = (call[name] for name in product_operands(call))
    alpha = 1 if call.get("alpha") is None else call["alpha"]
    beta = call.get("beta") or 0
    generator = torch.Generator().manual_seed(0)
    columns = torch.randn(output.shape[-1], _PROJECTIONS, dtype=torch.float64, generator=generator)

    want = alpha * _times(left, _times(right, columns))
    if beta:
        want += beta * _times(call["self"].expand(output.shape), columns)
    errors = (_times(output, columns) - want).norm(dim=-1)
    sizes = want.norm(dim=-1)
    excess = (errors / (sizes + sizes.nanmean())).nan_to_num(nan=0.0)
    row = tuple(int(index) for index in torch.unravel_index(excess.argmax(), excess.shape))

    matrix = right[row[:-1]]
    want_row = alpha * _times(matrix.mT, copy_to_cpu(left[row], torch.float64).unsqueeze(-1)).squeeze(-1)
    if beta:
        want_row += beta * copy_to_cpu(call["self"].expand(output.shape)[row], torch.float64)
    column = int((copy_to_cpu(output[row], torch.float64) - want_row).abs().nan_to_num(nan=0.0).argmax())
    return dict(enumerate([*row, column]))


def _times(matrix: Tensor, columns: Tensor) -> Tensor:
    """Multiply a matrix or batch on the device by a thin one on the CPU, a few rows at a time."""
    rows = max(_ELEMENTS_AT_ONCE * matrix.shape[-2] // max(matrix.numel(), 1), 1)
    return torch.cat([copy_to_cpu(block, torch.float64) @ columns for block in matrix.split(rows, dim=-2)], dim=-2)
