"""Taking from an operator call what `ValueWatch` needs, without changing how the program's tensors live."""

from __future__ import annotations

import re
from typing import Any

import torch

from ..comparison.call import tensors_in
from ..comparison.operators import Operator
from ..comparison.rerun import memory_of
from ..lazy import Tensor
from .observer import Track
from .sites import Site
from .value_watch import Watched, is_watchable, is_weight, peak_now

# These move a few values into or out of what may be a large table. Or they leave a part of their output unwritten.
_ONLY_WATCHED_FOR_MASKING = re.compile(
    r"embedding|_?(unsafe_)?index(_select|_copy|_put|_put_impl|_fill)?|gather|scatter|take|put|copy|fill|zero"
    r"|_foreach_(zero|copy)|(new_)?(zeros|ones)(_like)?"
)
_PARTLY_UNWRITTEN = ("_grouped_mm", "_scaled_grouped_mm")
_MOST_KEPT_TENSORS = 16
_NUMBERS = frozenset((int, float, bool, type(None)))
_Tensor = torch.Tensor


class Keeper:
    """Knows where the calls of one signature have their tensors."""

    def __init__(self, operator: Operator, args: Any, kwargs: Any) -> None:
        self._operator = operator
        tensors = tensors_in([*args, *kwargs.values()])
        self.is_possible = operator.family not in _PARTLY_UNWRITTEN and all(map(_is_ordinary, tensors))
        self.is_worthwhile = not _ONLY_WATCHED_FOR_MASKING.fullmatch(operator.family)
        self._keeps_arguments = len(tensors) <= _MOST_KEPT_TENSORS and not operator.family.startswith("_foreach")
        names = [parameter.name for parameter in operator.overload._schema.arguments]
        #: The argument that takes the result, if there is one: by position or by name.
        self._target: int | str | None = None
        self._reads_target = False
        if operator.written and "running_mean" not in operator.written:
            name = operator.written[0]
            self._target = names.index(name) if names.index(name) < len(args) else name
            self._reads_target = name not in operator.overwritten and self._keeps_arguments
        self._all_outputs = operator.family.endswith("_backward")

    def before(self, args: Any, kwargs: Any) -> Tensor | None:
        """Start reading the peak of a tensor that the call is about to change."""
        targets = self._targets(args, kwargs) if self._reads_target else None
        return peak_now(targets) if targets else None

    def after(
        self,
        track: Track,
        site: Site,
        args: Any,
        kwargs: Any,
        result: Any,
        before: Tensor | None,
        *,
        was_compared: bool,
    ) -> Watched:
        """Keep a call that has run."""
        call = Watched(track, site, [], [], was_compared)
        targets = self._targets(args, kwargs)
        if targets:
            call.changed = memory_of(targets[0])
            call.outputs = [peak_now(targets)]
        elif self._keeps_arguments:
            call.outputs = [tensor.detach() for tensor in self._main_outputs(result)]
        elif outputs := self._main_outputs(result):
            call.outputs = [peak_now(outputs)]
        if before is not None:
            call.inputs.append(before)
            call.reads_changed = True
        if self._keeps_arguments:
            call.operator = self._operator
            call.args = [value if type(value) in _NUMBERS else _kept(value, call, targets) for value in args]
            call.kwargs = {name: _kept(value, call, targets) for name, value in kwargs.items()}
        return call

    @property
    def changes_unkept_tensors(self) -> bool:
        """Whether a call changes tensors that its `Watched` does not name."""
        written = self._operator.written
        return (len(written) > 1 and "running_mean" not in written) or (bool(written) and not self._keeps_arguments)

    def _targets(self, args: Any, kwargs: Any) -> list[Tensor]:
        if self._target is None:
            return []
        target = args[self._target] if isinstance(self._target, int) else kwargs.get(self._target)
        return [tensor for tensor in tensors_in([target]) if is_watchable(tensor)]

    def _main_outputs(self, result: Any) -> list[Tensor]:
        """Pick the outputs to look at. Later ones are often workspaces, except for gradients and lists of results."""
        if type(result) is _Tensor:
            return [result] if is_watchable(result) else []
        if isinstance(result, tuple) and not self._all_outputs:
            result = result[:1]
        return [tensor for tensor in tensors_in([result]) if type(tensor) is _Tensor and is_watchable(tensor)]


def _kept(value: Any, call: Watched, targets: list[Tensor]) -> Any:
    """Return another view of an argument, and add it to the inputs that are watched."""
    if type(value) is list or type(value) is tuple:
        return [item if type(item) in _NUMBERS else _kept(item, call, targets) for item in value]
    if not isinstance(value, _Tensor):
        return value
    view = value.detach()
    if is_watchable(view) and not is_weight(value) and not (targets and value is targets[0]):
        call.inputs.append(view)
    return view


def _is_ordinary(tensor: Tensor) -> bool:
    is_special = tensor.is_complex() or tensor.is_neg() or tensor.is_quantized or tensor.is_nested
    return tensor.layout is torch.strided and not is_special
