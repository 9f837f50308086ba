"""Convolutions, which MIOpen compiles on first use."""

from __future__ import annotations

import time

from ..accuracy import DTYPES, TOLERANCE, agree, block_weights, compare, require_dtype
from ..context import CheckContext, normal
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import check, variants

_TAPS = [(row, column) for row in range(3) for column in range(3)]


def _by_taps(images: Tensor, kernels: Tensor, bias: Tensor) -> Tensor:
    """A padded 3×3 convolution as nine shifted products, sharing no code with the one under test."""
    height, width = images.shape[2:]
    taps = F.pad(torch.einsum("nchw,ocij->nijohw", images, kernels), (1, 1, 1, 1))
    return sum(taps[:, i, j, :, i : i + height, j : j + width] for i, j in _TAPS) + bias[:, None, None]


def _inputs(dtype: str, batch: int, channels: int, filters: int, size: int) -> list[Tensor]:
    kernels = normal(filters, channels, 3, 3, dtype=dtype, scale=(9 * channels) ** -0.5)
    return [normal(batch, channels, size, size, dtype=dtype), kernels, normal(filters, dtype=dtype, scale=0.5)]


def _convolve(images: Tensor, kernels: Tensor, bias: Tensor) -> Tensor:
    return F.conv2d(images, kernels, bias, padding=1)


def _forward(context: CheckContext, dtype: str, shape: tuple[int, int, int, int]) -> Metrics:
    require_dtype(context, dtype)
    images, kernels, bias = inputs = _inputs(dtype, *shape)
    on_device = [context.put(tensor) for tensor in inputs]
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        output = _convolve(*on_device)
        context.synchronize()
        seconds.append(time.perf_counter() - started)
        if len(seconds) == 1:
            first = output
    weights = block_weights(kernels.shape[0], 32)
    summed = torch.einsum("ocij,ob->bcij", kernels.double(), weights), torch.einsum("o,ob->b", bias.double(), weights)
    want = _by_taps(images.double(), *summed)
    # MIOpen may pick another solver for the second call. Equal outputs need only one comparison.
    outputs = [first] if torch.equal(first, output) else [first, output]
    got = (torch.einsum("nohw,ob->nbhw", context.fetch(each), weights) for each in outputs)
    error = max(compare("the output (by channel block)", each, want, TOLERANCE[dtype]) for each in got)
    return {"error": error, "first_call_seconds": seconds[0], "second_call_seconds": seconds[1]}


@check("conv2d[bfloat16]", "bfloat16")
@check("conv2d[float32]", "float32")
@check("conv2d[float16]", "float16", suite="smoke")
def forward(context: CheckContext, dtype: str) -> Metrics:
    return _forward(context, dtype, context.sized((32, 64, 128, 64), (2, 16, 32, 32)))


@variants("conv2d[{}-backward]", DTYPES)
def backward(context: CheckContext, dtype: str) -> Metrics:
    return agree(context, dtype, _convolve, _by_taps, _inputs(dtype, *context.sized((4, 32, 64, 32), (2, 8, 16, 16))))


@variants("conv2d[{}-channels-last]", DTYPES[:2])
def channels_last(context: CheckContext, dtype: str) -> Metrics:
    images, kernels, bias = _inputs(dtype, *context.sized((4, 32, 64, 32), (2, 8, 16, 16)))
    reordered = [tensor.contiguous(memory_format=torch.channels_last) for tensor in (images, kernels)]
    return agree(context, dtype, _convolve, _by_taps, [*reordered, bias])


@variants("conv2d[{}-transposed]", DTYPES[:2])
def transposed(context: CheckContext, dtype: str) -> Metrics:
    def upsample(images: Tensor, kernels: Tensor, bias: Tensor) -> Tensor:
        return F.conv_transpose2d(images, kernels.transpose(0, 1), bias, stride=2, padding=1, output_padding=1)

    def reference(images: Tensor, kernels: Tensor, bias: Tensor) -> Tensor:
        spread = images.new_zeros(*images.shape[:2], 2 * images.shape[2], 2 * images.shape[3])
        spread[..., ::2, ::2] = images
        return _by_taps(spread, kernels.flip(2, 3), bias)

    return agree(context, dtype, upsample, reference, _inputs(dtype, *context.sized((4, 32, 32, 16), (2, 8, 8, 8))))


@check("conv2d[vae]", suite="full")
def vae(context: CheckContext) -> Metrics:
    """One layer of an image decoder, where MIOpen can run short of workspace and take minutes."""
    return _forward(context, context.sized("float16", "float32"), context.sized((1, 256, 256, 512), (1, 64, 64, 128)))
