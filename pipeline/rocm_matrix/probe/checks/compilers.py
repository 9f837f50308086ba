"""Kernels that are compiled on this host."""

from __future__ import annotations

import os
import shutil
import sys

from ..accuracy import TOLERANCE, agree, compare
from ..context import CheckContext, normal
from ..lazy import Tensor, torch
from ..outcomes import HostFault, Metrics
from ..registry import check
from .libraries import installed


def _require_compiler(variable: str, *usual: str) -> None:
    wanted = os.environ[variable].split()[:1] if os.environ.get(variable) else usual
    if not any(map(shutil.which, wanted)):
        raise HostFault(f"Failed to find C compiler: this host has no {' or '.join(wanted)} on its PATH")


def _require_triton() -> None:
    installed("triton")
    if sys.platform != "win32":  # Triton for Windows brings a compiler along.
        _require_compiler("CC", "gcc", "clang")


@check("triton", advisory=True, capability="triton", gpus=1)
def triton(context: CheckContext) -> Metrics:
    _require_triton()
    from ..triton_kernel import row_softmax

    logits = normal(64, 1000)
    result = context.put(torch.zeros(64, 1000))
    row_softmax[(64,)](context.put(logits), result, 1000, block=1024)
    return {
        "error": compare("the kernel's output", context.fetch(result), logits.double().softmax(1), TOLERANCE["float32"])
    }


@check("compile", advisory=True, capability="compile")
def compiled(context: CheckContext) -> Metrics:
    if context.on_gpu:
        _require_triton()
    else:
        _require_compiler("CXX", *(["cl"] if sys.platform == "win32" else ["g++", "clang++"]))

    def function(values: Tensor, scale: Tensor) -> Tensor:
        return (values.sin() * scale + values.cos()).sum(1)

    return agree(context, "float32", torch.compile(function, fullgraph=True), function, [normal(64, 512), normal(512)])
