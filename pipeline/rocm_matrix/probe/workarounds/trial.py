"""The worker's steps of the search for a workaround: outlining a call, and running it with some workarounds."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..comparison import call as compared
from ..comparison import comparing_mode
from ..comparison.canonical import canonical_form
from ..comparison.intermittence import GROSS_DIFFERENCE
from ..comparison.ledger import Ledger
from ..comparison.operators import operator_of
from ..comparison.precision import precision_of
from ..comparison.rerun import worst_difference
from ..context import CheckContext
from ..lazy import Tensor
from ..outcomes import Metrics, Wrong
from . import end_to_end, varying
from .runtime.calls import LAYERS, Call, Unfit, buffer_names, is_inexact, tensors_in
from .runtime.dispatch import Installation, gpu_name
from .runtime.ways import WAYS
from .samples import Sample, read_sample
from .variation import Attempt, Demands, Outline, Variation

_BACKENDS = {"flash": "FLASH_ATTENTION", "efficient": "EFFICIENT_ATTENTION", "cudnn": "CUDNN_ATTENTION"}
_KERNELS_OF_LAYERS = re.compile(r".*(attention|rnn|_norm).*")
_DROPOUT_RATES = ("dropout", "dropout_p")
_TIMED_RUNS = 5
_SHORTEST_TIMING_SECONDS = 0.002
_LONGEST_TIMING_SECONDS = 0.5
_LONGEST_REPEATING_SECONDS = 20


def outline(repro: str, changes: Sequence[Mapping[str, Any]], device: str) -> Metrics:
    """Describe the call of a repro script, after some variations."""
    sample = _varied(repro, changes, device)
    call = sample.call
    ways = {name: way for name, way in WAYS.items() if not way.operators or call.name in way.operators}
    if call.name in LAYERS or call.operator not in torch._decomp.decomposition_table:
        del ways["decomposition"]
    # The CPU's float64 is the reference.
    dtypes = [dtype for dtype in varying.DTYPES if device != "cpu" or dtype != torch.float64]
    described = Outline(
        operator=str(call.operator).removeprefix("aten.").removesuffix(".default"),
        dtype=compared.dtype_name(call.dtype),
        kind=call.kind,
        text=_as_compared(call).describe(),
        extents=varying.extents_of(call),
        ways={name: way.how for name, way in ways.items()},
        general_ways=tuple(name for name, way in ways.items() if way.is_general),
        other_dtypes=tuple(compared.dtype_name(each) for each in dtypes if each != call.dtype and call.dtype in dtypes),
        relatives=varying.relatives_of(call),
        guises=varying.guises_of(call),
        hard_values=varying.hard_values_of(call),
        times=sample.times,
        torch=str(torch.__version__),
        gpu=gpu_name(torch.device(device)),
    )
    return dataclasses.asdict(described)


def attempt(
    repro: str,
    changes: Sequence[Mapping[str, Any]],
    device: str,
    workarounds: Sequence[Mapping[str, Any]],
    demands: Mapping[str, Any],
) -> Metrics:
    """Run a call with some workarounds, and judge or time it."""
    asked = Demands(**demands)
    trial = _Trial(_varied(repro, changes, device), CheckContext(device))
    with contextlib.closing(Installation(workarounds, gpu_name(torch.device(device)))) as installed, trial.backends():
        if asked.has_candidate:
            installed.workarounds[0].is_on_trial = True
        try:
            ended = trial.judge(asked.repeats, asked.is_small) if asked.is_judged else Attempt("unjudged")
            if asked.is_timed and (ended.verdict in ("right", "wrong") or not asked.is_judged):
                ended = dataclasses.replace(ended, seconds=trial.seconds(), memory_bytes=trial.memory_bytes())
        except Unfit:
            ended = Attempt("unfit")
        served_by = tuple(place for place, each in enumerate(installed.workarounds) if each.has_served)
    return dataclasses.asdict(dataclasses.replace(ended, served_by=served_by))


def _varied(repro: str, changes: Sequence[Mapping[str, Any]], device: str) -> Sample:
    return functools.reduce(varying.vary, [Variation(**change) for change in changes], read_sample(repro, device))


def _as_compared(call: Call) -> compared.Call:
    return compared.Call(operator_of(call.operator), call.arguments)


class _Trial:
    def __init__(self, sample: Sample, context: CheckContext) -> None:
        self._sample = sample
        self._context = context
        self._is_layer = sample.call.name in LAYERS

    def backends(self) -> contextlib.AbstractContextManager[Any]:
        """Let torch choose the fused attention that had the fault."""
        if not self._sample.backend:
            return contextlib.nullcontext()
        from torch.nn.attention import SDPBackend, sdpa_kernel

        chosen: contextlib.AbstractContextManager[Any]
        chosen = sdpa_kernel([getattr(SDPBackend, _BACKENDS[self._sample.backend]), SDPBackend.MATH])
        return chosen

    def judge(self, repeats: int, is_small: bool) -> Attempt:
        """Compare the call. A layer with dropout must run as it is, and is then judged without."""
        rates = {name: 0.0 for name in _DROPOUT_RATES if self._is_layer and self._sample.call.get(name)}
        if rates:
            with_dropout = self._compare()
            if with_dropout.verdict not in ("right", "unjudged"):
                return with_dropout
            self._sample = dataclasses.replace(self._sample, call=self._sample.call.having(**rates))
        ended = self._compare()
        if ended.verdict in ("right", "wrong") and self._varies(repeats):
            return Attempt("wrong", ended.detail or "repeats of the call disagree", varies=True)
        if ended.verdict != "right" or not is_small:
            return ended
        return self._judge_end_to_end()

    def _compare(self) -> Attempt:
        ledger = Ledger()
        run = self._prepared()
        try:
            with comparing_mode(self._context, ledger) as mode, mode:
                run()
        except (torch.OutOfMemoryError, Unfit):
            raise
        except Exception as error:  # noqa: BLE001
            return Attempt("raised" if ledger.refusals else "invalid", str(error).strip().partition("\n")[0])
        if ledger.faults:
            return Attempt("wrong", ledger.faults[0].describe())
        gaps = [name for name, _ in ledger.not_compared if not self._is_layer or _KERNELS_OF_LAYERS.fullmatch(name)]
        return Attempt("unjudged", ledger.describe_gaps()) if gaps or not ledger.compared else Attempt("right")

    def _prepared(self) -> functools.partial[Any]:
        """Put the call on the device, and return what runs it. Buffers for its results start as NaN."""
        sample = self._sample
        call = sample.on(self._context.device)
        if sample.with_gradients:
            return functools.partial(end_to_end.with_gradients, call)
        names = buffer_names(sample.form)
        if not names:
            return functools.partial(call.run, sample.form)
        try:
            models = tensors_in(call.map_tensors(lambda tensor: tensor.to("meta")).run())
        except (RuntimeError, NotImplementedError):
            return functools.partial(call.run)
        buffers = [_spoil(torch.empty_like(model, device="cpu")).to(self._context.device) for model in models]
        return functools.partial(call.run, sample.form, **dict(zip(names, buffers, strict=False)))

    def _varies(self, repeats: int) -> bool:
        """Repeat the call. Each result is spoilt before it is freed, so that the next one gets used memory."""
        is_in_place = self._sample.form.overloadpacket.__name__.endswith("_")
        run = self._prepared()
        deadline = time.monotonic() + _LONGEST_REPEATING_SECONDS
        first: list[Tensor] = []
        for _ in range(repeats):
            results = tensors_in((self._prepared() if is_in_place else run)())[: None if self._is_layer else 1]
            copies = [result.detach().to("cpu", copy=True) for result in results]
            first = first or copies
            pairs = zip([*copies, *first], [*first, *copies], strict=True)  # In both directions, for a NaN in either.
            if any(worst_difference(copy, model, GROSS_DIFFERENCE) is not None for copy, model in pairs):
                return True
            if time.monotonic() > deadline:
                break
            if not self._sample.with_gradients:
                results = [_spoil(result.detach()) for result in results]
        return False

    def _judge_end_to_end(self) -> Attempt:
        """Judge the gradients where a way can change them, and measure the error.

        Below autograd, a way can change them only through results that are saved for the backward pass.
        """
        call = self._sample.call
        results = tensors_in(self._sample.on(self._context.device).run())
        saves_results = sum(map(is_inexact, results)) > 1 and "backward" not in call.name
        if self._is_layer or (saves_results and not canonical_form(_as_compared(call))):
            precision = precision_of(_as_compared(call), call.dtype, results[0].device)
            tolerance = _gradient_tolerance(call, precision.tolerance)
            try:
                mismatch = self._gradient_mismatch(self._context.device, tolerance)
                if mismatch and self._context.on_gpu and self._gradient_mismatch("cpu", tolerance):
                    return Attempt("unjudged", "the CPU's gradients are as inexact on these values")
            except RuntimeError as error:
                return Attempt("invalid", str(error).strip().partition("\n")[0])
            if mismatch:
                return Attempt("wrong", mismatch, only_gradients=not self._is_layer)
        return Attempt("right", error=end_to_end.relative_error(call, results[0]) if results else None)

    def _gradient_mismatch(self, device: str, tolerance: float) -> str:
        try:
            got = end_to_end.with_gradients(self._sample.on(device))
            end_to_end.require_right_gradients(self._sample.call, got, tolerance)
        except Wrong as wrong:
            return str(wrong)
        return ""

    def seconds(self) -> float:
        """Time the call. Short ones are queued in a row, as in a program. Other users of the GPU only add time."""
        run = self._prepared()

        def time_runs(count: int) -> float:
            self._context.synchronize()
            began = time.perf_counter()
            for _ in range(count):
                run()
            self._context.synchronize()
            return (time.perf_counter() - began) / count

        time_runs(1)  # A first call may search for its kernel.
        once = time_runs(1)
        if once > _LONGEST_TIMING_SECONDS:
            return once
        in_a_row = math.ceil(_SHORTEST_TIMING_SECONDS / once)
        return min(time_runs(in_a_row) for _ in range(_TIMED_RUNS))

    def memory_bytes(self) -> int | None:
        """Measure the GPU memory that the call needs beyond its inputs."""
        if not self._context.on_gpu:
            return None
        run = self._prepared()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return int(torch.cuda.max_memory_allocated() - before)


def _gradient_tolerance(call: Call, of_operator: float) -> float:
    """Allow float32 the error of TF32 where torch may use that, which it does by default in recurrent layers."""
    may_use_tf32 = call.dtype == torch.float32 and "hx" in call.arguments and torch.version.cuda
    return max(end_to_end.tolerance_of(torch.float16 if may_use_tf32 else call.dtype), of_operator)


def _spoil(tensor: Tensor) -> Tensor:
    return tensor.fill_(math.nan) if tensor.is_floating_point() else tensor
