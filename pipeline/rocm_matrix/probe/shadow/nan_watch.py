"""Finding the first call that makes a NaN, also among calls that are too familiar to be compared again."""

from __future__ import annotations

import enum
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..comparison.call import Call, tensors_in
from ..comparison.comparer import Comparer
from ..comparison.ledger import Entry
from ..comparison.mode import Seen
from ..comparison.operators import Operator
from ..deviation import is_inexact
from ..lazy import Tensor

# These only move, choose or bound values, so they cannot make a NaN or an infinity.
_HARMLESS = re.compile(
    r"cat|stack|clone|index|index_select|gather|embedding|where|masked_fill|fill|zero|(new_)?(zeros|ones|full)(_like)?"
    r"|relu|neg|abs|clamp.*|threshold_backward|.*max_pool.*|upsample_nearest.d|.*_pad.*|(slice|select)_backward"
    r"|flip|roll|repeat|tri[lu]|sort|topk|a?max|a?min|tanh|sigmoid|_foreach_(zero|copy)"
)
# The rows beyond the last group are left unwritten.
_PARTLY_UNWRITTEN = ("_grouped_mm", "_scaled_grouped_mm")
_CONVERSIONS = ("_to_copy", "copy")
_WATCHED_DTYPES = {torch.float32, torch.float16, torch.bfloat16, torch.float64}
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_MOST_PENDING = 2048


class _Worst(enum.IntEnum):
    """The worst value in some tensors. Minus infinity is an ordinary mask, and counts as finite."""

    FINITE = 0
    INFINITE = 1
    NAN = 2


class NanWatch:
    """Looks at the largest element of each call's output, which is NaN if any is."""

    def __init__(self, comparer: Comparer, *, can_defer: bool) -> None:
        """With `can_defer`, familiar calls are looked at in batches, so that the program need not wait for the GPU."""
        self._comparer = comparer
        self._can_defer = can_defer
        self._pending: list[tuple[Operator, Seen, Tensor]] = []
        self._streams: set[tuple[Any, int]] = set()
        self._found_nan = False
        self._found_overflow = False

    def run_new(self, call: Call, seen: Seen, run: Callable[[], Any]) -> Any:
        """Run and watch a call that `run` also compares."""
        self.catch_up()
        if self._found_nan or call.operator.family in _PARTLY_UNWRITTEN:
            return run()
        return self._run_closely(call.operator, seen, lambda: call, run, compared=True)

    def run_seen(self, operator: Operator, seen: Seen, args: Any, kwargs: Any, run: Callable[..., Any]) -> Any:
        """Run and watch a familiar call. `run` takes the other arguments of this method."""
        if self._found_nan or _is_harmless(operator.family):
            return run(operator, seen, args, kwargs)
        if not self._can_defer:
            bind = functools.partial(Call.bind, operator, args, kwargs)
            run_call = functools.partial(run, operator, seen, args, kwargs)
            return self._run_closely(operator, seen, bind, run_call, compared=False)
        result = run(operator, seen, args, kwargs)
        outputs = _main_outputs(operator, args, result)
        if outputs:
            self._pending.append((operator, seen, _peak(outputs)))
            self._streams.add(_current_stream(seen.device))
        # A result on the host means that the program has just waited for the GPU, so looking costs little.
        if len(self._pending) >= _MOST_PENDING or (outputs and outputs[0].is_cpu and seen.device.index is not None):
            self.catch_up()
        return result

    def catch_up(self) -> None:
        """Look at the calls that were deferred."""
        pending = self._pending
        streams = self._streams
        self._pending = []
        self._streams = set()
        for device, stream in streams:
            if (device, stream) != _current_stream(device):
                torch.cuda.synchronize(device)
        for (operator, seen, _), peak in zip(pending, _fetch([peak for _, _, peak in pending]), strict=True):
            worst = _classify(peak)
            if worst is _Worst.NAN and operator.family in _CONVERSIONS:
                self._can_defer = False  # The NaN came from outside, so from now on each call's inputs matter.
                return
            if self._is_news(worst):
                seen.attempts = 1
                self._report(operator, seen, worst, "its inputs were not kept, so that call was not compared")

    def _run_closely(
        self, operator: Operator, seen: Seen, bind: Callable[[], Call], run: Callable[[], Any], *, compared: bool
    ) -> Any:
        """Run a call, and if its output is worse than its inputs, report it."""
        changed = bind() if operator.written else None
        before = _Worst.FINITE
        if changed is not None:
            read_and_written = [name for name in operator.written if name not in operator.overwritten]
            before = _worst(tensors_in(changed[name] for name in read_and_written))
        result = run()
        after = _worst(_main_outputs(operator, list(changed.arguments.values()) if changed else (), result))
        if not self._is_news(after):
            return result

        call = bind()
        unchanged = tensors_in(value for name, value in call.arguments.items() if name not in operator.written)
        numbers = [value for value in call.arguments.values() if isinstance(value, float)]
        inputs = max(before, _worst(unchanged), *map(_classify, numbers))
        has_unwatched_input = any(
            is_inexact(tensor.dtype) and tensor.dtype not in _WATCHED_DTYPES for tensor in unchanged
        )
        if inputs >= after or has_unwatched_input:
            self._can_defer = self._can_defer and after is not _Worst.NAN
            return result
        if not compared and not operator.written:
            self._comparer.compare(call, result, seen.device)
        self._report(operator, seen, after, _describe_inputs(inputs, unchanged))
        return result

    def _is_news(self, worst: _Worst) -> bool:
        if self._found_nan:
            return False
        return worst is _Worst.NAN or (worst is _Worst.INFINITE and not self._found_overflow)

    def _report(self, operator: Operator, seen: Seen, worst: _Worst, about_inputs: str) -> None:
        if worst is _Worst.NAN:
            self._found_nan = True
            self._comparer.record(Entry("nan", operator.name, seen.description, about_inputs))
        else:
            self._found_overflow = True
            self._comparer.record(Entry("overflow", operator.name, seen.description, about_inputs))


