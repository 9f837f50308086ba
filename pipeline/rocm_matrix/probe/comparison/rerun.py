"""Running a call on the device again, which shows a fault that comes and goes without the CPU's help."""

from __future__ import annotations

import re
from typing import Any

import torch

from ..lazy import Tensor
from .call import Call, tensors_in

#: The index of one element, by dimension.
Position = dict[int, int]
# These use up the workspace that their forward pass left, although their schemas do not say so.
_CONSUME_A_WORKSPACE = re.compile(r".*rnn.*_backward")
_DROPOUT_RATES = ("p", "dropout", "dropout_p")
_TAKE_A_DROPOUT_RATE = re.compile(r".*(attention|attn|rnn|dropout).*")
_ELEMENTS_AT_ONCE = 1 << 24


def draws_random_numbers(call: Call) -> bool:
    """Tell whether a call is random. Attention and recurrent layers are so only with dropout."""
    if _TAKE_A_DROPOUT_RATE.fullmatch(call.operator.family) and call.get(*_DROPOUT_RATES) is not None:
        return bool(call.get(*_DROPOUT_RATES))
    return call.operator.random


def can_rerun(call: Call) -> bool:
    """Tell whether a call that has run would give the same result again, and change nothing of the program's."""
    operator = call.operator
    if draws_random_numbers(call) or _CONSUME_A_WORKSPACE.fullmatch(operator.family):
        return False
    if any(tensor.layout != torch.strided for tensor in call.tensors()):
        return False
    only_reads_statistics = "running_mean" in operator.written and call.get("training") is False
    if operator.written != operator.overwritten and not only_reads_statistics:
        return False
    buffers = {memory_of(tensor) for tensor in tensors_in(call[name] for name in operator.overwritten)}
    return buffers.isdisjoint(memory_of(tensor) for tensor in call.inputs())


def with_own_buffers(call: Call) -> Call:
    """Return a call that can be run again, since it writes into new tensors."""
    return call.map_tensors(torch.empty_like, call.operator.overwritten)


def memory_of(tensor: Tensor) -> int:
    """Return what a tensor has in common with all its views."""
    return int(tensor.untyped_storage().data_ptr())


def position_of(flat_index: Any, shape: Any) -> Position:
    """Turn an index into a flattened tensor into an index by dimension."""
    position = {}
    rest = int(flat_index)
    for dim in reversed(range(len(shape))):
        rest, position[dim] = divmod(rest, shape[dim])
    return position


def worst_difference(got: Tensor, want: Tensor, tolerance: float) -> int | None:
    """Return the flat index at which two tensors on one device differ most, or None if they agree.

    An element of `want` that is not finite allows any value.
    """
    if got.shape != want.shape:
        return 0
    if got.numel() == 0 or (got.dtype.itemsize > 1 and torch.equal(got, want)):
        return None
    worst_index = None
    worst_excess = 1.0
    pieces = zip(got.reshape(-1).split(_ELEMENTS_AT_ONCE), want.reshape(-1).split(_ELEMENTS_AT_ONCE), strict=True)
    for number, (got_piece, want_piece) in enumerate(pieces):
        excess, index = _excess(got_piece, want_piece, tolerance).max(0)
        if float(excess) > worst_excess:
            worst_excess = float(excess)
            worst_index = number * _ELEMENTS_AT_ONCE + int(index)
    return worst_index


def _excess(got: Tensor, want: Tensor, tolerance: float) -> Tensor:
    """Return each element's error as a multiple of what is allowed."""
    if not want.is_floating_point() and not want.is_complex():
        return (got != want).float() * 2
    limits = torch.finfo(want.dtype)
    if want.dtype.itemsize < 4:
        got = got.float()
        want = want.float()
    size = want.abs()
    typical = size.masked_fill(~(size < limits.max / 2), 0.0).mean()
    excess = (got - want).abs() / ((size + typical) * tolerance + limits.tiny)
    return excess.nan_to_num(nan=torch.inf).masked_fill(~want.isfinite(), 0.0)
