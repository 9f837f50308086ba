"""Comparing a device's results with float64 on the CPU. docs/comparison.md gives the reasons for the limits."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .context import CheckContext, normal
from .deviation import measure
from .lazy import Tensor, torch
from .outcomes import Metrics, NotClaimed, Wrong

DTYPES = ("float32", "float16", "bfloat16")
HALF_DTYPES = ("float16", "bfloat16")
TOLERANCE = {"float32": 2e-4, "float16": 1e-2, "bfloat16": 6e-2, "float64": 1e-9, "int64": 0.0}
# MI200 GPUs compute float16 gradients at bfloat16's precision, by design.
GRADIENT_TOLERANCE = {"float32": 1e-3, "float16": 1e-1, "bfloat16": 1e-1}
_LIMIT_OF = {"error": "limit", "gradient_error": "gradient_limit"}
# Keeps a limit of zero from dividing by zero.
_TINY = 1e-300


def claims_dtype(context: CheckContext, dtype: str) -> bool:
    """Say whether the build offers a dtype on this device. ROCm builds claim bfloat16 on every GPU."""
    return dtype != "bfloat16" or not context.on_gpu or bool(torch.cuda.is_bf16_supported())


def require_dtype(context: CheckContext, dtype: str) -> None:
    """Note that the work which follows is in this dtype, and skip the check if the build does not claim it."""
    if not claims_dtype(context, dtype):
        raise NotClaimed(f"this build does not claim {dtype} on this GPU")
    if context.dtype_file:
        Path(context.dtype_file).write_text(dtype, encoding="utf-8")


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turn off TF32, which would make float32 results as rough as float16 ones, and hide real faults."""
    convolutions = torch.backends.cudnn
    products = torch.backends.cuda.matmul
    before = convolutions.allow_tf32, products.allow_tf32
    convolutions.allow_tf32 = False
    products.allow_tf32 = False
    try:
        yield
    finally:
        convolutions.allow_tf32, products.allow_tf32 = before


def compare(what: str, got: Tensor, want: Tensor, tolerance: float) -> float:
    """Return the worst element's error, or raise Wrong if that exceeds the tolerance.

    An element's error is relative to its own size plus the typical size, as in every comparison.
    """
    if got.shape != want.shape:
        raise Wrong(f"wrong values: {what} has the shape {tuple(got.shape)}, not {tuple(want.shape)}")
    require_finite(what, got)
    require_finite(f"the reference of {what}", want)
    errors = measure(got, want.double(), torch.float64, tolerance=1.0, underflow=0.0).excess()
    error = float(errors.max())
    if error <= tolerance:
        return error
    place = tuple(int(index) for index in torch.unravel_index(errors.argmax(), errors.shape))
    metrics = {"error": error, "limit": tolerance} if math.isfinite(error) else {}
    raise Wrong(
        f"wrong values: {what} is off by {error:.2g} at {place}, where {tolerance:g} is allowed; "
        f"{int((errors > tolerance).sum())} of {errors.numel()} compared elements are off",
        metrics,
    )


def within(what: str, got: Tensor, want: Tensor, tolerance: float) -> Metrics:
    """Compare as `compare` does, and return the error and its limit as a check's metrics."""
    return {"error": compare(what, got, want, tolerance), "limit": tolerance}


def equal(what: str, got: Tensor, want: Tensor) -> None:
    """Raise Wrong unless all elements are exactly the expected ones."""
    compare(what, got, want.double(), 0.0)


def require_finite(what: str, values: Tensor) -> None:
    """Raise Wrong if any element is NaN or infinite."""
    finite = torch.isfinite(values)
    if not finite.all():
        raise Wrong(f"wrong values: {what} holds {int((~finite).sum())} NaN or infinite elements")


def block_weights(size: int, block: int) -> Tensor:
    """Make a `size` × blocks matrix that sums each block of an axis with random weights.

    A linear operation commutes with it, so the reference needs only 1/block of the work, and yet every element
    of the result counts, with a weight of at least one half.
    """
    magnitudes = torch.rand(size, dtype=torch.float64) + 0.5
    signs = torch.randint(2, (size,)) * 2 - 1
    rows = torch.arange(size)
    matrix = torch.zeros(size, math.ceil(size / block), dtype=torch.float64)
    matrix[rows, rows // block] = magnitudes * signs
    return matrix


def agree(
    context: CheckContext,
    dtype: str,
    operation: Callable[..., Tensor],
    reference: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    gradient_tolerance: float | None = None,
) -> Metrics:
    """Compare an operation's output and, unless they are off, its gradients with a reference written another way."""
    require_dtype(context, dtype)
    on_device = [context.put(tensor).requires_grad_() for tensor in inputs]
    exact = [tensor.double().requires_grad_() for tensor in inputs]
    got = operation(*on_device)
    want = reference(*exact)
    metrics = within("the output", context.fetch(got), want.detach(), TOLERANCE[dtype])
    if not torch.is_grad_enabled():
        return metrics

    upstream = normal(*want.shape).to(got.dtype)
    got.backward(context.put(upstream))
    want.backward(upstream.double())
    limit = gradient_tolerance or GRADIENT_TOLERANCE[dtype]
    errors = []
    for place, (ours, theirs) in enumerate(zip(on_device, exact, strict=True)):
        errors.append(compare(f"the gradient of input {place}", context.fetch(ours.grad), theirs.grad, limit))
    return metrics | {"gradient_error": max(errors), "gradient_limit": limit}


def worst(results: Sequence[Metrics]) -> Metrics:
    """Combine the metrics of several cases: each error that came nearest to its limit, and else the largest value."""
    combined = {key: max(result[key] for result in results) for key in results[0]}
    for error, limit in _LIMIT_OF.items():
        if error in combined and limit in combined:
            shares = [result[error] / (result[limit] or _TINY) for result in results]
            nearest = results[shares.index(max(shares))]
            combined[error] = nearest[error]
            combined[limit] = nearest[limit]
    return combined
