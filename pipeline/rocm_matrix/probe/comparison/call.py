"""One operator call: its arguments by name, its outputs by place, and its copies on the CPU."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..lazy import Tensor
from .operators import Operator

#: Where an output is: `("result", 1)`, `("running_mean",)`, or `("self", 3)` for an item of a list that was changed.
Place = tuple[Any, ...]
Outputs = dict[Place, Tensor]
# The CPU's kernels read these as float32, whatever the other arguments are.
_ALWAYS_FLOAT32 = ("grad_scale", "found_inf", "inv_scale", "state_steps")
_SHOWN_LIST_ITEMS = 3
_SHOWN_TYPES = (int, float, complex, str, list, tuple, torch.dtype, torch.memory_format)
_Tensor = torch.Tensor
PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_STRIDED = torch.strided
_OPTION_TYPES = frozenset((int, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format))
# The schema's types of arguments that hold an operand, such as a learning rate, and not a size or an option.
_OPERAND_TYPES = ("number", "float", "Tensor", "List[number]", "Optional[number]", "Optional[float]")


class NotComparable(Exception):
    """A call cannot be compared. The message is the reason, in a few words."""


@dataclass(frozen=True)
class Call:
    operator: Operator
    #: Every argument of the schema. A part of a large call may add some that only its reference reads.
    arguments: Mapping[str, Any]
    #: The call of which this is a copy in higher precision.
    original: Call | None = None

    @classmethod
    def bind(cls, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        """Name the arguments that a dispatch mode was given, and fill in the defaults."""
        arguments = {}
        for position, parameter in enumerate(operator.overload._schema.arguments):
            if position < len(args):
                arguments[parameter.name] = args[position]
            else:
                arguments[parameter.name] = kwargs.get(parameter.name, parameter.default_value)
        return cls(operator, arguments)

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, *names: str) -> Any:
        """Return the first of these arguments that the operator has, or None."""
        for name in names:
            if name in self.arguments:
                return self.arguments[name]
        return None

    def having(self, /, **arguments: Any) -> Call:
        """Return the call with some arguments replaced."""
        return dataclasses.replace(self, arguments={**self.arguments, **arguments})

    def map_tensors(self, change: Callable[[Tensor], Any], names: Iterable[str] | None = None) -> Call:
        """Return the call with `change` applied to each tensor, or to those of the named arguments."""
        chosen = self.arguments if names is None else names
        changed = {name: _map_value(self.arguments[name], change) for name in chosen}
        return dataclasses.replace(self, arguments={**self.arguments, **changed})

    def tensors(self) -> list[Tensor]:
        """List all tensors among the arguments."""
        return tensors_in(self.arguments.values())

    def inputs(self) -> list[Tensor]:
        """List the tensors whose values the operator reads."""
        return tensors_in(value for name, value in self.arguments.items() if name not in self.operator.overwritten)

    def run(self, function: Callable[..., Any] | None = None) -> Any:
        """Call the operator, or a function with the same parameters."""
        parameters = self.operator.overload._schema.arguments
        args = [self[parameter.name] for parameter in parameters if not parameter.kwarg_only]
        kwargs = {parameter.name: self[parameter.name] for parameter in parameters if parameter.kwarg_only}
        return (function or self.operator.overload)(*args, **kwargs)

    def outputs(self, result: Any) -> Outputs:
        """Collect what the call returned, and the arguments that it changed."""
        outputs = outputs_of(result)
        returned = {id(tensor) for tensor in outputs.values()}
        for name in self.operator.written:
            for place, tensor in _by_place((name,), self[name]).items():
                if id(tensor) not in returned:
                    outputs[place] = tensor
        return outputs

    def describe(self) -> str:
        """Write the call with the dtype, shape and strides of each tensor."""
        shown = []
        for parameter in self.operator.overload._schema.arguments:
            value = self[parameter.name]
            if tensors_in([value]):
                shown.append(f"{parameter.name}={describe_value(value)}")
            elif isinstance(value, _SHOWN_TYPES) and value != parameter.default_value:
                shown.append(f"{parameter.name}={_shorten(value, repr)}")
        return f"{self.operator.name}({', '.join(shown)})"


def outputs_of(result: Any) -> Outputs:
    """Give each tensor or number of a result its place."""
    values = result if isinstance(result, (tuple, list)) else [result]
    return _by_place(("result",), values)


def describe_place(place: Place) -> str:
    """Name an output for a message."""
    if place[0] == "result":
        return "output " + ".".join(str(index) for index in place[1:])
    return str(place[0]) + "".join(f"[{index}]" for index in place[1:])


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """List the tensors among some values, and in the lists among them."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
    return found


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def copy_to_cpu(tensor: Tensor, dtype: Any = None) -> Tensor:
    """Copy a tensor to the CPU. Any conversion happens there, so that it does not depend on the device."""
    if tensor.layout != torch.strided:
        return tensor.detach().to("cpu", copy=True).to(dtype or tensor.dtype)
    return torch.empty(tensor.shape, dtype=dtype or tensor.dtype, device="cpu").copy_(tensor.detach().cpu())


