"""Running a graph that Inductor was given one operator at a time, beside the outputs of its compiled form."""

from __future__ import annotations

import contextlib
import math
import operator
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.node import map_aggregate, map_arg

from ..comparison.call import Call, NotComparable, tensors_in
from ..comparison.isolation import refusing_randomness
from ..comparison.operators import operator_of
from ..comparison.precision import EXACT, Precision, coarsest, precision_of
from ..comparison.references.foreign import works_with_other_processes
from ..comparison.rerun import draws_random_numbers, memory_of
from ..lazy import Tensor
from .approximate import Nudger

aten = torch.ops.aten
_FOLLOWED_HIGHER_ORDER = re.compile(r"auto_functionalized.*|triton_kernel_wrapper_functional|flex_attention.*|cond")
_DRAWS_IN_THE_KERNEL = re.compile(r"prims::inductor_(seeds?|lookup_seed|rand.*)|rngprims::.*")
_JUMPS = re.compile(
    r"eq|ne|lt|le|gt|ge|arg(max|min)|max|min|sort|topk|round|floor|ceil|trunc|sign|sgn|remainder|fmod|bucketize"
    r"|searchsorted|.*max_pool.*|prims::convert_element_type|_to_copy"
)
#: After their first output, these give workspaces, padded statistics, or indices that ties decide.
_UNSPECIFIED_OUTPUTS = re.compile(
    r"(?!.*backward).*(attention|attn|_rnn|embedding_bag|ctc_loss|log_sigmoid|_batch_norm|sort|topk|pool|::).*"
)
# Their signs and pivots are free.
_SEVERAL_ANSWERS = re.compile(r"_?linalg_(eig|svd|qr|lu|ldl).*")
_HALVES = (torch.float16, torch.bfloat16)
_UNKNOWN: Any = object()


@dataclass(frozen=True)
class Traits:
    """What the way to a value says about its error."""

    precision: Precision = EXACT
    #: Whether a near tie on the way could change it altogether.
    may_jump: bool = False

    def joined(self, other: Traits) -> Traits:
        precision = max(self.precision, other.precision, key=lambda each: each.tolerance)
        return Traits(precision, self.may_jump or other.may_jump)


#: Takes a node, the compiled graph's value for it, the eager value, and its traits.
Visit = Callable[[Any, Tensor, Tensor, Traits], None]


def is_specified(family: str, index: int) -> bool:
    """Tell whether two sound runs must agree in one output of an operator."""
    return index == 0 or not _UNSPECIFIED_OUTPUTS.fullmatch(family)


def is_step(node: Any) -> bool:
    """Tell whether a node calls an operator that makes more than a view."""
    return isinstance(node.target, torch._ops.OperatorBase) and not getattr(node.target, "is_view", False)


