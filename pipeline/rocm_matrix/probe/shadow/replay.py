"""Comparing the replay of a captured graph with the same calls run eagerly.

A capture is recorded without keeping its tensors alive, since the graph reuses their memory.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves, tree_map_only

from ..comparison.call import Call, NotComparable, tensors_in
from ..comparison.isolation import hide_from_compiler, plain_torch
from ..comparison.operators import Operator
from ..comparison.precision import EXACT, coarsest, precision_of
from ..comparison.references.foreign import works_with_other_processes
from ..comparison.rerun import draws_random_numbers
from ..lazy import Tensor
from .approximate import Approximation, Nudger
from .eager_graph import Traits, is_specified
from .mode import ShadowMode
from .native_calls import NativeCalls
from .observer import Track

NAME = "CUDAGraph.replay"


@dataclass(frozen=True)
class _View:
    """A tensor of the capture."""

    memory: StorageWeakRef
    dtype: Any
    device: Any
    layout: tuple[int, tuple[int, ...], tuple[int, ...]]

    @classmethod
    def of(cls, tensor: Tensor) -> _View:
        layout = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
        return cls(StorageWeakRef(tensor.untyped_storage()), tensor.dtype, tensor.device, layout)

    def on(self, storage: Any) -> Tensor:
        return torch.empty(0, dtype=self.dtype, device=self.device).set_(storage, *self.layout)


@dataclass(frozen=True)
class _Step:
    name: str
    function: Callable[..., Any]
    #: The positional and the named arguments, with a `_View` for each tensor on the device.
    arguments: Any
    #: The tensors that it returns, and the arguments that it may change.
    results: list[_View]
    changed: list[_View]
    traits: Traits
    is_random: bool = False

    def inputs(self) -> list[_View]:
        return [leaf for leaf in tree_leaves(self.arguments) if isinstance(leaf, _View)]


class Capture:
    """The calls that a graph was made from."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self.steps: list[_Step] = []
        self.gap: str | None = None
        self.track: Track | None = None
        self.native_calls = NativeCalls()

    def give_up(self, reason: str) -> None:
        self.gap = self.gap or reason

    def note_allocation(self, overload: Any, result: Any) -> None:
        if "empty" in overload.name() and type(result) is torch.Tensor and self._is_on_device(result):
            view = _View.of(result)
            self.steps.append(_Step("empty", functools.partial(_unwritten, view), ((), {}), [view], [], Traits()))

    def run_operator(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        """Run a call into the capture, and record it. Whatever its kernel calls is a part of it."""
        call = Call.bind(operator, args, kwargs)
        result = self.run_unrecorded(functools.partial(operator.function, *args, **kwargs))
        results = tensors_in([result])
        if operator.foreign and works_with_other_processes():
            self.give_up(f"{operator.name} may depend on other processes")
        if any(not self._is_on_device(tensor) and tensor.dim() for tensor in [*call.tensors(), *results]):
            self.give_up("it copies to or from the host")
        if any(tensor.layout != torch.strided or tensor.is_conj() for tensor in [*call.tensors(), *results]):
            self.give_up("it has sparse or conjugate tensors")
        if self.gap is None:
            changed = tensors_in(call[name] for name in operator.written)
            dtype = next((tensor.dtype for tensor in [*results, *changed]), torch.int64)
            step = _Step(
                name=operator.family,
                function=operator.overload,
                arguments=self._viewed(args, kwargs),
                results=list(map(_View.of, results)),
                changed=list(map(_View.of, changed)),
                traits=Traits(precision_of(call, dtype, self.device)),
                is_random=draws_random_numbers(call),
            )
            self.steps.append(step)
        return result

    def run_launch(self, name: str, launch: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run a Triton launch into the capture, and record it. It may change any of its tensors."""
        is_part_of_an_operator = self.native_calls.is_paused
        result = self.run_unrecorded(functools.partial(launch, *args, **kwargs))
        if not is_part_of_an_operator:
            tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
            changed = [_View.of(tensor) for tensor in tensors if not isinstance(tensor, torch.nn.Parameter)]
            traits = Traits(coarsest(tensor.dtype for tensor in tensors))
            function = functools.partial(_without_result, launch)
            self.steps.append(_Step(name, function, self._viewed(args, kwargs), [], changed, traits))
        return result

    def run_unrecorded(self, run: Callable[[], Any]) -> Any:
        was_paused = self.native_calls.is_paused
        self.native_calls.is_paused = True
        try:
            return run()
        finally:
            self.native_calls.is_paused = was_paused

    def end(self) -> None:
        self.native_calls.stop()
        if self.native_calls.was_made:
            self.give_up("an extension may have added kernels to it")

    def prepare(self) -> Callable[[Any], str | None]:
        """Copy the tensors from outside that a replay is about to change, and return the check of that replay."""
        if self.gap:
            raise NotComparable(self.gap)
        made = set()
        outside: dict[StorageWeakRef, Any] = {}
        for step in self.steps:
            outside |= {view.memory: _alive(view) for view in step.inputs() if view.memory not in made}
            made |= {view.memory for view in step.results if view.memory not in outside}
        changed = {view.memory for step in self.steps for view in step.changed} & outside.keys()
        start = {memory: storage for memory, storage in outside.items() if storage is not None}
        start |= {memory: start[memory].clone() for memory in changed & start.keys()}
        return lambda _: self._find_mismatch(start, changed)

    def last_results(self) -> list[Tensor]:
        """Return the last floating-point tensor that the graph writes and the program can still read, if any."""
        for step in reversed(self.steps):
            for view in [] if step.name == "empty" else [*step.results[:1], *step.changed[:1]]:
                storage = _alive(view) if view.dtype.is_floating_point else None
                if storage is not None:
                    with plain_torch():
                        return [view.on(storage)]
        return []

    def _is_on_device(self, tensor: Tensor) -> bool:
        return bool(tensor.device.type == self.device.type)

    def _viewed(self, args: Any, kwargs: Any) -> Any:
        """Replace each tensor by its view. A number on the host is a part of the graph, and so is copied."""
        return tree_map_only(
            torch.Tensor, lambda each: _View.of(each) if self._is_on_device(each) else each.clone(), (args, kwargs)
        )

    def _find_mismatch(self, start: dict[StorageWeakRef, Any], changed: set[StorageWeakRef]) -> str | None:
        def run(nudger: Nudger | None) -> Iterator[tuple[tuple[str, _View], Tensor, Traits]]:
            copies = {memory: storage.clone() if memory in changed else storage for memory, storage in start.items()}
            return self._run_eagerly(copies, nudger)

        def run_trial(seed: int) -> None:
            for key, want, _ in run(Nudger(seed)):
                approximation.note_trial(key, want)

        approximation = Approximation()
        for key, want, traits in run(None):
            approximation.compare(key, key[1].on(_alive(key[1])), want, traits.precision, may_jump=False)
        mismatch = approximation.first_mismatch(run_trial)
        if mismatch is not None:
            (name, _), detail = mismatch
            return f"against the same calls run eagerly, the result of {name} {detail}"
        if not approximation.compared:
            raise NotComparable("its results are random, or its inputs are gone")
        return None

    def _run_eagerly(
        self, storages: dict[StorageWeakRef, Any], nudger: Nudger | None
    ) -> Iterator[tuple[tuple[str, _View], Tensor, Traits]]:
        """Run all steps whose inputs are known. Yield each result that the program can still read, with its maker."""
        last_step = {view.memory: step for step in self.steps for view in [*step.inputs(), *step.results]}
        traits: dict[StorageWeakRef, Traits] = {}
        written: dict[_View, str] = {}
        for step in self.steps:
            inputs = step.inputs()
            joined = functools.reduce(
                Traits.joined, [traits.get(view.memory, step.traits) for view in inputs], step.traits
            )
            if step.is_random or any(view.memory not in storages for view in inputs):
                for view in step.changed:
                    storages.pop(view.memory, None)
                continue
            _run_step(step, storages, nudger)
            specified = [view for index, view in enumerate(step.results) if is_specified(step.name, index)]
            for view in [*specified, *step.changed]:
                traits[view.memory] = joined
                written[view] = step.name
            for view in [*inputs, *step.results]:
                if last_step[view.memory] is step and view.memory.expired():
                    storages.pop(view.memory, None)
        for view, name in written.items():
            if name != "empty" and view.memory in storages and not view.memory.expired():
                yield (name, view), view.on(storages[view.memory]), traits[view.memory]


def _run_step(step: _Step, storages: dict[StorageWeakRef, Any], nudger: Nudger | None) -> None:
    changed = {view.memory for view in step.changed}

    def tensor_of(view: _View) -> Tensor:
        tensor = view.on(storages[view.memory])
        if nudger is None or view.memory in changed or step.traits.precision is EXACT or not tensor.is_contiguous():
            return tensor
        return nudger.nudged(tensor, step.traits.precision)

    args, kwargs = tree_map_only(_View, tensor_of, step.arguments)
    for view, result in zip(step.results, tensors_in([step.function(*args, **kwargs)]), strict=True):
        if view.memory in changed:
            continue
        if _View.of(result).layout != view.layout:
            raise NotComparable(f"{step.name} lays out its result in another way outside a capture")
        storages[view.memory] = result.untyped_storage()


def _without_result(launch: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    launch(*args, **kwargs)


def _unwritten(view: _View) -> Tensor:
    """Make a tensor whose elements allow any value, until something is written to them."""
    _, shape, strides = view.layout
    tensor = torch.empty_strided(shape, strides, dtype=view.dtype, device=view.device)
    return tensor.fill_(math.nan if view.dtype.is_floating_point else 0)


def _alive(view: _View) -> Any:
    """Return a tensor's memory, or None if the program has let go of it."""
    return torch.UntypedStorage._new_with_weak_ptr(view.memory.cdata)


def follow_graphs(mode: ShadowMode) -> None:
    """Record the program's captures, and check their replays. Inductor's own are checked as compiled graphs."""
    graph_class = torch.cuda.graphs.CUDAGraph
    begin, end, replay = graph_class.capture_begin, graph_class.capture_end, graph_class.replay
    captures: weakref.WeakKeyDictionary[Any, Capture] = weakref.WeakKeyDictionary()
    observer = mode.observer

    @hide_from_compiler
    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
        mode.watch.catch_up()
        begin(graph, *args, **kwargs)
        if not mode.thread.in_compiled_graph:
            mode.capture = captures[graph] = Capture(torch.device("cuda", torch.cuda.current_device()))

    @hide_from_compiler
    def capture_end(graph: Any) -> None:
        if mode.capture is not None:
            mode.capture.end()
            mode.capture = None
        end(graph)

    @hide_from_compiler
    def replay_and_check(graph: Any) -> None:
        capture = captures.get(graph)
        if capture is None or mode.capture is not None:
            replay(graph)
            return
        if capture.track is None:
            calls = [step for step in capture.steps if step.name != "empty"]
            work = sum(math.prod(view.layout[1]) for step in calls for view in step.inputs())
            description = f"{NAME}(a graph of {len(calls)} calls)"
            capture.track = Track(NAME, description, capture.device, observer.count_of("replay", NAME), work)
        mode.watch.catch_up()
        track = capture.track
        passes = track.passes
        observer.run_kernel(track, functools.partial(replay, graph), capture.prepare, observer.allowances.graphs)
        mode.watch.add_results(track, capture.last_results(), was_compared=track.passes > passes)

    graph_class.capture_begin = capture_begin
    graph_class.capture_end = capture_end
    graph_class.replay = replay_and_check