@functools.cache
def _is_harmless(family: str) -> bool:
    return family in _PARTLY_UNWRITTEN or bool(_HARMLESS.fullmatch(family))


def _main_outputs(operator: Operator, args: Sequence[Any], result: Any) -> list[Tensor]:
    """Pick the outputs to look at. Later ones are often workspaces, except for gradients and lists of results."""
    if type(result) is torch.Tensor:
        return _watchable([result])
    if result is None and operator.written:
        result = args[0]
    if isinstance(result, tuple) and not operator.family.endswith("_backward"):
        result = result[0]
    return _watchable(tensors_in([result]))


def _watchable(tensors: list[Tensor]) -> list[Tensor]:
    return [
        tensor
        for tensor in tensors
        if type(tensor) in _PLAIN_TYPES and tensor.dtype in _WATCHED_DTYPES and _is_dense(tensor) and tensor.numel()
    ]


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def _peak(tensors: list[Tensor]) -> Tensor:
    """Start computing the largest element of some tensors that are on one device."""
    if len(tensors) == 1:
        return tensors[0].amax()
    return torch.stack(torch._foreach_norm(tensors, math.inf)).max()


def _current_stream(device: Any) -> tuple[Any, int]:
    if device.index is None:  # The CPU.
        return device, 0
    return device, torch._C._cuda_getCurrentRawStream(device.index)


def _fetch(peaks: list[Tensor]) -> list[float]:
    """Bring numbers to the CPU with one copy for each device."""
    values: dict[int, float] = {}
    for device in {peak.device for peak in peaks}:
        places = [place for place, peak in enumerate(peaks) if peak.device == device]
        values.update(zip(places, torch.stack([peaks[place] for place in places]).tolist(), strict=True))
    return [values[place] for place in range(len(peaks))]


def _worst(tensors: list[Tensor]) -> _Worst:
    return max((_classify(_peak([tensor]).item()) for tensor in _watchable(tensors)), default=_Worst.FINITE)


def _classify(peak: float) -> _Worst:
    if math.isnan(peak):
        return _Worst.NAN
    return _Worst.INFINITE if peak == math.inf else _Worst.FINITE


def _describe_inputs(worst: _Worst, tensors: list[Tensor]) -> str:
    if worst is _Worst.INFINITE:
        return "an input held infinity"
    if any(tensor.min().item() == -math.inf for tensor in _watchable(tensors)):
        return "an input held minus infinity"
    return "its inputs were finite"
