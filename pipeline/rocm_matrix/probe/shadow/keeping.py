"""Taking from an operator call what `ValueWatch` needs, without changing how the program's tensors live."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..comparison.call import Call, tensors_in
from ..comparison.operators import Operator
from ..comparison.rerun import memory_of
from ..lazy import Tensor
from .observer import Track
from .peaks import ends_now, is_watchable, peak_now
from .sites import Site

# These move a few values out of what may be a large table, or into one.
_LOOK_UPS = re.compile(r"embedding|_?(unsafe_)?index(_select)?|gather|take")
_TABLE_UPDATES = re.compile(r"_?(unsafe_)?index_(copy|put|put_impl|fill)|scatter|put|_foreach_copy")
_FILLS = re.compile(r"fill|(_foreach_)?zero|(new_)?(zeros|ones)(_like)?")
_PARTLY_UNWRITTEN = ("_grouped_mm", "_scaled_grouped_mm")
_MOST_KEPT_TENSORS = 16
_NUMBERS = frozenset((int, float, bool, type(None)))
_Tensor = torch.Tensor
_Parameter = torch.nn.Parameter


@dataclass(eq=False)
class Watched:
    """A call whose values have not been looked at yet."""

    track: Track
    site: Site
    #: Whether all of it was compared when it ran.
    was_compared: bool
    #: Other views of its tensors, so that the program's own are freed and changed as usual.
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    #: None if the call is of no operator, or has too many tensors to keep.
    operator: Operator | None = None
    args: Sequence[Any] = ()
    kwargs: Any = None
    #: The addresses of the memory that must stay as it is until the call has been looked at.
    needed: list[int] = field(default_factory=list)
    #: Whether it has a tensor on the host, although it runs on a GPU.
    reads_the_host: bool = False
    #: For a call that changes a tensor: the address of its memory. `outputs` then holds only a peak.
    changed: int | None = None
    #: If it read that tensor too: the lowest and the highest element from before. This is also the first of `inputs`.
    replaced: Tensor | None = None
    #: For a matrix product: how far each row of its output is from a random projection.
    row_errors: Tensor | None = None

    def bind(self) -> Call:
        assert self.operator
        return Call.bind(self.operator, self.args, self.kwargs)


class Keeper:
    """Knows where the calls of one signature have their tensors."""

    def __init__(self, operator: Operator, device: Any, args: Any, kwargs: Any) -> None:
        self._operator = operator
        tensors = tensors_in([*args, *kwargs.values()])
        self.has_plain_memory = all(map(_is_ordinary, tensors))
        is_unwritten = operator.family in _PARTLY_UNWRITTEN or _may_end_later(operator, tensors, kwargs)
        self.is_possible = self.has_plain_memory and not is_unwritten
        #: Other calls are watched only while they may mask a NaN.
        self.is_worthwhile = _is_worthwhile(operator)
        self.is_look_up = bool(_LOOK_UPS.fullmatch(operator.family))
        self._keeps_arguments = len(tensors) <= _MOST_KEPT_TENSORS and not operator.family.startswith("_foreach")
        self._reads_the_host = device.type != "cpu" and any(tensor.is_cpu for tensor in tensors)
        names = [parameter.name for parameter in operator.overload._schema.arguments]
        #: The arguments that it changes: by position or by name.
        self._written = [names.index(name) if names.index(name) < len(args) else name for name in operator.written]
        #: The one that takes the result, if there is one.
        self._target = [] if "running_mean" in operator.written else self._written[:1]
        self._reads_target = bool(self._target) and operator.written[0] not in operator.overwritten

    def written(self, args: Any, kwargs: Any) -> list[Tensor]:
        """List the tensors that a call changes."""
        return _tensors_at(self._written, args, kwargs)

    def before(self, args: Any, kwargs: Any) -> Tensor | None:
        """Start reading the ends of a tensor whose values the call is about to replace."""
        targets = self._targets(args, kwargs) if self._reads_target and self._keeps_arguments else []
        return ends_now(targets[0]) if len(targets) == 1 else None

    def after(self, call: Watched, args: Any, kwargs: Any, result: Any) -> None:
        """Keep the tensors of a call that has run."""
        call.reads_the_host = self._reads_the_host
        targets = self._targets(args, kwargs)
        if targets:
            call.changed = memory_of(targets[0])
            call.outputs = [peak_now(targets)]
        elif self._keeps_arguments:
            call.outputs = [tensor.detach() for tensor in main_outputs(self._operator, result)]
        elif outputs := main_outputs(self._operator, result):
            call.outputs = [peak_now(outputs)]
        if call.replaced is not None:
            call.inputs.append(call.replaced)
        if self._keeps_arguments:
            call.operator = self._operator
            call.args = [value if type(value) in _NUMBERS else _kept(value, call, targets) for value in args]
            call.kwargs = {name: _kept(value, call, targets) for name, value in kwargs.items()}

    def _targets(self, args: Any, kwargs: Any) -> list[Tensor]:
        return [tensor for tensor in _tensors_at(self._target, args, kwargs) if is_watchable(tensor)]


def main_outputs(operator: Operator, result: Any) -> list[Tensor]:
    """Pick the outputs to look at. Later ones are often workspaces, except for gradients and lists of results."""
    if type(result) is _Tensor:
        return [result] if is_watchable(result) else []
    if isinstance(result, tuple) and not operator.family.endswith("_backward"):
        result = result[:1]
    return [tensor for tensor in tensors_in([result]) if type(tensor) is _Tensor and is_watchable(tensor)]


def _is_worthwhile(operator: Operator) -> bool:
    updates_a_table = operator.written and _TABLE_UPDATES.fullmatch(operator.family)
    return not updates_a_table and not _FILLS.fullmatch(operator.family)


def _may_end_later(operator: Operator, tensors: list[Tensor], kwargs: Any) -> bool:
    """Tell whether a call is a copy between devices, whose result may not be there yet when it returns."""
    if operator.family == "copy":
        return len({tensor.device for tensor in tensors}) > 1
    return operator.family == "_to_copy" and bool(kwargs.get("non_blocking")) and "device" in kwargs


def _tensors_at(places: list[int | str], args: Any, kwargs: Any) -> list[Tensor]:
    return (
        tensors_in(args[place] if isinstance(place, int) else kwargs.get(place) for place in places) if places else []
    )


def _kept(value: Any, call: Watched, targets: list[Tensor]) -> Any:
    """Return another view of an argument, and add it to the inputs that are watched."""
    if type(value) is list or type(value) is tuple:
        return [item if type(item) in _NUMBERS else _kept(item, call, targets) for item in value]
    if not isinstance(value, _Tensor):
        return value
    view = value.detach()
    if not (targets and value is targets[0]):
        call.needed.append(memory_of(view))
        if is_watchable(view) and not _is_weight(value):
            call.inputs.append(view)
    return view


def _is_weight(tensor: Tensor) -> bool:
    """Tell whether a tensor is a parameter or a view of one. Reading those again would halve an LLM's speed."""
    return type(tensor) is _Parameter or type(tensor._base) is _Parameter


def _is_ordinary(tensor: Tensor) -> bool:
    is_special = tensor.is_neg() or tensor.is_quantized or tensor.is_nested
    return tensor.layout is torch.strided and not is_special
