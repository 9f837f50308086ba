"""A call in its functional form, and the `out=` and in-place forms of its operator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

Tensor: TypeAlias = Any
ATTENTION = "scaled_dot_product_attention"
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
#: These choose a backend whose forward pass leaves its own kind of state for its backward pass. They are therefore
#: taken over above autograd, which then differentiates whatever a way does. All others are taken over below it.
LAYERS = (ATTENTION, *RECURRENT, "batch_norm")
CONVOLUTIONS = ("convolution", "convolution_backward")
PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
#: Batch normalisation updates these, although its schema does not say so.
STATISTICS = ("running_mean", "running_var")
#: In bytes.
ALIGNMENT = 16


class Unfit(Exception):
    """A way cannot compute this call."""


class Call:
    """An operator that changes no argument, and all its arguments by name."""

    def __init__(self, operator: Any, arguments: Mapping[str, Any]) -> None:
        self.operator = operator
        self.name: str = operator.overloadpacket.__name__
        self.arguments = arguments

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, name: str) -> Any:
        return self.arguments.get(name)

    def having(self, /, **arguments: Any) -> Call:
        """Return the call with some arguments replaced."""
        return Call(self.operator, {**self.arguments, **arguments})

    def map_tensors(self, change: Callable[[Tensor], Tensor], names: Iterable[str] | None = None) -> Call:
        """Return the call with `change` applied to each tensor, or to those of the named arguments."""
        chosen = self.arguments if names is None else [name for name in names if name in self.arguments]
        return self.having(**{name: map_tensors(self[name], change) for name in chosen})

    def tensors(self) -> list[Tensor]:
        return tensors_in(list(self.arguments.values()))

    @property
    def dtype(self) -> Any:
        return leading_tensor(list(self.arguments.values())).dtype

    @property
    def kind(self) -> str:
        """Tell apart the calls of one operator that other kernels serve. A 1-D convolution runs as a 2-D one."""
        if self.name not in CONVOLUTIONS:
            return ""
        return "3-D" if self["weight"].dim() == 5 else "1-D and 2-D"

    def run(self, function: Callable[..., Any] | None = None, /, **buffers: Any) -> Any:
        """Call the operator, or a function with the same parameters."""
        parameters = parameters_of(self.operator)
        args = [self[parameter.name] for parameter in parameters if not parameter.is_keyword]
        kwargs = {parameter.name: self[parameter.name] for parameter in parameters if parameter.is_keyword}
        return (function or self.operator)(*args, **kwargs, **buffers)


class Parameter(NamedTuple):
    name: str
    type: str
    default: Any
    is_keyword: bool


@functools.cache
def parameters_of(operator: Any) -> tuple[Parameter, ...]:
    """List an operator's parameters, without those that only take its results."""
    inputs = [each for each in operator._schema.arguments if not each.is_out]
    return tuple(Parameter(each.name, str(each.type), each.default_value, each.kwarg_only) for each in inputs)


def buffer_names(operator: Any) -> list[str]:
    """Name the parameters of an `out=` form that take its results."""
    return [each.name for each in operator._schema.arguments if each.is_out]


def bind(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """Name a kernel's arguments, and fill in the defaults."""
    arguments = {}
    for position, parameter in enumerate(parameters_of(operator)):
        is_given = position < len(args)
        arguments[parameter.name] = args[position] if is_given else kwargs.get(parameter.name, parameter.default)
    return Call(operator, arguments)


def operator_named(name: str) -> Any:
    """Find an operator by a name such as `mm` or `sum.dim_IntList`."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def forms_of(operator: Any) -> list[Any]:
    """List the overloads that take the same inputs as this one: functional, `out=` and in place."""
    name = operator.overloadpacket.__name__.removesuffix("_")
    wanted = [(parameter.name, parameter.type) for parameter in parameters_of(operator)]
    forms = []
    for packet in (getattr(torch.ops.aten, name, None), getattr(torch.ops.aten, f"{name}_", None)):
        for overload in packet.overloads() if packet else ():
            form = getattr(packet, overload)
            has_same_inputs = [(parameter.name, parameter.type) for parameter in parameters_of(form)] == wanted
            if has_same_inputs and torch._C._dispatch_has_kernel(form.name()):
                forms.append(form)
    return forms


def leading_tensor(values: Sequence[Any]) -> Tensor:
    """Return the tensor whose dtype and device stand for a call: its first of real or complex numbers, if any."""
    first = values[0] if values else None
    if isinstance(first, torch.Tensor) and first.is_floating_point() and first.dim():
        return first
    tensors = tensors_in(values)
    return max(tensors, key=lambda tensor: (is_inexact(tensor), tensor.dim() > 0), default=None)


def is_inexact(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def map_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, (list, tuple)):
        changed = [map_tensors(item, change) for item in value]
        return changed if isinstance(value, list) else tuple(changed)
    return change(value) if isinstance(value, torch.Tensor) else value


def aligned(tensor: Tensor) -> Tensor:
    """Copy a tensor that begins at an odd address. Some kernels, such as fused attention, silently misread it."""
    return tensor.clone() if tensor.storage_offset() * tensor.element_size() % ALIGNMENT else tensor


def empty_in_order_of(model: Tensor, shape: Sequence[int]) -> Tensor:
    """Allocate a tensor whose dimensions lie in memory in the same order as the model's."""
    order = sorted(range(model.dim()), key=lambda dim: -model.stride(dim))
    return model.new_empty([shape[dim] for dim in order]).movedim(tuple(range(model.dim())), order)


def per_dimension(call: Call, name: str) -> list[int]:
    """Return a convolution's option, such as `stride`, with one number for each spatial dimension."""
    values = list(call[name])
    return values * int(call["weight"].dim() - 2) if len(values) == 1 else values
