"""Kernels that are compiled on this host."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..accuracy import TOLERANCE, agree, within, worst
from ..context import CheckContext, normal
from ..lazy import Tensor, torch
from ..outcomes import CheckEnded, HostFault, Metrics
from ..registry import NEURAL, check
from ..repeats import compare_runs
from .attention import by_definition
from .companions import installed

# Importing the compilers takes seconds, which a worker of their own can spend while earlier checks run.
_IN_OWN_WORKER: dict[str, Any] = {
    "worker": "compilers",
    "preload": ("torch._dynamo", "torch._inductor.compile_fx", "torch._inductor.codegen.triton", "triton"),
}
_REPEATS = 24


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


@check("triton[dot]", advisory=True, gpus=1, uses=NEURAL, avoid="Triton kernels with tl.dot", **_IN_OWN_WORKER)
def triton_product(context: CheckContext) -> Metrics:
    """Multiply with `tl.dot`, whose code differs with the number of warps. It has no atomics, so runs must be equal."""
    _require_triton()
    from ..triton_kernel import square_product

    size, block = 256, 32
    left, right = normal(size, size, dtype="float16"), normal(size, size, dtype="float16")
    operands = [context.put(left), context.put(right)]

    def multiply(warps: int) -> Tensor:
        result = torch.zeros(size, size, device=context.device)
        square_product[(size // block, size // block)](*operands, result, size, block, num_warps=warps)
        return result

    results = []
    for warps in (2, 4):
        what = f"tl.dot with {warps} warps"
        with blaming_missing_headers():
            product = multiply(warps)
        results.append(within(what, context.fetch(product), left.double() @ right.double(), TOLERANCE["float16"]))
        compare_runs(context, what, functools.partial(multiply, warps), _REPEATS, tolerance=0.0)
    return worst(results)


@check("compile", advisory=True, capability="compile", uses=NEURAL, avoid="torch.compile", **_IN_OWN_WORKER)
def compiled(context: CheckContext) -> Metrics:
    """Compare the output and the gradients of a function under `torch.compile`."""

    def function(values: Tensor, scale: Tensor) -> Tensor:
        return (values.sin() * scale + values.cos()).sum(1)

    optimised = compile_here(context, function)
    with blaming_missing_headers():
        return agree(context, "float32", optimised, function, [normal(64, 512), normal(512)])


@check(
    "compile[backward]",
    suite="full",
    advisory=True,
    uses=("training",),
    avoid="training under torch.compile",
    **_IN_OWN_WORKER,
)
def compiled_backward(context: CheckContext) -> Metrics:
    """Compare the 16-bit gradients of a transformer's feed-forward block, at sizes that fill no block of a kernel."""
    functional = importlib.import_module("torch.nn.functional")  # The compiler cannot trace the lazy one.

    def block(state: Tensor, scale: Tensor, widen: Tensor, narrow: Tensor) -> Tensor:
        gate, hidden = functional.linear(functional.layer_norm(state, state.shape[-1:], scale), widen).chunk(2, -1)
        return state + functional.linear(functional.silu(gate) * hidden, narrow)

    dtype = "bfloat16" if context.native_bfloat16 else "float16"
    rows, width = context.sized((1031, 328), (37, 72))
    inputs = [normal(rows, width, dtype=dtype), normal(width, dtype=dtype, scale=0.1) + 1]
    inputs += [normal(outputs, width, dtype=dtype, scale=width**-0.5) for outputs in (2 * width, width)]
    optimised = compile_here(context, block)
    with blaming_missing_headers():
        return agree(context, dtype, optimised, block, inputs)


@check(
    "compile[flex-attention]",
    suite="full",
    advisory=True,
    gpus=1,
    uses=NEURAL,
    avoid="flex attention",
    **_IN_OWN_WORKER,
)
def flex_attention(context: CheckContext) -> Metrics:
    """Compare attention in a sliding window, and its gradients. Its forward pass must repeat exactly."""
    tokens, window = 256, 100

    def is_visible(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query - key < window)

    flex = importlib.import_module("torch.nn.attention.flex_attention")
    optimised = compile_here(context, flex.flex_attention)
    mask = flex.create_block_mask(is_visible, None, None, tokens, tokens, device=context.device)
    attend = functools.partial(optimised, block_mask=mask)
    places = torch.arange(tokens)
    reference = functools.partial(by_definition, is_visible(None, None, places[:, None], places))
    inputs = [normal(2, 4, tokens, 64, dtype="float16") for _ in range(3)]
    with blaming_missing_headers():
        metrics = agree(context, "float16", attend, reference, inputs)
    # Without gradients, it would be compiled again.
    on_device = [context.put(tensor).requires_grad_() for tensor in inputs]
    compare_runs(context, "flex_attention", lambda: attend(*on_device).detach(), _REPEATS, tolerance=0.0)
    return metrics


def compile_here(context: CheckContext, function: Callable[..., Tensor]) -> Any:
    """Compile a function in this process: a pool of others, which each import torch, costs more than it saves."""
    _require_compile(context)
    return torch.compile(function, fullgraph=True, options={"compile_threads": 1})


def _require_compile(context: CheckContext) -> None:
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
