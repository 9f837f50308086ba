"""Comparing each graph that Inductor compiles, forward and backward, with the same graph run eagerly."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..comparison.call import NotComparable, tensors_in
from ..comparison.isolation import hide_from_compiler, refusing_randomness
from ..comparison.mode import is_tracing
from ..lazy import Tensor
from ..torch_import import once_imported
from .approximate import Approximation, Nudger
from .eager_graph import EagerGraph, Traits, is_fused_draw, is_step
from .mode import ShadowMode
from .observer import Track, overflows_on_purpose
from .sites import last_line_of_the_user
from .twin_graph import Twin, compile_twin, without_draws

NAME = "torch.compile"
_SHOWN_OPERATORS = 12
_NOT_WORTH_NAMING = re.compile(r"getitem|convert_element_type|clone|_unsafe_view|sym_.*")


@dataclass
class _Graph:
    """What is kept about one compiled graph."""

    #: None if it was loaded without its source, as from an artifact.
    eager: EagerGraph | None
    direction: str = "compiled"
    track: Track | None = None
    twin: Twin | None = None


class CompiledGraphs:
    """Follows Inductor, once the program has imported it."""

    def __init__(self, mode: ShadowMode) -> None:
        self._mode = mode
        self._observer = mode.observer
        #: By the identity of the compiled graph. An attribute of that would end up in Inductor's cache.
        self._graphs: dict[int, _Graph] = {}

    def install(self) -> None:
        once_imported("torch._inductor.compile_fx", self._keep_sources)
        once_imported("torch._inductor.output_code", self._follow_calls)
        once_imported("torch._functorch._aot_autograd.autograd_cache", _trace_again)

    def _keep_sources(self, module: Any) -> None:
        """Copy each graph on its way to the compiler, or to the cache of compiled kernels."""
        compile_graph = getattr(module, "_compile_fx_inner", None)
        if compile_graph is None:
            return

        @functools.wraps(compile_graph)
        def compile_and_keep(source: Any, *args: Any, **kwargs: Any) -> Any:
            graph = _Graph(None, "backward" if kwargs.get("is_backward") else "forward")
            twin_source = None
            with contextlib.suppress(Exception):  # The graph then counts as not checked.
                eager = graph.eager = EagerGraph(source)
                if any(map(is_fused_draw, eager.nodes)) and not eager.is_mostly_behind(eager.outputs_without_draws()):
                    twin_source = without_draws(source)
            compiled = compile_graph(source, *args, **kwargs)
            with contextlib.suppress(TypeError):  # Compiling ahead of time gives a path.
                self._remember(compiled, graph)
            if twin_source is not None and isinstance(compiled, module.CompiledFxGraph):
                graph.twin = compile_twin(twin_source, compile_graph, args, kwargs)
            return compiled

        module._compile_fx_inner = compile_and_keep

    def _remember(self, compiled: Any, graph: _Graph) -> _Graph:
        weakref.finalize(compiled, self._graphs.pop, id(compiled), None)
        self._graphs[id(compiled)] = graph
        return graph

    def _follow_calls(self, module: Any) -> None:
        call = module.CompiledFxGraph.__call__

        @hide_from_compiler
        def call_and_check(compiled: Any, inputs: list[Any]) -> Any:
            return self._run(compiled, inputs, functools.partial(call, compiled, inputs))

        module.CompiledFxGraph.__call__ = call_and_check

    def _run(self, compiled: Any, inputs: list[Any], call: Callable[[], Any]) -> Any:
        mode = self._mode
        if mode.device_type not in compiled.device_types or is_tracing():
            return call()
        if mode.capture is not None:
            mode.capture.give_up("it holds a compiled graph")
            return call()
        graph = self._graphs.get(id(compiled)) or self._remember(compiled, _Graph(None))
        track = graph.track = graph.track or self._track_of(graph, compiled, inputs)
        is_replayed = getattr(compiled, "cudagraph_info", None) is not None

        def run() -> Any:
            with self._inside_graph(is_replayed=is_replayed):
                return call()

        mode.watch.catch_up()  # The graph may reuse the memory of its inputs.
        prepare = functools.partial(self._prepare, graph, inputs, is_replayed=is_replayed)
        passes = track.passes
        outputs = self._observer.run_kernel(track, run, prepare, self._observer.allowances.graphs)
        # The later outputs of a forward graph are what it saves for the backward one.
        results = tensors_in(outputs if graph.direction == "backward" else outputs[:1])
        mode.watch.add_results(track, results, was_compared=track.passes > passes)
        return outputs

    def _track_of(self, graph: _Graph, compiled: Any, inputs: list[Any]) -> Track:
        device = torch.device(self._mode.device_type)
        if device.type == "cuda":
            device = torch.device("cuda", min(compiled.device_idxs, default=0))
        steps = [node for node in graph.eager.nodes if _name_of(node)] if graph.eager else []
        description = f"{NAME}({graph.direction} graph of {len(steps)} operator calls)" if steps else f"{NAME}(a graph)"
        work = max(graph.eager.work_of() if graph.eager else 0, sum(tensor.numel() for tensor in tensors_in(inputs)))
        count = self._observer.count_of("compiled", NAME)
        return Track(NAME, description, device, count, work, may_overflow=overflows_on_purpose(tensors_in(inputs)))

    @contextlib.contextmanager
    def _inside_graph(self, *, is_replayed: bool) -> Iterator[None]:
        """Keep the probe's tensors out of a graph's memory. Inductor counts all that is in a replayed graph's pool."""
        thread = self._mode.thread
        was_inside = thread.in_compiled_graph
        thread.in_compiled_graph = True
        try:
            with _disable_current_modes() if is_replayed else contextlib.nullcontext():
                yield
        finally:
            thread.in_compiled_graph = was_inside

    def _prepare(self, graph: _Graph, inputs: list[Any], *, is_replayed: bool) -> Callable[[Any], str | None]:
        """Copy the inputs, which the compiled graph may change or use as buffers. It also empties their list."""
        eager = graph.twin.eager if graph.twin else graph.eager
        track = graph.track
        assert track
        if eager is None:
            raise NotComparable("its source graph is not known")
        updated = {place: inputs[place] for place in eager.updates.values()}
        kept = _copies_of(inputs, eager)

        def check(outputs: Sequence[Any]) -> str | None:
            if graph.twin:
                compiled = _run_twin(graph.twin, kept, track.device)
            else:
                compiled = eager.compiled_values(outputs, updated)
            if is_replayed and not track.passes:  # The mode never sees the library calls of such a graph.
                self._has_wrong_operator(eager, kept, compiled, track.device)
            mismatch = _find_mismatch(eager, kept, compiled, track.device)
            if mismatch and self._has_wrong_operator(eager, kept, compiled, track.device):
                raise NotComparable("an operator of its eager run is wrong")
            return (
                f"with a pattern in place of its random numbers, and {mismatch}"
                if mismatch and graph.twin
                else mismatch
            )

        return check

    def _has_wrong_operator(self, eager: EagerGraph, inputs: list[Any], compiled: Any, device: Any) -> bool:
        """Run the graph eagerly with each call compared on the CPU, which tells whose fault a mismatch is."""
        with self._mode.comparing_every_call():
            eager.run(inputs, compiled, lambda *_: None, device, None)
        return any(_name_of(node) in self._observer.wrong_operators for node in eager.nodes)


