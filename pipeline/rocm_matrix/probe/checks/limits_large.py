"""Tensors of over 2 GiB, 2^31 elements and 2^32 elements, where 32-bit offsets and launch sizes overflow."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from ..accuracy import DTYPES, TOLERANCE, require_dtype
from ..cases import run_cases
from ..context import CheckContext, normal
from ..lazy import F, torch
from ..networks import TOLERANCES as RECURRENT_TOLERANCES
from ..networks import recurrent_layer
from ..outcomes import Metrics, MissingHardware, Wrong
from ..registry import check, variants
from ..tall import OVER_65535, PERIOD, TallCase
from .limits import LONG_SEQUENCES, sequences_case
from .limits_convolutions import patch_embedding

_GIB = 2**30
#: Rows of 1,024 that make just over 2^31 elements.
_OVER_2_TO_31 = 8357 * PERIOD
_SLAB = 2**26
_LARGE_PRODUCTS = "matrix products with a tensor of over 2 GiB"
_LONG_RANGES = "torch.arange of over 2 billion elements"
_PICTURE_PATCHES = "embedding the patches of a picture with Conv3d, as Qwen-VL does"
_MANY_PATCHES = "embedding the patches of a whole video at once with Conv3d"


def _require_memory(context: CheckContext, gibibytes: int) -> None:
    """Skip a check that would leave the GPU, and a desktop on it, less than 1 GiB."""
    if not context.on_gpu:
        return
    free = torch.cuda.mem_get_info()[0] / _GIB
    if free < gibibytes + 1:
        raise MissingHardware(f"it needs {gibibytes + 1} GiB of free GPU memory, and {free:.1f} GiB are free")


def _run(context: CheckContext, dtype: str, gibibytes: int, cases: Iterable[TallCase]) -> Metrics:
    require_dtype(context, dtype)
    _require_memory(context, gibibytes)
    try:
        return run_cases(context, cases, TOLERANCE[dtype])
    except torch.OutOfMemoryError as error:  # A library's workspace cannot be known beforehand.
        raise MissingHardware(f"it needs more memory than the GPU has free: {error}") from error


@variants(
    "limits[2gib-product-{}]",
    ("float16", "bfloat16"),
    suite="full",
    gpus=1,
    uses=("text", "video", "training"),
    avoid=_LARGE_PRODUCTS,
)
def product_over_2_gib(context: CheckContext, dtype: str) -> Metrics:
    """256 does not divide the long side, so the last tile is a partial one."""
    rows = context.sized(4_194_432, 331 * 4)
    case = TallCase("mm", torch.mm, rows, [normal(331, 48, dtype=dtype)], [normal(48, 256, dtype=dtype)])
    return _run(context, dtype, 3, [case])


@check(
    "limits[2gib-product-float32]", suite="full", uses=("text", "video", "training", "science"), avoid=_LARGE_PRODUCTS
)
def float32_product_over_2_gib(context: CheckContext) -> Metrics:
    """With so short an inner size, a CPU can cross 2 GiB too."""
    case = TallCase("mm", torch.mm, _OVER_2_TO_31, [normal(PERIOD, 4)], [normal(4, 256)])
    return _run(context, "float32", 3, [case])


@check("limits[2^31-products]", suite="full", gpus=1, uses=("text", "video", "training"), avoid=_LARGE_PRODUCTS)
def products_over_2_to_31(context: CheckContext) -> Metrics:
    """The result is that large, as a long batch's logits are, and then the input."""
    values = functools.partial(normal, dtype="float16")
    rows = context.sized(_OVER_2_TO_31, 3 * PERIOD)
    cases = [
        TallCase("linear", F.linear, rows, [values(PERIOD, 32)], [values(1024, 32), values(1024)]),
        TallCase("mm", torch.mm, rows, [values(PERIOD, 1024)], [values(1024, 32)]),
        TallCase("bmm", torch.bmm, rows, [values(PERIOD, 32, 2), values(PERIOD, 2, 32)]),
    ]
    return _run(context, "float16", 5, cases)


@check(
    "limits[2^31-conv2d]",
    suite="full",
    gpus=1,
    uses=("image", "video"),
    avoid="convolutions of over 2 billion elements",
)
def conv2d_over_2_to_31(context: CheckContext) -> Metrics:
    values = functools.partial(normal, dtype="float16")
    batch, size = context.sized((8197, 64), (21, 8))
    convolve = functools.partial(F.conv2d, padding=1)
    case = TallCase("conv2d", convolve, batch, [values(7, 8, size, size)], [values(64, 8, 3, 3), values(64)])
    return _run(context, "float16", 10, [case])