def is_fused_draw(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target.name() == "prims::inductor_random"


def _usual_size(size: Any) -> int:
    """Return a size as it was when the graph was traced. `int` would make the compiler fix a dynamic one."""
    return size if type(size) is int else size.node.hint or 1


class EagerGraph:
    """A copy of a graph from before Inductor changed it."""

    def __init__(self, module: Any) -> None:
        graph = torch.fx.Graph()
        copies: dict[Any, Any] = {}
        self._outputs = list(graph.graph_copy(module.graph, copies))
        self.nodes = list(graph.nodes)
        self._inputs = [node for node in self.nodes if node.op == "placeholder"]
        self._constants = {
            node: operator.attrgetter(node.target)(module) for node in self.nodes if node.op == "get_attr"
        }
        self._last_user = {source: node for node in self.nodes for source in node.all_input_nodes}
        for node in self.nodes:
            example = node.meta.get("val")
            strides = example.stride() if torch.is_tensor(example) and example.layout == torch.strided else ()
            static_strides = strides if all(type(stride) is int for stride in strides) else None
            elements = sum(math.prod(map(_usual_size, tensor.shape)) for tensor in tensors_in([example]))
            node.meta = {
                "stack_trace": node.meta.get("stack_trace"),
                "strides": static_strides,
                "elements": elements,
                "dtype": example.dtype if torch.is_tensor(example) else None,
            }
        #: The nodes that write into an input, with its place.
        self.updates = {
            node: self._inputs.index(node.args[0])
            for node in self.nodes
            if node.target is aten.copy_.default and node.args[0].op == "placeholder"
        }

    def compiled_values(self, outputs: Sequence[Any], updated: dict[int, Tensor]) -> dict[Any, Tensor]:
        """Match what the compiled graph returned, and the inputs that it changed, with their nodes."""
        values = {node: updated[place] for node, place in self.updates.items()}
        for node, value in zip(self._outputs, outputs, strict=True):
            if torch.is_tensor(value) and isinstance(node, torch.fx.Node) and node.op == "call_function":
                values[node] = value
        return values

    def run(
        self,
        inputs: Sequence[Any],
        compiled: dict[Any, Tensor],
        visit: Visit,
        device: Any,
        nudger: Nudger | None,
        *,
        as_if_fused: bool = False,
    ) -> int:
        """Compute each node, and visit those in `compiled`. Return how many of those could not be computed.

        From such a node on, the compiled value is used. So errors do not add up, and a dropout's mask is known.
        `as_if_fused` rounds nothing to 16 bits between elementwise operators.
        """
        values = {**self._constants, **dict(zip(self._inputs, inputs, strict=True))}
        input_memory = {memory_of(tensor) for tensor in tensors_in(inputs)}
        traits: dict[Any, Traits] = {}
        unknown = 0
        for node in self.nodes:
            if node in values:
                continue
            inherited = Traits()
            for source in node.all_input_nodes:
                inherited = inherited.joined(traits.get(source, inherited))
            compute = self._compute_as_if_fused if as_if_fused else self._compute
            value, own = compute(node, values, device, nudger)
            traits[node] = inherited.joined(own)

            if node in compiled and value is _UNKNOWN:
                unknown += 1
                value = compiled[node]
                traits[node] = Traits()
            elif node in compiled and (node in self.updates or memory_of(value) not in input_memory):
                if _is_specified_node(node):
                    visit(node, compiled[node], value, traits[node])
                if node.users and value.shape == compiled[node].shape:
                    value = torch.empty_like(value).copy_(compiled[node])
                    traits[node] = Traits()
            values[node] = value if node.users else None
            for source in node.all_input_nodes:
                if self._last_user[source] is node:
                    values[source] = None
        return unknown

    def work_of(self, outputs: Collection[Any] | None = None) -> int:
        """Count the elements that are read to compute some outputs from the others, or by the whole graph."""
        known = {node for node in self._outputs if isinstance(node, torch.fx.Node)}
        steps = filter(is_step, self.sources_of(self.nodes if outputs is None else outputs, known))
        return sum(source.meta["elements"] for node in steps for source in node.all_input_nodes)

    def is_mostly_behind(self, outputs: Collection[Any]) -> bool:
        """Tell whether comparing some outputs checks at least half of the graph's work."""
        return 2 * self.work_of(outputs) >= self.work_of()

    def outputs_without_draws(self) -> list[Any]:
        """List the outputs that can be computed from the others without the random numbers of a fused kernel."""
        outputs = {node for node in [*self._outputs, *self.updates] if isinstance(node, torch.fx.Node)}
        drawn = set()
        for node in self.nodes:
            if is_fused_draw(node) or any(source in drawn and source not in outputs for source in node.all_input_nodes):
                drawn.add(node)
        return list(outputs - drawn)

    def sources_of(self, outputs: Collection[Any], known: Collection[Any]) -> Iterator[Any]:
        """Yield the nodes that compute some outputs from the inputs and from the known nodes, the last first."""
        needed = set(outputs)
        for node in reversed(self.nodes):
            if node in needed and node.op == "call_function":
                needed.update(source for source in node.all_input_nodes if source not in known)
                yield node

    def _compute_as_if_fused(
        self, node: Any, values: dict[Any, Any], device: Any, nudger: Nudger | None
    ) -> tuple[Any, Traits]:
        """Keep 16-bit values in float32, until an operator that is not elementwise takes them."""
        is_cast = node.target is torch.ops.prims.convert_element_type.default
        is_elementwise = is_cast or torch.Tag.pointwise in getattr(node.target, "tags", ())
        sources = {source: values[source] for source in node.all_input_nodes}
        for source, value in sources.items():
            if torch.is_tensor(value) and source.meta["dtype"] in _HALVES:
                sources[source] = value.to(torch.float32 if is_elementwise else source.meta["dtype"])
        if is_cast and node.meta["dtype"] in _HALVES and torch.is_tensor(sources[node.args[0]]):
            return sources[node.args[0]].to(torch.float32, copy=True), Traits()
        return self._compute(node, sources, device, nudger)

    def _compute(self, node: Any, values: dict[Any, Any], device: Any, nudger: Nudger | None) -> tuple[Any, Traits]:
        if any(values[source] is _UNKNOWN for source in node.all_input_nodes):
            return _UNKNOWN, Traits()
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        target = node.target
        if node in self.updates:
            return torch.empty_like(args[0]).copy_(args[1]), Traits(coarsest([args[0].dtype]))
        if isinstance(target, torch._ops.OpOverload):
            return _run_operator(node, Call.bind(operator_of(target), args, kwargs), args, kwargs, device, nudger)
        if not isinstance(target, torch._ops.HigherOrderOperator):
            return target(*args, **kwargs), Traits()
        if not _FOLLOWED_HIGHER_ORDER.fullmatch(target.name()):
            return _UNKNOWN, Traits()
        if target.name().startswith("auto_functionalized") and works_with_other_processes():
            return _UNKNOWN, Traits()
        precision = coarsest(tensor.dtype for tensor in tensors_in([*args, *kwargs.values()]))
        return _run_unknown_code(target, args, kwargs, device), Traits(precision)


def _run_operator(
    node: Any, call: Call, args: Any, kwargs: Any, device: Any, nudger: Nudger | None
) -> tuple[Any, Traits]:
    """Return an operator's result and its own traits."""
    traits = call.operator
    target = traits.overload
    is_custom = traits.foreign and target.namespace != "prims"
    if target._schema.is_mutable:
        raise NotComparable(f"the graph holds {traits.name}, which changes its input")
    if traits.collective or (is_custom and works_with_other_processes()) or _SEVERAL_ANSWERS.fullmatch(traits.family):
        return _UNKNOWN, Traits()
    if draws_random_numbers(call) or _DRAWS_IN_THE_KERNEL.fullmatch(traits.family):
        return _UNKNOWN, Traits()
    if traits.family.startswith("as_strided") and args[0].stride() != node.args[0].meta["strides"]:
        return _UNKNOWN, Traits()
    if traits.family in ("view", "_unsafe_view") and not isinstance(args[1], torch.dtype):
        return args[0].reshape(args[1]), Traits()  # Inductor chooses the strides of saved tensors anew.
    if not traits.computes:
        result = target(*args, **kwargs)
        is_unwritten = "empty" in traits.family and result.is_floating_point()
        return result.fill_(math.nan) if is_unwritten else result, Traits()

    if nudger is not None:

        def nudge(value: Any) -> Any:
            if not torch.is_tensor(value) or 0 in value.stride():
                return value
            own = coarsest([value.dtype]) if is_custom else precision_of(call, value.dtype, device)
            return nudger.nudged(value, own)

        with contextlib.suppress(RuntimeError):  # A kernel may refuse the strides of the copy.
            return target(*map_aggregate(args, nudge), **kwargs), Traits()
    result = _run_unknown_code(target, args, kwargs, device) if is_custom else target(*args, **kwargs)
    outputs = tensors_in([result])
    if not outputs:
        return result, Traits()
    is_conversion = traits.family in ("prims::convert_element_type", "_to_copy")
    decides = _JUMPS.fullmatch(traits.family) and not (is_conversion and outputs[0].is_floating_point())
    may_jump = bool(decides) and any(tensor.is_floating_point() for tensor in call.inputs())
    if traits.foreign and not is_custom:
        return result, Traits(coarsest(tensor.dtype for tensor in [*call.inputs(), *outputs]), may_jump)
    return result, Traits(precision_of(call, outputs[0].dtype, device), may_jump)


def _run_unknown_code(target: Any, args: Any, kwargs: Any, device: Any) -> Any:
    try:
        with refusing_randomness(device):
            return target(*args, **kwargs)
    except NotComparable:
        return _UNKNOWN


def _is_specified_node(node: Any) -> bool:
    if node.target is not operator.getitem or not isinstance(node.args[1], int):
        return True
    source = node.args[0].target
    if isinstance(source, torch._ops.OpOverload):
        return is_specified(operator_of(source).family, node.args[1])
    return is_specified(str(source), node.args[1])
