"""Results written over memory that holds NaN. A kernel that skips a part, or adds to what was there, leaves it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from ..accuracy import DTYPES, GRADIENT_TOLERANCE, TOLERANCE, require_dtype
from ..cases import Case, run_cases
from ..context import CheckContext, normal
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import NEURAL, VISION, per_dtype, variants
from .attention import usual_attention

# torch's allocator has one pool for blocks up to 1 MiB and one for larger ones.
_DIRTY_BLOCKS = (*[2**19] * 16, 2**27)
_KERNELS = (32, 32, 3, 3)


@per_dtype("dirty-memory[{}]", DTYPES)
def products(context: CheckContext, dtype: str) -> Metrics:
    require_dtype(context, dtype)
    operands = [normal(*shape, dtype=dtype) for shape in ((37, 1024), (24, 1024), (24,))]
    linear = _on_used_memory(context, "linear", F.linear, *operands)
    return run_cases(context, [_split_product(context, dtype), *_given_outputs(dtype), linear], TOLERANCE[dtype])


@variants("dirty-memory[conv2d-{}]", DTYPES, uses=(*VISION, "training"))
def convolution(context: CheckContext, dtype: str) -> Metrics:
    require_dtype(context, dtype)
    convolve = functools.partial(F.conv2d, padding=1)
    case = _on_used_memory(context, "conv2d", convolve, _images(context, dtype), normal(*_KERNELS, dtype=dtype))
    return run_cases(context, [case], TOLERANCE[dtype])


@variants("dirty-memory[conv2d-{}-backward]", DTYPES, uses=("training",))
def convolution_gradient(context: CheckContext, dtype: str) -> Metrics:
    def weight_gradient(images: Tensor, upstream: Tensor) -> Tensor:
        return torch.nn.grad.conv2d_weight(images, _KERNELS, upstream, padding=1)

    require_dtype(context, dtype)
    inputs = [_images(context, dtype), _images(context, dtype)]
    case = _on_used_memory(context, "conv2d's weight gradient", weight_gradient, *inputs)
    return run_cases(context, [case], GRADIENT_TOLERANCE[dtype])


@variants("dirty-memory[attention-{}]", DTYPES, uses=NEURAL)
def attention(context: CheckContext, dtype: str) -> Metrics:
    require_dtype(context, dtype)
    inputs = normal(3, 1, 2, 33, 64, dtype=dtype)
    case = _on_used_memory(context, "scaled_dot_product_attention", F.scaled_dot_product_attention, *inputs)
    with usual_attention():
        return run_cases(context, [case], TOLERANCE[dtype])


def _images(context: CheckContext, dtype: str) -> Tensor:
    size = context.sized(20, 8)  # The UNet's shape, so that MIOpen searches once for both.
    return normal(2, 32, size, size, dtype=dtype)


def _into_nan(operator: str, function: Callable[..., Tensor], shape: tuple[int, ...], *inputs: Tensor) -> Case:
    """Make a case whose `out` argument is full of NaN."""

    def run(*on_device: Tensor) -> Tensor:
        return function(*on_device, out=on_device[0].new_full(shape, torch.nan))

    return Case(f"{operator} into NaN", run, inputs, function)


def _split_product(context: CheckContext, dtype: str) -> Case:
    """A long inner size is split among workgroups, which add their parts to the output.

    Eight random columns repeat across the right operand, which keeps the reference cheap.
    """
    rows, inner, columns = context.sized((546, 2560, 9728), (34, 2560, 64))
    repeats = columns // 8

    def run(left: Tensor, right: Tensor) -> Tensor:
        return torch.mm(left, right.repeat(1, repeats), out=left.new_full((rows, columns), torch.nan))

    def extremes(left: Tensor, right: Tensor) -> Tensor:
        by_repeat = run(left, right).view(rows, repeats, 8)
        return torch.stack([by_repeat.amin(1), by_repeat.amax(1)])

    inputs = [normal(inner, rows, dtype=dtype).T, normal(inner, 8, dtype=dtype)]
    return Case(f"mm into NaN, {columns} columns wide,", extremes, inputs, lambda a, b: (a @ b).expand(2, -1, -1))


def _given_outputs(dtype: str) -> Iterator[Case]:
    values = functools.partial(normal, dtype=dtype)
    left, right = values(37, 1024), values(1024, 24)
    lefts, rights = values(3, 17, 512), values(3, 512, 9)

    def addmm_ignoring_nan(a: Tensor, b: Tensor) -> Tensor:
        return a.new_full((37, 24), torch.nan).addmm_(a, b, beta=0)

    def baddbmm_ignoring_nan(a: Tensor, b: Tensor) -> Tensor:
        return torch.baddbmm(a.new_full((3, 17, 9), torch.nan), a, b, beta=0)

    yield _into_nan("mm", torch.mm, (37, 24), left, right)
    yield _into_nan("mm", torch.mm, (37, 24), left, values(24, 1024).T)
    yield _into_nan("addmm", torch.addmm, (37, 24), values(24), left, right)
    yield _into_nan("bmm", torch.bmm, (3, 17, 9), lefts, rights)
    yield _into_nan("mv", torch.mv, (37,), left, values(1024))
    yield _into_nan("sum", functools.partial(torch.sum, dim=0), (3,), values(40_000, 3))
    yield Case("addmm_ with beta=0", addmm_ignoring_nan, [left, right], torch.mm)
    yield Case("baddbmm with beta=0", baddbmm_ignoring_nan, [lefts, rights], torch.bmm)


def _on_used_memory(context: CheckContext, operator: str, function: Callable[..., Tensor], *inputs: Tensor) -> Case:
    """Make a case that allocates its output and workspace, and gets memory that was just filled with NaN and freed."""

    def run(*on_device: Tensor) -> Tensor:
        _soil_free_memory(context)
        return function(*on_device)

    return Case(f"{operator} on used memory", run, inputs, function)


def _soil_free_memory(context: CheckContext) -> None:
    """Leave the allocator with free blocks in which every bit is set, which is NaN in each dtype."""
    if context.on_gpu:
        torch.cuda.empty_cache()
    sizes = context.sized(_DIRTY_BLOCKS, _DIRTY_BLOCKS[:-1])
    blocks = [torch.full((size,), 255, dtype=torch.uint8, device=context.device) for size in sizes]
    blocks.clear()
