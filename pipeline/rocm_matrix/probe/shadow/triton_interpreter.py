"""A script that repeats Triton launches on the CPU. It reads the path of a request from each line of its input.

It needs a process of its own: the interpreter changes Triton's language, and a bad pointer ends it.
"""

from __future__ import annotations

import faulthandler
import importlib
import importlib.util
import itertools
import math
import os
import random
import sys
import time
from pathlib import Path
from typing import Any

_MOST_SECONDS = 60
# After this long, no further program of the grid is started.
_USUAL_SECONDS = 1
_MOST_PROGRAMS = 256


class _Interpreter:
    def __init__(self, folder: Path) -> None:
        import triton.language
        from triton.runtime import interpreter

        self._folder = folder
        self._numbers = itertools.count()
        self._language = triton.language
        self._builder = interpreter.interpreter_builder
        self._stored: list[Any] = []
        self._grid: list[int] = []
        self._program: tuple[int, ...] = (0, 0, 0)
        self._follow_stores()
        self._run_one_program_at_a_time()
        _let_scalars_be_indices(interpreter)

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """Run some programs of a launch. Return, for each storage, the elements that they wrote and their values."""
        import numpy
        import torch

        storages = request["storages"]
        defined: dict[int, Any] = {}
        kernel = self._value(request["kernel"], request, defined)
        arguments = {name: self._value(value, request, defined) for name, value in request["arguments"].items()}
        self._grid = request["grid"]
        self._stored = []

        began = time.monotonic()
        programs = []
        for number in request["programs"] or _programs_to_run(math.prod(self._grid)):
            self._program = tuple(int(index) for index in numpy.unravel_index(number, self._grid))
            kernel[(1,)](**arguments)
            programs.append(number)
            has_time = time.monotonic() - began < _USUAL_SECONDS or len(programs) < 2
            if not (has_time or request["programs"]):
                break

        addresses = torch.from_numpy(numpy.unique(numpy.concatenate([*self._stored, numpy.zeros(0, numpy.int64)])))
        written = []
        for storage in storages:
            indices = (addresses - storage.data_ptr()) // storage.element_size()
            indices = indices[(indices >= 0) & (indices < len(storage))]
            written.append((indices, storage[indices]))
        return {"programs": programs, "written": written}

    def _value(self, described: tuple[str, Any], request: dict[str, Any], defined: dict[int, Any]) -> Any:
        kind, value = described
        if kind == "tensor":
            place, offset = value
            return request["storages"][place][offset:]
        if kind == "function":
            return defined.get(value) or self._define(value, request, defined)
        if kind == "module":
            return importlib.import_module(value)
        if kind == "imported":
            return getattr(importlib.import_module(value[0]), value[1])
        if kind == "constexpr":
            return self._language.constexpr(self._value(value, request, defined))
        if kind == "dtype":
            return self._language.dtype("fp32" if value == "bf16" else value)
        if kind == "tuple":
            return tuple(self._value(item, request, defined) for item in value)
        return value

    def _define(self, key: int, request: dict[str, Any], defined: dict[int, Any]) -> Any:
        """Define a function in a module of its own. Triton reads its source, so that needs a file."""
        import triton

        function = request["functions"][key]
        path = self._folder / f"kernel_{next(self._numbers)}.py"
        # The interpreter computes wrongly in bfloat16, so tensors and kernels both get float32 in its place.
        source = function["source"].replace(".bfloat16", ".float32")
        path.write_text(source, encoding="utf-8")
        scope = {"__name__": path.stem, "__language": self._language}
        for name, value in function["names"].items():
            if value != ("function", key):
                scope[name] = self._value(value, request, defined)
        exec(compile(source, path, "exec"), scope)
        defined[key] = scope[function["name"]] = triton.jit(scope[function["name"]])
        return defined[key]

    def _follow_stores(self) -> None:
        store = self._builder.create_masked_store
        update = self._builder.create_atomic_rmw

        def note(pointers: Any, mask: Any) -> None:
            self._stored.append(pointers.data[mask.data.astype(bool)].astype("int64").ravel())

        def noted_store(pointers: Any, value: Any, mask: Any, *options: Any) -> Any:
            note(pointers, mask)
            return store(pointers, value, mask, *options)

        def noted_update(operation: Any, pointers: Any, value: Any, mask: Any, *options: Any) -> Any:
            note(pointers, mask)
            return update(operation, pointers, value, mask, *options)

        self._builder.create_masked_store = noted_store
        self._builder.create_atomic_rmw = noted_update

    def _run_one_program_at_a_time(self) -> None:
        """Make a launch of one program behave as the chosen program of the real grid."""
        set_grid = self._builder.set_grid_dim
        set_program = self._builder.set_grid_idx
        self._builder.set_grid_dim = lambda *_: set_grid(*self._grid)
        self._builder.set_grid_idx = lambda *_: set_program(*self._program)


def _let_scalars_be_indices(interpreter: Any) -> None:
    """Let a scalar be a loop's bound. Triton 3.6 holds it in an array of one element, which NumPy 2.4 refuses."""
    patch = interpreter._patch_lang_tensor

    def patch_further(tensor: Any, *args: Any) -> None:
        patch(tensor, *args)
        tensor.__index__ = lambda scalar: int(scalar.handle.data.item())

    interpreter._patch_lang_tensor = patch_further


def _programs_to_run(count: int) -> list[int]:
    """Choose the last program, where overflows show, the first, and then any."""
    return list(dict.fromkeys([count - 1, 0, *random.sample(range(count), min(count, _MOST_PROGRAMS))]))


def main() -> None:
    del sys.path[0]  # The probe's modules would hide installed ones.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # A kernel may print.
    import torch

    torch.set_num_threads(1)
    interpreter = None
    for line in sys.stdin:
        path = Path(line.rstrip("\n"))
        faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
        request = torch.load(path, weights_only=True)
        sys.path += [entry for entry in request["path"] if entry not in sys.path]
        try:
            interpreter = interpreter or _Interpreter(path.parent)
            answer = interpreter.answer(request)
        except Exception as error:  # noqa: BLE001  # The interpreter lacks a part of the language.
            answer = {"error": repr(error.__cause__ or error)}
        torch.save(answer, path)
        faulthandler.cancel_dump_traceback_later()
        print("done", file=answers, flush=True)


if __name__ == "__main__":
    main()
