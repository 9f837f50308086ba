"""Comparing a device's results with float64 on the CPU. docs/checks.md reasons the tolerances."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .context import CheckContext, normal
from .lazy import Tensor, torch
from .outcomes import Metrics, NotClaimed, Wrong

DTYPES = ("float32", "float16", "bfloat16")
TOLERANCE = {"float32": 2e-4, "float16": 1e-2, "bfloat16": 6e-2}
# MI200 GPUs compute float16 gradients at bfloat16's precision, by design.
GRADIENT_TOLERANCE = {"float32": 1e-3, "float16": 1e-1, "bfloat16": 1e-1}


def require_dtype(context: CheckContext, dtype: str) -> None:
    if dtype == "bfloat16" and context.on_gpu and not torch.cuda.is_bf16_supported():
        raise NotClaimed("this build does not claim bfloat16 on this GPU")


def compare(what: str, got: Tensor, want: Tensor, tolerance: float) -> float:
    """The worst element's error, relative to its own size plus the typical size. A norm would hide a bad tile."""
    if got.shape != want.shape:
        raise Wrong(f"wrong values: {what} has the shape {tuple(got.shape)}, not {tuple(want.shape)}")
    if not (finite := torch.isfinite(got)).all():
        raise Wrong(f"wrong values: {what} holds {int((~finite).sum())} NaN or infinite elements")
    errors = (got - want).abs_() / (want.abs() + want.square().mean().sqrt() + 1e-300)
    worst = float(errors.max())
    if not worst <= tolerance:
        where = tuple(int(index) for index in (errors == errors.max()).nonzero()[:1].flatten())
        raise Wrong(
            f"wrong values: {what} is off by {worst:.2g} at {where}, where {tolerance:g} is allowed; "
            f"{int((errors > tolerance).sum())} of {errors.numel()} compared elements are off"
        )
    return worst


def equal(what: str, got: Tensor, want: Tensor) -> None:
    compare(what, got, want.double(), 0.0)


def block_weights(size: int, block: int) -> Tensor:
    """A `size` × blocks matrix that sums each block of an axis with random weights.

    A linear operation commutes with it, so the reference needs only 1/block of the work, and yet every element
    of the result counts, with a weight of at least one half.
    """
    weights = (torch.rand(size, dtype=torch.float64) + 0.5) * (torch.randint(2, (size,)) * 2 - 1)
    matrix = torch.zeros(size, -(-size // block), dtype=torch.float64)
    matrix[torch.arange(size), torch.arange(size) // block] = weights
    return matrix


def agree(
    context: CheckContext,
    dtype: str,
    operation: Callable[..., Tensor],
    reference: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    gradient_tolerance: float | None = None,
) -> Metrics:
    """Compare an operation's output and gradients with those of a reference that is written another way."""
    require_dtype(context, dtype)
    on_device = [context.put(tensor).requires_grad_() for tensor in inputs]
    exact = [tensor.double().requires_grad_() for tensor in inputs]
    got, want = operation(*on_device), reference(*exact)
    upstream = normal(*want.shape).to(got.dtype)
    error = compare("the output", context.fetch(got), want.detach(), TOLERANCE[dtype])
    got.backward(context.put(upstream))
    want.backward(upstream.double())
    allowed = gradient_tolerance or GRADIENT_TOLERANCE[dtype]
    gradient_error = max(
        compare(f"the gradient of input {place}", context.fetch(ours.grad), theirs.grad, allowed)
        for place, (ours, theirs) in enumerate(zip(on_device, exact, strict=True))
    )
    return {"error": error, "gradient_error": gradient_error}


def worst(results: Sequence[Metrics]) -> Metrics:
    return {key: max(result[key] for result in results) for key in results[0]}
