"""Kernels that are compiled on this host."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..accuracy import TOLERANCE, agree, within
from ..context import CheckContext, normal
from ..lazy import Tensor, torch
from ..outcomes import CheckEnded, HostFault, Metrics
from ..registry import NEURAL, check
from .companions import installed

# Importing the compilers takes seconds, which a worker of their own can spend while earlier checks run.
_IN_OWN_WORKER: dict[str, Any] = {
    "worker": "compilers",
    "preload": ("torch._dynamo", "torch._inductor.compile_fx", "torch._inductor.codegen.triton", "triton"),
}


@check("triton", advisory=True, capability="triton", gpus=1, uses=NEURAL, avoid="Triton kernels", **_IN_OWN_WORKER)
def triton(context: CheckContext) -> Metrics:
    """Compile and run a softmax that is written in Triton."""
    _require_triton()
    from ..triton_kernel import row_softmax

    rows, width = 64, 1000
    logits = normal(rows, width)
    result = context.put(torch.zeros(rows, width))
    with blaming_missing_headers():
        row_softmax[(rows,)](context.put(logits), result, width, block=1024)
    return within("the kernel's output", context.fetch(result), logits.double().softmax(1), TOLERANCE["float32"])


@check("compile", advisory=True, capability="compile", uses=NEURAL, avoid="torch.compile", **_IN_OWN_WORKER)
def compiled(context: CheckContext) -> Metrics:
    """Compare the output and the gradients of a function under `torch.compile`."""

    def function(values: Tensor, scale: Tensor) -> Tensor:
        return (values.sin() * scale + values.cos()).sum(1)

    require_compile(context)
    # For a few kernels, a pool of compiling processes costs more than it saves: each imports torch.
    optimised = torch.compile(function, fullgraph=True, options={"compile_threads": 1})
    with blaming_missing_headers():
        return agree(context, "float32", optimised, function, [normal(64, 512), normal(512)])


def require_compile(context: CheckContext) -> None:
    """Raise unless the build and the host have what `torch.compile` needs on this device."""
    if context.on_gpu:
        _require_triton()
    elif sys.platform == "win32":
        _require_compiler("CXX", "cl")
    else:
        _require_compiler("CXX", "g++", "clang++")


def _require_triton() -> None:
    installed("triton")
    if sys.platform != "win32":  # Triton for Windows brings a compiler along.
        _require_compiler("CC", "gcc", "clang")


def _require_compiler(variable: str, *usual_names: str) -> None:
    """Raise HostFault unless the compiler that the variable names, or else one of the usual ones, can be found."""
    command = os.environ.get(variable, "").strip()
    if command and shutil.which(command):  # A path may hold spaces.
        return
    names = [command.split()[0]] if command else usual_names
    if not any(shutil.which(name) for name in names):
        raise HostFault(f"Failed to find C compiler: this host has no {' or '.join(names)} on its PATH")


@contextlib.contextmanager
def blaming_missing_headers() -> Iterator[None]:
    """Blame the host for an error if it lacks Python's headers, which all generated code includes."""
    try:
        yield
    except CheckEnded:
        raise
    except Exception as error:
        folder = Path(sysconfig.get_path("include"))
        if (folder / "Python.h").exists():
            raise
        advice = "Install this Python's development package, such as python3-dev."
        raise HostFault(f"Python.h: No such file or directory in {folder}, so nothing compiles. {advice}") from error
