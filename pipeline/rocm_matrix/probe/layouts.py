"""The ways to store a tensor. Libraries choose their kernels by strides and alignment."""

from __future__ import annotations

from collections.abc import Callable

from .lazy import Tensor


def _transposed(tensor: Tensor) -> Tensor:
    return tensor.mT.contiguous().mT if tensor.dim() > 1 else tensor


def _sliced(tensor: Tensor) -> Tensor:
    """Store the rows inside longer ones, so that few of them start at an aligned address."""
    width = tensor.shape[-1]
    return tensor.new_zeros(*tensor.shape[:-1], width + 3)[..., 1 : width + 1].copy_(tensor)


def _strided(tensor: Tensor) -> Tensor:
    return tensor.new_zeros(*tensor.shape, 2)[..., 0].copy_(tensor)


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def _tokens_first(tensor: Tensor) -> Tensor:
    """Store attention's heads as a model's projection leaves them."""
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


#: Each takes a contiguous tensor, and returns one with the same shape and values.
LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "contiguous": lambda tensor: tensor,
    "transposed": _transposed,
    "sliced": _sliced,
    "strided": _strided,
    "channels-last": _channels_last,
    "tokens-first": _tokens_first,
}