@check(
    "limits[2^31-norms]",
    suite="full",
    gpus=1,
    uses=("text", "image", "video", "training"),
    avoid="normalisation and softmax of over 2 billion elements",
)
def norms_over_2_to_31(context: CheckContext) -> Metrics:
    rows = context.sized(_OVER_2_TO_31, 3 * PERIOD)
    period = normal(PERIOD, 1024, dtype="float16")
    cases = [
        TallCase("layer_norm", lambda x: F.layer_norm(x, (1024,)), rows, [period]),
        TallCase("group_norm", lambda x: F.group_norm(x, 2), rows, [period.view(PERIOD, 4, 16, 16)]),
        TallCase("softmax", lambda x: F.softmax(x, -1), rows, [period]),
    ]
    return _run(context, "float16", 9, cases)


@check(
    "limits[2^32-elementwise]",
    suite="full",
    gpus=1,
    uses=("video", "science"),
    avoid="tensors of over 4 billion elements",
)
def elementwise_over_2_to_32(context: CheckContext) -> Metrics:
    rows = context.sized(_OVER_2_TO_31, 3 * PERIOD)
    period = torch.randint(100, (PERIOD, 2048), dtype=torch.uint8)
    cases = [
        TallCase("add", lambda x: x + 100, rows, [period]),
        TallCase("flip", lambda x: x.flip(1), rows, [period]),
        TallCase("cat", lambda x: torch.cat([x[:, 1:], x[:, :1]], dim=1), rows, [period]),
        TallCase("index_select", lambda x, order: x.index_select(1, order), rows, [period], [torch.randperm(2048)]),
        TallCase("amax", lambda x: x.unflatten(1, (8, -1)).amax(1), rows, [period]),
    ]
    return _run(context, "float32", 9, cases)


@check("limits[2^32-arange]", 2**32, suite="full", gpus=1, uses=("science",), avoid=_LONG_RANGES)
@check("limits[2^31-arange]", 2**31 + _SLAB, suite="full", gpus=1, uses=("science",), avoid=_LONG_RANGES)
def arange(context: CheckContext, count: int) -> Metrics:
    """Count in int32 from a negative start, so that all the numbers fit."""
    _require_memory(context, 4 * count // _GIB + 1)
    count, slab = context.sized((count, _SLAB), (4096, 1024))
    start = -count // 2
    numbers = torch.arange(start, start + count, dtype=torch.int32, device=context.device)
    steps = context.put(torch.arange(slab, dtype=torch.int32))
    for offset in range(0, count, slab):
        if not torch.equal(numbers[offset : offset + slab], steps + (start + offset)):
            raise Wrong(f"wrong values: arange(int32[{count}]) is wrong among the {slab} elements from {offset} on")
    return {"elements": count}


@check(
    "limits[patches-bfloat16]", "bfloat16", 56_700, 63, 1152, suite="full", gpus=1, uses=("video",), avoid=_MANY_PATCHES
)
@check(
    "limits[patches-float16]",
    "float16",
    OVER_65535,
    PERIOD,
    1280,
    suite="full",
    gpus=1,
    uses=("video",),
    avoid=_MANY_PATCHES,
)
def many_patches(context: CheckContext, dtype: str, patches: int, period: int, filters: int) -> Metrics:
    """A vision-language model's patch embedding of a whole video, at its real size."""
    patches, filters = context.sized((patches, filters), (2 * period, 8))
    return _run(context, dtype, 2, [patch_embedding(dtype, patches, period, patch=14, filters=filters)])


@variants("limits[picture-patches-{}]", DTYPES, suite="full", gpus=1, uses=("video",), avoid=_PICTURE_PATCHES)
def patches_of_a_picture(context: CheckContext, dtype: str) -> Metrics:
    """Qwen-VL's patch embedding of one picture, of which the default suite gives most Radeon GPUs only a part."""
    patches = 1288 if context.on_gpu or dtype == "float32" else 7
    return _run(context, dtype, 0, [patch_embedding(dtype, patches, 7, patch=16, filters=1152)])


@check("limits[deep-lstm]", suite="full", gpus=1, uses=("audio",), avoid=LONG_SEQUENCES)
def deep_lstm(context: CheckContext) -> Metrics:
    """Four bidirectional layers over 66,000 steps in all, at the size of a real recogniser."""
    _require_memory(context, 2)
    length, hidden = context.sized((600, 128), (6, 8))
    options = {"input_size": 60, "hidden_size": hidden, "num_layers": 4, "bidirectional": True}
    layers = recurrent_layer(context, "LSTM", "float16", **options)
    case = sequences_case("LSTM", layers, 110, normal(5, length, 60, dtype="float16"))
    return run_cases(context, [case], RECURRENT_TOLERANCES["float16"])
