"""Checking a graph that draws random numbers inside its fused kernels, as `mean + std * randn_like(std)` does.

No eager run gives those numbers. So the graph is compiled once more with a fixed pattern in their place, and that twin
is compared. Its other kernels are the program's own.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .eager_graph import EagerGraph, is_fused_draw

aten = torch.ops.aten
prims = torch.ops.prims
# Multiples of a step, modulo a prime, are spread evenly.
_STEP = 617
_PRIME = 1009
_WIDTH_FOR_UNIT_VARIANCE = 12**0.5


@dataclass(frozen=True)
class Twin:
    eager: EagerGraph
    compiled: Any


def without_draws(source: Any) -> Any:
    """Copy a graph module, with a pattern in place of each tensor of random numbers."""
    graph = torch.fx.Graph()
    copies: dict[Any, Any] = {}
    output = graph.output(graph.graph_copy(source.graph, copies))
    output.meta = dict(source.graph.find_nodes(op="output")[0].meta)
    for draw in [node for node in graph.nodes if is_fused_draw(node)]:
        with graph.inserting_before(draw):
            draw.replace_all_uses_with(_add_pattern(graph, draw))
        graph.erase_node(draw)
    return torch.fx.GraphModule(source, graph)


def compile_twin(source: Any, compile_graph: Callable[..., Any], args: Any, kwargs: Any) -> Twin | None:
    """Compile a graph from `without_draws` as its original just was, but without capturing it."""
    from torch._inductor.utils import BoxedBool

    with contextlib.suppress(Exception), torch._guards.TracingContext.report_output_strides():
        eager = EagerGraph(source)
        return Twin(eager, compile_graph(source, *args, **(kwargs | {"cudagraphs": BoxedBool(False)})))
    return None


def _add_pattern(graph: Any, draw: Any) -> Any:
    """Add nodes for numbers between 0 and 1, or with a normal draw's variance, that vary along the last dimension."""
    size, _, distribution = draw.args
    example = draw.meta["val"]

    def add(operator: Any, *args: Any, **kwargs: Any) -> Any:
        node = graph.call_function(operator, args, kwargs)
        with example.fake_mode:
            node.meta["val"] = operator(*torch.fx.map_arg(args, lambda each: each.meta["val"]), **kwargs)
        return node

    options = {"start": _STEP, "step": _STEP, "dtype": torch.int64, "device": example.device, "requires_grad": False}
    values = add(aten.remainder.Scalar, add(prims.iota.default, size[-1] if size else 1, **options), _PRIME)
    values = add(aten.div.Tensor, add(prims.convert_element_type.default, values, torch.float32), _PRIME)
    if distribution == "randn":
        values = add(aten.mul.Tensor, add(aten.sub.Tensor, values, 0.5), _WIDTH_FOR_UNIT_VARIANCE)
    values = add(aten.expand.default, values, size) if size else add(aten.view.default, values, [])
    return add(aten.clone.default, values, memory_format=torch.contiguous_format)
