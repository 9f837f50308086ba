"""What makes two calls the same for the comparison: operator, dtypes, shapes, strides, devices and options."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import torch

_Tensor = torch.Tensor
_STRIDED = torch.strided
_OPTION_TYPES = frozenset((int, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format))
# The schema's types of arguments that hold an operand, such as a learning rate, and not a size or an option.
_OPERAND_TYPES = ("number", "float", "Tensor", "List[number]", "Optional[number]", "Optional[float]")


def signature_of(values: Iterable[Any]) -> tuple[Hashable, ...]:
    """Reduce arguments to what identifies a call. This runs for every call of a program, so it must be quick."""
    signature: list[Hashable] = []
    for value in values:
        kind = type(value)
        if kind in _OPTION_TYPES:  # `isinstance(value, torch.Tensor)` is slow where the answer is no.
            signature.append(value)
        elif kind is list or kind is tuple:
            signature.append(signature_of(value))
        elif isinstance(value, _Tensor):
            if value.layout is _STRIDED and not value.is_nested:
                signature.append((value.dtype, value.shape, value.stride(), value.get_device()))
            else:
                signature.append((value.dtype, value.layout, None if value.is_nested else value.shape))
        elif isinstance(value, (float, complex)):
            signature.append(repr(value))  # NaN is not equal to itself.
        else:
            signature.append(kind.__name__)
    return tuple(signature)


def without_operands(overload: Any, signature: tuple[Hashable, ...], args: Iterable[Any], kwargs: Any) -> Hashable:
    """Drop the plain numbers from the signature of `[*args, *kwargs.values()]`. Many change at every step."""
    parameters = overload._schema.arguments
    types = {parameter.name: str(parameter.type) for parameter in parameters}
    named = [*zip((parameter.name for parameter in parameters), args, strict=False), *kwargs.items()]
    kept = []
    for (name, value), part in zip(named, signature, strict=True):
        if types[name] not in _OPERAND_TYPES or isinstance(value, _Tensor):
            kept.append(part)
    return overload, tuple(kept)
