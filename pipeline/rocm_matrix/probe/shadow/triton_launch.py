"""Comparing some programs of a Triton launch with Triton's own interpreter."""

from __future__ import annotations

import functools
import inspect
import math
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import torch

from ..comparison.call import NotComparable, describe_value, signature_of, tensors_in
from ..comparison.isolation import hide_from_compiler
from ..comparison.mode import is_tracing
from ..comparison.precision import Precision, coarsest, for_many_steps
from ..lazy import Tensor
from ..torch_import import once_imported
from . import triton_source
from .approximate import Approximation, Nudger
from .log import UNHOOKED
from .mode import ShadowMode
from .observer import Track, overflows_on_purpose

_MOST_BYTES = 1 << 29
_MOST_TRACKS = 20_000
_AUTOTUNER_CALL = "kernel_call"
# A program that reads what an atomic operation returns depends on the order of the programs.
_NEEDS_ORDER = re.compile(r"atomic_(cas|xchg)|[=(,]\s*[\w.]*atomic_")
_READS_RAW_BITS = re.compile(r"bitcast|pointer_type")


class TritonLaunches:
    """Follows Triton, once the program has imported it."""

    def __init__(self, mode: ShadowMode) -> None:
        self._mode = mode
        self._observer = mode.observer
        self._tracks: dict[Hashable, Track] = {}
        self._interpreter = _InterpreterProcess(self._observer.log.scratch_folder)

    def install(self) -> None:
        once_imported("triton.runtime.jit", self._follow_launches)

    def _follow_launches(self, module: Any) -> None:
        run = module.JITFunction.run

        @hide_from_compiler
        @functools.wraps(run)
        def run_and_check(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            is_timed = sys._getframe(1).f_code.co_name == _AUTOTUNER_CALL
            if kwargs.get("warmup") or is_timed or is_tracing():
                return run(kernel, *args, **kwargs)
            return self.launch(kernel, functools.partial(run, kernel), args, kwargs)

        module.JITFunction.run = run_and_check

    def launch(self, kernel: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run a launch, and check it if it is new or time allows."""
        mode = self._mode
        mode.triton_launches += 1
        if mode.capture is not None:
            return mode.capture.run_launch(kernel.__name__, run, args, kwargs)
        values = [*args, *kwargs.values()]
        tensors = [tensor for tensor in tensors_in(values) if tensor.device.type == mode.device_type]
        if not tensors or (tensors[0].is_cuda and torch.cuda.is_current_stream_capturing()):
            return run(*args, **kwargs)

        # Sizes and strides come with the tensors, and other numbers may change at every step.
        constants = [value for value, parameter in zip(args, kernel.params, strict=False) if parameter.is_constexpr]
        options = [value for value in kwargs.values() if not isinstance(value, float)]
        key = (id(kernel), signature_of([*tensors, *constants, *options]))
        track = self._tracks.get(key) or self._start_tracking(key, kernel, tensors)
        mode.watch.distrust()
        prepare = functools.partial(self._prepare, kernel, args, kwargs)
        launch = functools.partial(run, *args, **kwargs)
        passes = track.passes
        result = self._observer.run_kernel(track, launch, prepare, self._observer.allowances.triton_launches)
        site = self._observer.sites.current()
        mode.watch.nan_search.note_launch(track, site, tensors, was_compared=track.passes > passes)
        return result

    def _start_tracking(self, key: Hashable, kernel: Any, tensors: list[Tensor]) -> Track:
        if len(self._tracks) >= _MOST_TRACKS:
            self._tracks.clear()
        name = f"triton.{kernel.__name__}"
        description = f"{name}({', '.join(map(describe_value, tensors))})"
        count = self._observer.count_of("triton", kernel.__name__)
        work = sum(each.numel() for each in tensors)
        track = Track(name, description, tensors[0].device, count, work, may_overflow=overflows_on_purpose(tensors))
        self._tracks[key] = track
        return track

    def _prepare(self, kernel: Any, args: Any, kwargs: Any) -> Callable[[Any], str | None]:
        launch = _Launch(kernel, args, kwargs)
        return lambda _: launch.find_mismatch(self._interpreter)


class _Launch:
    """A launch, with a copy of all memory that it can reach from before it ran."""

    def __init__(self, kernel: Any, args: Any, kwargs: Any) -> None:
        signature = inspect.signature(kernel.fn)
        bound = signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in signature.parameters})
        bound.apply_defaults()
        grid = kwargs["grid"](dict(bound.arguments)) if callable(kwargs["grid"]) else kwargs["grid"]
        self._grid = [*map(int, grid), 1, 1][:3]

        #: Each storage as a flat tensor, and the name of the first argument that points into it.
        self._on_device: list[Tensor] = []
        self._names: list[str] = []
        self._functions: dict[int, Any] = {}
        self._kernel = triton_source.describe_value(kernel, self._functions)
        self._arguments = {name: self._describe(name, value) for name, value in bound.arguments.items()}
        self._source = "\n".join(function["source"] for function in self._functions.values())
        self._require_interpretable()
        self._before = [storage.to("cpu", copy=True) for storage in self._on_device]

    def find_mismatch(self, interpreter: _InterpreterProcess) -> str | None:
        programs = math.prod(self._grid)
        if not programs:
            return None
        precision = self._precision()
        answer = interpreter.ask(self._request(self._before, []))
        if "atomic_" in self._source and len(answer["programs"]) < programs:
            raise NotComparable("too many of its programs add to the same elements")

        approximation = Approximation()
        for place, (indices, want) in enumerate(answer["written"]):
            storage = self._on_device[place]
            if len(indices):
                got = storage[indices.to(storage.device)].cpu()
                approximation.compare(place, got, want, precision, may_jump=not got.is_floating_point())

        def run_trial(seed: int) -> None:
            nudger = Nudger(seed)
            nudged = [nudger.nudged(_widened(storage), precision) for storage in self._before]
            trial = interpreter.ask(self._request(nudged, answer["programs"]))
            for place, (indices, values) in enumerate(trial["written"]):
                if torch.equal(indices, answer["written"][place][0]):
                    approximation.note_trial(place, values)

        mismatch = approximation.first_mismatch(run_trial)
        if mismatch is None:
            return None
        place, detail = mismatch
        interpreted = f"{len(answer['programs']):,} of its {programs:,} programs"
        return f"against Triton's interpreter on {interpreted}, what they write to {self._names[place]} {detail}"

    def _describe(self, name: str, value: Any) -> tuple[str, Any]:
        if not torch.is_tensor(value):
            return triton_source.describe_value(value, self._functions)
        whole = torch.empty(0, dtype=value.dtype, device=value.device).set_(value.untyped_storage())
        for place, known in enumerate(self._on_device):
            if known.data_ptr() == whole.data_ptr() and len(known):
                if known.dtype != whole.dtype:
                    raise NotComparable("it sees one memory under two dtypes")
                return "tensor", (place, value.storage_offset())
        self._on_device.append(whole)
        self._names.append(name)
        return "tensor", (len(self._on_device) - 1, value.storage_offset())

    def _require_interpretable(self) -> None:
        dtypes = {storage.dtype for storage in self._on_device}
        if sum(storage.nbytes for storage in self._on_device) > _MOST_BYTES:
            raise NotComparable("too large")
        if _NEEDS_ORDER.search(self._source):
            raise NotComparable("its programs wait for each other")
        if any(dtype.is_floating_point and dtype.itemsize == 1 for dtype in dtypes) or "float8" in self._source:
            raise NotComparable("the interpreter rounds float8 in another way")
        if re.search(r"(?<!\.)\bbfloat16", self._source):
            raise NotComparable("the interpreter computes wrongly in bfloat16")
        if _READS_RAW_BITS.search(self._source) and (torch.bfloat16 in dtypes or "bfloat16" in self._source):
            raise NotComparable("it reads the bits of bfloat16")

    def _precision(self) -> Precision:
        """Return the precision of the coarsest format that the kernel may compute in. `tl.dot` may use TF32."""
        formats = [storage.dtype for storage in self._on_device]
        named = f"{self._source} {self._arguments}"
        if re.search(r"bfloat16|'bf16'", named):
            formats.append(torch.bfloat16)
        if re.search(r"float16|'fp16'|\bdot\(", named):
            formats.append(torch.float16)
        if "float32" in named:
            formats.append(torch.float32)
        return for_many_steps(coarsest(formats))

    def _request(self, storages: list[Tensor], programs: list[int]) -> dict[str, Any]:
        return {
            "kernel": self._kernel,
            "functions": self._functions,
            "arguments": self._arguments,
            "storages": [_widened(storage) for storage in storages],
            "grid": self._grid,
            "programs": programs,
            "path": [str(entry) for entry in sys.path],
        }


def _widened(storage: Tensor) -> Tensor:
    return storage.float() if storage.dtype == torch.bfloat16 else storage


class _InterpreterProcess:
    """The process that runs `triton_interpreter.py`. It is started when it is needed, and ends with its input."""

    def __init__(self, scratch_folder: Callable[[], Path]) -> None:
        self._scratch_folder = scratch_folder
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            path = self._scratch_folder() / "launch.pt"
            torch.save(request, path)
            process = self._process = self._process or self._start()
            assert process.stdin
            assert process.stdout
            print(path, file=process.stdin, flush=True)
            if not process.stdout.readline():
                self._process = None
                process.communicate()
                raise NotComparable("Triton's interpreter crashed, or took too long")
            answer: dict[str, Any] = torch.load(path, weights_only=True)
            path.unlink()
        if "error" in answer:
            raise NotComparable(f"Triton's interpreter raised {answer['error'][:200]}")
        return answer

    @staticmethod
    def _start() -> subprocess.Popen[str]:
        script = Path(__file__).with_name("triton_interpreter.py")
        variables = {**os.environ, "TRITON_INTERPRET": "1", UNHOOKED: "1", "PYTHONIOENCODING": "utf-8"}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        return subprocess.Popen([sys.executable, script], env=variables, encoding="utf-8", **pipes)