def on_cpu(call: Call) -> Call:
    """Copy a call to the CPU, with its dtypes unchanged."""
    copied = call.map_tensors(copy_to_cpu)
    if call.get("device") is not None:
        copied = copied.having(device=torch.device("cpu"))
    for name in ("pin_memory", "non_blocking"):
        if call.get(name):
            copied = copied.having(**{name: False})
    return copied


def widen(call: Call, precision: Any = torch.float64) -> Call:
    """Copy a call that is on the CPU, with all its floating-point tensors and dtype arguments in `precision`."""

    def wider(dtype: Any) -> Any:
        if dtype.is_complex:
            return precision.to_complex()
        return precision if dtype.is_floating_point else dtype

    names = [name for name in call.arguments if name not in _ALWAYS_FLOAT32]
    widened = call.map_tensors(lambda tensor: copy_to_cpu(tensor, wider(tensor.dtype)), names)
    widened = widened.map_tensors(copy_to_cpu, [name for name in _ALWAYS_FLOAT32 if name in call.arguments])
    changes = {name: wider(value) for name, value in call.arguments.items() if isinstance(value, torch.dtype)}
    if call.get("half_to_float"):
        changes["half_to_float"] = False
    return dataclasses.replace(widened.having(**changes), original=call)


def _map_value(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, (list, tuple)):
        return [_map_value(item, change) for item in value]
    return value


def without_subclasses(value: Any) -> Any:
    """Replace tensors of a subclass by plain views. A subclass may give `shape` or `to` another meaning."""
    return _map_value(value, lambda tensor: tensor if type(tensor) in PLAIN_TENSORS else _Tensor.detach(tensor))


def _by_place(place: Place, value: Any) -> Outputs:
    if isinstance(value, torch.Tensor):
        return {place: value}
    if isinstance(value, (bool, int, float)):
        return {place: torch.tensor(value, device="cpu")}
    outputs: Outputs = {}
    if isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            outputs |= _by_place((*place, index), item)
    return outputs


def describe_value(value: Any) -> str:
    """Write a tensor, or a list of them, with its dtype, shape and strides."""
    if isinstance(value, (list, tuple)):
        return _shorten(value, describe_value)
    if not isinstance(value, torch.Tensor):
        return repr(value)
    if value.is_nested:
        return f"nested {dtype_name(value.dtype)}"
    text = f"{dtype_name(value.dtype)}{list(value.shape)}"
    if value.layout != torch.strided:
        return f"{text} {dtype_name(value.layout)}"
    if value.dim() == 0:
        return text
    return f"{text} strides {value.stride()}"


def _shorten(value: Any, describe: Callable[[Any], str]) -> str:
    if not isinstance(value, (list, tuple)):
        return describe(value)
    if len(value) <= 2 * _SHOWN_LIST_ITEMS:
        return f"[{', '.join(describe(item) for item in value)}]"
    first = ", ".join(describe(item) for item in value[:_SHOWN_LIST_ITEMS])
    return f"[{first} and {len(value) - _SHOWN_LIST_ITEMS} more]"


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
            if kind not in PLAIN_TENSORS:
                signature.append((kind.__name__, signature_of([_Tensor.detach(value).as_subclass(_Tensor)])))
            elif value.layout is _STRIDED and not value.is_nested:
                signature.append((value.dtype, value.shape, value.stride(), value.device))
            else:
                signature.append((value.dtype, value.layout, None if value.is_nested else value.shape, value.device))
        elif isinstance(value, (float, complex)):
            signature.append(repr(value))  # NaN is not equal to itself.
        else:
            signature.append(kind.__name__)
    return tuple(signature)


def without_operands(overload: Any, signature: tuple[Hashable, ...], args: Iterable[Any], kwargs: Any) -> Hashable:
    """Drop the plain numbers from the signature of `[*args, *kwargs.values()]`. Many change at every step."""
    is_operand = _operands_of(overload)
    named = [*zip(is_operand, args, strict=False), *kwargs.items()]
    kept = []
    for (name, value), part in zip(named, signature, strict=True):
        if not is_operand[name] or isinstance(value, _Tensor):
            kept.append(part)
    return overload, tuple(kept)


@functools.cache
def _operands_of(overload: Any) -> dict[str, bool]:
    return {parameter.name: str(parameter.type) in _OPERAND_TYPES for parameter in overload._schema.arguments}


def as_numbers(tensor: Tensor) -> Tensor:
    """Copy an output to the CPU as dense float64 or int64. A complex number becomes a pair."""
    if tensor.layout != torch.strided:
        tensor = tensor.cpu().to_dense()
    if tensor.is_complex():
        return torch.view_as_real(copy_to_cpu(tensor, torch.complex128))
    dtype = torch.float64 if tensor.is_floating_point() else torch.int64
    if tensor.dtype == dtype and tensor.device.type == "cpu":
        return tensor.detach()
    return copy_to_cpu(tensor, dtype)