def _trace_again(module: ModuleType) -> None:
    """Make AOTAutograd's cache miss, since it holds no source graphs. The kernels still come from Inductor's cache."""
    cache = getattr(module, "AOTAutogradCache", None)
    look_up = getattr(cache, "_lookup", None)
    if cache is None or look_up is None:
        return

    def look_up_artifacts_only(*args: Any, **kwargs: Any) -> Any:
        is_for_compiling = sys._getframe(1).f_globals is vars(module)
        return None if is_for_compiling else look_up(*args, **kwargs)

    cache._lookup = staticmethod(look_up_artifacts_only)


def _run_twin(twin: Twin, inputs: list[Any], device: Any) -> dict[Any, Tensor]:
    """Run a twin on copies of the inputs. It may still draw seeds, which must not cost the program its next numbers."""
    copies = _copies_of(inputs, twin.eager)
    updated = {place: copies[place] for place in twin.eager.updates.values()}
    with contextlib.suppress(NotComparable), refusing_randomness(device):
        outputs = twin.compiled.current_callable(copies)
    return twin.eager.compiled_values(outputs, updated)


def _copies_of(inputs: list[Any], eager: EagerGraph) -> list[Any]:
    updates = eager.updates.values()
    return [value if _stays(value) and place not in updates else _copy(value) for place, value in enumerate(inputs)]


def _stays(value: Any) -> bool:
    return not torch.is_tensor(value) or isinstance(value, torch.nn.Parameter)


def _copy(value: Any) -> Any:
    """Copy a tensor with its strides, gaps and overlaps included."""
    if not torch.is_tensor(value) or not value.numel():
        return value
    extent = 1 + sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
    return value.detach().as_strided([extent], [1]).clone().as_strided(value.shape, value.stride())


def _find_mismatch(eager: EagerGraph, inputs: list[Any], compiled: dict[Any, Tensor], device: Any) -> str | None:
    approximation = Approximation()

    visited = []

    def compare(node: Any, got: Tensor, want: Tensor, traits: Traits) -> None:
        visited.append(node)
        approximation.compare(node, got, want, traits.precision, may_jump=traits.may_jump)

    def note_trial(node: Any, _got: Tensor, want: Tensor, _traits: Traits) -> None:
        approximation.note_trial(node, want)

    def run_trial(seed: int) -> None:
        if seed == 0:
            with contextlib.suppress(RuntimeError):  # An operator may refuse a mix of dtypes.
                eager.run(inputs, compiled, note_trial, device, None, as_if_fused=True)
        eager.run(inputs, compiled, note_trial, device, Nudger(seed))

    unknown = eager.run(inputs, compiled, compare, device, None)
    mismatch = approximation.first_mismatch(run_trial)
    if mismatch is not None:
        node, detail = mismatch
        sources = list(eager.sources_of([node], compiled))
        return f"against the same graph run eagerly, {_describe_output(sources)} {detail}"
    if unknown and not (visited and eager.is_mostly_behind(visited)):
        raise NotComparable("most of its results are random, or depend on other processes")
    return None


def _describe_output(sources: list[Any]) -> str:
    """Name the operators that compute an output, one of which is at fault, and the user's lines that call them."""
    names = list(dict.fromkeys(filter(None, map(_name_of, sources))))
    lines = dict.fromkeys(filter(None, (last_line_of_the_user(node.meta["stack_trace"] or "") for node in sources)))
    text = f"the result of {', '.join(reversed(names[:_SHOWN_OPERATORS])) or 'a copy'}"
    if len(names) > _SHOWN_OPERATORS:
        text += f" and {len(names) - _SHOWN_OPERATORS} more"
    return f"{text} (from {', '.join(list(lines)[:3])})" if lines else text


def _name_of(node: Any) -> str | None:
    """Name a node's operator, unless it only rearranges values."""
    if not is_step(node):
        return None
    name = str(node.target.name()).partition(".")[0].removeprefix("aten::").removeprefix("prims::")
    return None if _NOT_WORTH_NAMING.fullmatch(name) else name.replace("::", ".")
