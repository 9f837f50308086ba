"""Computing a call in parts that each stay within a size."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from .axes import SUMMED, Axis, axes_of, cut, size_of
from .calls import Call, Tensor, Unfit, empty_in_order_of


def in_parts(call: Call, limits: Mapping[str, int]) -> Any:
    """Cut a call along its longest axes until the one size that `limits` names is within its limit."""
    ((measure, limit),) = limits.items()
    axes = axes_of(call)
    size = size_of(axes, measure)
    if size is not None and size <= limit:
        return call.run()
    cuttable = [axis for axis in axes if axis.name in measure.split("*") and axis.outputs and axis.length > 1]
    if size is None or not cuttable or call.name == "_int_mm":  # Its kernel takes only certain sizes.
        raise Unfit
    # Sums of parts round more often, so they come last.
    axis = max(cuttable, key=lambda axis: (SUMMED not in axis.outputs, axis.length))
    most_units = max(limit * axis.length // size, 1)
    parts = -(-axis.length // most_units)
    units = -(-axis.length // parts)

    wholes: list[Tensor] = []
    for start in range(0, axis.length, units):
        count = min(units, axis.length - start)
        result = in_parts(cut(call, axis, start, count), limits)
        pieces = list(result) if isinstance(result, tuple) else [result]
        wholes = wholes or [
            _allocate(piece, dim, axis, count) for piece, dim in zip(pieces, axis.outputs, strict=False)
        ]
        for whole, piece, dim in zip(wholes, pieces, axis.outputs, strict=False):
            _insert(whole, piece, dim, start, count)
    results = [whole if piece is None else whole.to(piece.dtype) for whole, piece in zip(wholes, pieces, strict=True)]
    return tuple(results) if isinstance(result, tuple) else results[0]


def _is_absent(piece: Tensor) -> bool:
    """Tell whether a result was not asked for."""
    return piece is None or piece.numel() == 0


def _allocate(piece: Tensor, dim: int | None, axis: Axis, count: int) -> Tensor:
    if _is_absent(piece):
        return piece
    if dim is SUMMED:
        is_narrow = piece.dtype in (torch.float16, torch.bfloat16)
        return torch.zeros_like(piece, dtype=torch.float32 if is_narrow else piece.dtype)
    shape = list(piece.shape)
    shape[dim] = shape[dim] // count * axis.length
    return empty_in_order_of(piece, shape)


def _insert(whole: Tensor, piece: Tensor, dim: int | None, start: int, count: int) -> None:
    if _is_absent(piece):
        return
    if dim is SUMMED:
        whole.add_(piece)
    else:
        whole.narrow(dim, start * (piece.shape[dim] // count), piece.shape[dim]).copy_(piece)
