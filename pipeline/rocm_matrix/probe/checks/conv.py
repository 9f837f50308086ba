"""Convolutions, which MIOpen compiles on first use."""

from __future__ import annotations

import itertools
import time
from typing import NamedTuple

from ..accuracy import DTYPES, TOLERANCE, agree, block_weights, require_dtype, within, worst
from ..context import CheckContext, normal
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import VISION, check, variants
from ..timed_work import image_batch

_CHANNEL_BLOCK = 32
_VISION_AND_TRAINING = (*VISION, "training")


class Shape(NamedTuple):
    batch: int
    channels: int
    filters: int
    side: int


@check("conv2d[bfloat16]", "bfloat16", uses=_VISION_AND_TRAINING)
@check("conv2d[float32]", "float32", uses=_VISION_AND_TRAINING)
@check("conv2d[float16]", "float16", uses=_VISION_AND_TRAINING, suite="smoke")
def forward(context: CheckContext, dtype: str) -> Metrics:
    """Convolve a large batch."""
    return _forward(context, dtype, context.sized(Shape(image_batch(context), 64, 128, 64), Shape(2, 16, 32, 32)))


@variants("conv2d[{}-backward]", DTYPES, uses=("training",))
def backward(context: CheckContext, dtype: str) -> Metrics:
    """Compare the gradients of the images, the kernels and the bias."""
    return agree(context, dtype, _convolve, _by_taps, _inputs(dtype, _small_shape(context)))


@variants("conv2d[{}-channels-last]", ("float32", "float16"), uses=VISION, differentiates=True)
def channels_last(context: CheckContext, dtype: str) -> Metrics:
    """Convolve tensors that are stored channels-last. Unless it is told otherwise, ROCm's torch reorders them."""
    images, kernels, bias = _inputs(dtype, _small_shape(context))
    images = images.contiguous(memory_format=torch.channels_last)
    kernels = kernels.contiguous(memory_format=torch.channels_last)
    return agree(context, dtype, _convolve, _by_taps, [images, kernels, bias])


@variants("conv2d[{}-transposed]", ("float32", "float16"), uses=VISION, differentiates=True)
def transposed(context: CheckContext, dtype: str) -> Metrics:
    """Double the height and width with a transposed convolution."""

    def upsample(images: Tensor, kernels: Tensor, bias: Tensor) -> Tensor:
        return F.conv_transpose2d(images, kernels.transpose(0, 1), bias, stride=2, padding=1, output_padding=1)

    def reference(images: Tensor, kernels: Tensor, bias: Tensor) -> Tensor:
        batch, channels, height, width = images.shape
        spread = images.new_zeros(batch, channels, 2 * height, 2 * width)
        spread[..., ::2, ::2] = images
        return _by_taps(spread, kernels.flip(2, 3), bias)

    shape = context.sized(Shape(4, 32, 32, 16), Shape(2, 8, 8, 8))
    return agree(context, dtype, upsample, reference, _inputs(dtype, shape))


@check("conv2d[vae]", suite="full", uses=VISION)
def vae(context: CheckContext) -> Metrics:
    """Run one layer of an image decoder, where MIOpen can run short of workspace and take minutes."""
    shape = context.sized(Shape(1, 256, 256, 512), Shape(1, 64, 64, 128))
    return _forward(context, context.sized("float16", "float32"), shape)


def _small_shape(context: CheckContext) -> Shape:
    return context.sized(Shape(4, 32, 64, 32), Shape(2, 8, 16, 16))


def _inputs(dtype: str, shape: Shape) -> list[Tensor]:
    kernels = normal(shape.filters, shape.channels, 3, 3, dtype=dtype, scale=(9 * shape.channels) ** -0.5)
    images = normal(shape.batch, shape.channels, shape.side, shape.side, dtype=dtype)
    bias = normal(shape.filters, dtype=dtype, scale=0.5)
    return [images, kernels, bias]


def _convolve(images: Tensor, kernels: Tensor, bias: Tensor) -> Tensor:
    return F.conv2d(images, kernels, bias, padding=1)


def _by_taps(images: Tensor, kernels: Tensor, bias: Tensor) -> Tensor:
    """Compute a padded 3×3 convolution as nine shifted products, which share no code with the one under test."""
    height, width = images.shape[2:]
    taps = F.pad(torch.einsum("nchw,ocij->nijohw", images, kernels), (1, 1, 1, 1))
    total = bias[:, None, None]
    for row, column in itertools.product(range(3), repeat=2):
        total = total + taps[:, row, column, :, row : row + height, column : column + width]
    return total


def _forward(context: CheckContext, dtype: str, shape: Shape) -> Metrics:
    """Convolve twice, since MIOpen may pick another solver for the second call, and compare by channel blocks."""
    require_dtype(context, dtype)
    images, kernels, bias = _inputs(dtype, shape)
    on_device = [context.put(tensor) for tensor in (images, kernels, bias)]
    first, first_seconds = _timed_convolution(context, on_device)
    second, second_seconds = _timed_convolution(context, on_device)

    weights = block_weights(shape.filters, _CHANNEL_BLOCK)
    summed_kernels = torch.einsum("ocij,ob->bcij", kernels.double(), weights)
    summed_bias = torch.einsum("o,ob->b", bias.double(), weights)
    want = _by_taps(images.double(), summed_kernels, summed_bias)

    distinct_outputs = [first] if torch.equal(first, second) else [first, second]
    results = []
    for output in distinct_outputs:
        # A few images at a time: one buffer for all of them in float64 takes longer to allocate than to sum.
        got = torch.cat([torch.einsum("nohw,ob->nbhw", context.fetch(part), weights) for part in output.split(4)])
        results.append(within("the output (by channel block)", got, want, TOLERANCE[dtype]))
    return worst(results) | {"first_call_seconds": first_seconds, "second_call_seconds": second_seconds}


def _timed_convolution(context: CheckContext, inputs: list[Tensor]) -> tuple[Tensor, float]:
    started = time.perf_counter()
    output = _convolve(*inputs)
    context.synchronize()
    return output, time.perf_counter() - started
