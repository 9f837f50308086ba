"""Convolutions beyond the launch limits.

One solver of MIOpen launches two kernels for each image, and its search runs that solver eight times. So the default
suite crosses the limits along one image, and leaves most large batches to `full`.
"""

from __future__ import annotations

import functools

from ..accuracy import DTYPES, GRADIENT_TOLERANCE
from ..cases import run_cases
from ..context import CheckContext, normal
from ..lazy import F, Tensor
from ..outcomes import Metrics
from ..registry import VISION, check, variants
from ..sizing import largest, naive_work
from ..tall import OVER_65535, OVER_524288, PERIOD, TallCase
from .limits import gradients_case, run_tall

_LARGE_BATCHES = "convolutions of over 65,535 images or signals at once"


@variants("limits[conv1d-{}]", DTYPES, uses=("audio",), avoid="1-D convolutions of over 65,535 samples")
def conv1d(context: CheckContext, dtype: str) -> Metrics:
    """Half a minute of sound has over 524,288 samples."""
    return run_tall(context, dtype, [_along_one_image(dtype, OVER_524288, dimensions=1)])


@variants("limits[conv2d-{}]", DTYPES, uses=VISION, avoid="convolutions of images with over 65,535 rows")
def conv2d(context: CheckContext, dtype: str) -> Metrics:
    plain = _along_one_image(dtype, OVER_524288, dimensions=2)
    return run_tall(context, dtype, [plain, _along_one_image(dtype, OVER_65535, dimensions=2, groups=2)])


@variants("limits[conv3d-{}]", DTYPES, uses=("video",), avoid="3-D convolutions of very many patches or frames")
def conv3d(context: CheckContext, dtype: str) -> Metrics:
    cases = [_along_one_image(dtype, OVER_65535, dimensions=3)]
    if dtype == "float16":
        cases.append(_many_small_patches(context, dtype))
    if context.on_gpu or dtype == "float32":  # A CPU takes seconds for it in 16 bits.
        cases.append(_patches_of_a_picture(context, dtype))
    return run_tall(context, dtype, cases)


@variants("limits[conv-batches-{}]", DTYPES, suite="full", uses=(*VISION, "audio"), avoid=_LARGE_BATCHES)
def large_batches(context: CheckContext, dtype: str) -> Metrics:
    values = functools.partial(normal, dtype=dtype)
    images = values(PERIOD, 2, 4, 3)
    depthwise = functools.partial(F.conv2d, groups=2)
    cases = [
        TallCase("conv1d", F.conv1d, OVER_65535, [values(PERIOD, 2, 4)], [values(4, 2, 3), values(4)]),
        TallCase("conv2d", F.conv2d, OVER_65535, [images], [values(4, 2, 3, 3), values(4)]),
        TallCase("depthwise conv2d", depthwise, OVER_65535, [images], [values(2, 1, 3, 3)]),
        patch_embedding(dtype, OVER_65535, PERIOD, patch=2, filters=context.sized(256, 4)),
    ]
    return run_tall(context, dtype, cases)


@check("limits[conv-batches-backward]", suite="full", uses=("training",), avoid=_LARGE_BATCHES)
def large_batch_backward(context: CheckContext) -> Metrics:
    inputs = [normal(OVER_65535, 2, 3, 3), normal(4, 2, 3, 3), normal(4)]
    case = gradients_case("conv2d", F.conv2d, normal(OVER_65535, 4, 1, 1), *inputs)
    return run_cases(context, [case], GRADIENT_TOLERANCE["float32"])


def _along_one_image(dtype: str, rows: int, *, dimensions: int, groups: int = 1) -> TallCase:
    """Make a convolution of one long, thin image. It is padded with its other end, so that the result repeats too."""
    name = f"conv{dimensions}d"
    across = [3] * (dimensions - 1)

    def convolve(image_rows: Tensor, kernels: Tensor, bias: Tensor) -> Tensor:
        padded = F.pad(image_rows.movedim(0, 1)[None], [0, 0] * len(across) + [1, 1], mode="circular")
        return getattr(F, name)(padded, kernels, bias, groups=groups)[0].movedim(1, 0)

    filters = 4 // groups
    shared = [normal(filters, 2 // groups, 3, *across, dtype=dtype), normal(filters, dtype=dtype)]
    operator = f"{name} along the rows of" if groups == 1 else f"depthwise {name} along the rows of"
    return TallCase(operator, convolve, rows, [normal(PERIOD, 2, *across, dtype=dtype)], shared)


def _many_small_patches(context: CheckContext, dtype: str) -> TallCase:
    """MIOpen's naive kernel starts 256 threads per image and filter, which with 256 filters is over 2^32."""

    def work(size: tuple[int, int]) -> int:
        patch, filters = size
        return naive_work(OVER_65535, filters, 1, 6 * patch**2)

    patch, filters = largest(context, ((2, 256), (1, 256), (2, 4)), cpu=(2, 4), convolution=work)
    return patch_embedding(dtype, OVER_65535, PERIOD, patch=patch, filters=filters)


def _patches_of_a_picture(context: CheckContext, dtype: str) -> TallCase:
    """Qwen-VL makes 1,288 patches of one picture. A small GPU gets fewer, and the smallest fewer filters too."""
    sizes = ((1288, 1152), (322, 1152), (70, 1152), (14, 1152), (7, 576))
    patches, filters = largest(context, sizes, cpu=sizes[0], convolution=lambda size: naive_work(*size, 1, 6 * 16**2))
    return patch_embedding(dtype, patches, 7, patch=16, filters=filters)


def patch_embedding(dtype: str, patches: int, period: int, *, patch: int, filters: int) -> TallCase:
    """Make a Conv3d whose stride is its kernel's size, over patches of two frames."""
    kernel = (2, patch, patch)
    kernels = normal(filters, 3, *kernel, dtype=dtype, scale=1 / patch)

    def as_product(pixels: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        return F.linear(pixels.flatten(1), weights.flatten(1), bias)[:, :, None, None, None]

    embed = functools.partial(F.conv3d, stride=kernel)
    pixels = normal(period, 3, *kernel, dtype=dtype)
    return TallCase("conv3d", embed, patches, [pixels], [kernels, normal(filters, dtype=dtype)], as_product)
