"""Performance cliffs: work that gives the right values, but far more slowly than this device does comparable work.

Every limit is a ratio of two of the device's own rates, so a small GPU is held to no other's speed. A cliff must show
in three measurements running, each the best of several, so that other users of a shared GPU raise no alarm.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

from .. import timed_work
from ..accuracy import require_dtype
from ..context import CheckContext
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics, MissingHardware, NotClaimed, TooSlow, diagnosis, float8_dtype
from ..registry import INFERENCE, NEURAL, VISION, check
from ..sizing import largest, naive_work
from ..timed_work import Workload, inference_dtype, product
from ..timing import fastest, wall_seconds
from .attention import EXPERIMENTAL_SWITCH

_MEASUREMENTS = 3


class Cliff(NamedTuple):
    """How to judge one slowdown. docs/checks.md has the ratios of sound builds and the public reports."""

    #: What is slow, and what it is compared with.
    work: str
    baseline: str
    #: The greatest slowdown that passes.
    limit: float
    cause: str
    remedy: str


_BLAS_CAUSE = "The BLAS library in use has no tuned kernels for this dtype on this GPU."
_BLAS_REMEDY = "Try TORCH_BLAS_PREFER_HIPBLASLT=0 and =1, and ROCBLAS_USE_HIPBLASLT=0; `rocm-matrix tune` tries them."
_FLOAT32 = Cliff("a float32 product", "a float16 one", 40, _BLAS_CAUSE, _BLAS_REMEDY)
_FLOAT16 = Cliff("a float16 product", "one in the GPU's fastest other dtype", 5, _BLAS_CAUSE, _BLAS_REMEDY)
_BFLOAT16 = Cliff("a bfloat16 product", "a float16 one", 5, _BLAS_CAUSE, f"Use float16. {_BLAS_REMEDY}")
_FLOAT8 = Cliff("a float8 product", "a bfloat16 one", 3, _BLAS_CAUSE, "Multiply in bfloat16, or try a newer build.")
_ATTENTION = Cliff(
    work="attention",
    baseline="a matrix product",
    limit=15,
    cause="torch has no quick fused attention kernel for this GPU, or does not use it by default.",
    remedy=f"If `attention[experimental]` passed, set {EXPERIMENTAL_SWITCH}=1. Otherwise try another build.",
)
_IMAGES = Cliff(
    work="a 3x3 convolution",
    baseline="a matrix product",
    limit=25,
    cause="The convolution library has no quick solver for this GPU, or has chosen a naive one.",
    remedy="Try torch.backends.cudnn.enabled = False or MIOPEN_FIND_MODE=NORMAL, or an older build.",
)
_VIDEO = Cliff(
    work="a 3x3x3 convolution",
    baseline="a matrix product",
    limit=15,
    cause="The convolution library has chosen a naive or unfolding solver for Conv3d.",
    remedy="Try torch.backends.cudnn.enabled = False, or compute the layer as three 2-D convolutions.",
)
_PATCHES = Cliff(
    work="a Conv3d patch embedding",
    baseline="the same work as a linear layer",
    limit=100,
    cause="The convolution library has no quick solver for a Conv3d whose stride equals its kernel.",
    remedy="Replace the layer with the equivalent linear layer.",
)
_MAPPED = Cliff(
    work="a copy from a mapped file",
    baseline="one from the heap",
    limit=20,
    cause="The driver is slow to pin the pages of a private file mapping, which is how safetensors loads weights.",
    remedy="Clone each tensor before moving it to the GPU (in ComfyUI, pass --disable-mmap), or change the kernel.",
)
_NEW_SHAPES = Cliff(
    work="a call with a new length",
    baseline="a repeated one",
    limit=20,
    cause="The convolution library compiles or searches for kernels for every new shape.",
    remedy="Set MIOPEN_FIND_MODE=FAST or torch.backends.cudnn.enabled = False, or pad the inputs to a few lengths.",
)
# Sound systems spend some time on page faults and on planning a new shape. Less than this is no cliff.
_LEAST_DELAY_SECONDS = 0.25


@check("cliff[gemm-float32]", gpus=1, advisory=True, uses=("science", "training"))
def float32_products(context: CheckContext) -> Metrics:
    """Compare float32 with float16, which matrix cores make up to 25 times as fast."""
    return _judge_rates(context, _FLOAT32, product(context, "float32"), product(context, "float16"))


@check("cliff[gemm-float16]", gpus=1, advisory=True, uses=NEURAL)
def float16_products(context: CheckContext) -> Metrics:
    """Compare float16 with the other dtypes, none of which is faster on any GPU."""
    subject = product(context, "float16")
    baselines = [product(context, "float32")]
    if _has_bfloat16_hardware(context):
        baselines.append(product(context, "bfloat16"))
    return _judge_rates(context, _FLOAT16, subject, *baselines)


@check("cliff[gemm-bfloat16]", gpus=1, advisory=True, uses=NEURAL)
def bfloat16_products(context: CheckContext) -> Metrics:
    """Compare bfloat16 with float16, which is at most twice as fast where the GPU has both."""
    if not _has_bfloat16_hardware(context):
        raise MissingHardware("not run: this GPU only emulates bfloat16")
    baseline = product(context, "float16")
    return _judge_rates(context, _BFLOAT16, product(context, "bfloat16"), baseline)


@check("cliff[gemm-float8]", gpus=1, advisory=True, suite="full", uses=("text", "image", "video"))
def float8_products(context: CheckContext) -> Metrics:
    """Compare float8 with bfloat16, which should be the slower of the two."""
    require_dtype(context, "bfloat16")
    size = largest(
        context, (8192, 4096, 2048), cpu=256, flops=lambda size: 2 * size**3, memory=lambda size: 12 * size**2
    )
    matrix = context.random("bfloat16", size, size)
    try:
        rounded = matrix.to(float8_dtype(context))
        scale = torch.ones((), device=context.device)

        def multiply() -> Tensor:
            return torch._scaled_mm(rounded, rounded.t(), scale, scale, out_dtype=torch.bfloat16)

        multiply()
    except (RuntimeError, ValueError) as error:  # Whether they should run here is for the `float8` check to say.
        raise NotClaimed("float8 products do not run here") from error
    return judge(_FLOAT8, lambda: fastest(context, multiply) / fastest(context, lambda: matrix @ matrix.t()))


@check("cliff[attention]", advisory=True, uses=("text", "image", "video", "training"))
def attention(context: CheckContext) -> Metrics:
    """See that torch chooses a fused kernel, and that its rate is not far below that of a product."""
    subject = timed_work.causal_attention(context)
    baseline = product(context, inference_dtype(context))
    if subject.backend == "math":  # Its memory grows with the square of the length, however quick it is.
        slowdown = _rate(context, baseline) / _rate(context, subject)
        finding = (
            f"attention falls back to the math backend, which is {slowdown:.1f} times slower than a matrix product"
        )
        raise _too_slow(_ATTENTION, finding, {"slowdown": slowdown})
    return _judge_rates(context, _ATTENTION, subject, baseline)


@check("cliff[conv2d]", advisory=True, uses=VISION)
def image_convolution(context: CheckContext) -> Metrics:
    """Compare an image decoder's kind of layer with a product."""
    baseline = product(context, inference_dtype(context))
    return _judge_rates(context, _IMAGES, timed_work.image_convolution(context), baseline)


@check("cliff[conv3d]", advisory=True, uses=("video",))
def video_convolution(context: CheckContext) -> Metrics:
    """Compare a video decoder's layer with a product."""
    baseline = product(context, inference_dtype(context))
    return _judge_rates(context, _VIDEO, timed_work.video_convolution(context), baseline)


@check("cliff[conv3d-patches]", advisory=True, uses=("video",))
def patch_embedding(context: CheckContext) -> Metrics:
    """Compare the patch embedding of a vision-language model with the linear layer that it amounts to."""
    patch = (3, 2, 14, 14)
    filters = context.sized(1152, 128)
    count = largest(
        context,
        (56_700, 8192, 1024, 256, 64, 8),
        cpu=256,
        convolution=lambda count: naive_work(count, filters, 1, math.prod(patch)),
        memory=lambda count: 2e4 * count,
    )
    dtype = context.sized("bfloat16" if _has_bfloat16_hardware(context) else "float16", "float32")
    patches = context.random(dtype, count, *patch)
    kernels = context.random(dtype, filters, *patch)

    def slowdown() -> float:
        as_convolution = fastest(context, lambda: F.conv3d(patches, kernels, stride=patch[1:]))
        as_linear = fastest(context, lambda: F.linear(patches.flatten(1), kernels.flatten(1)))
        return as_convolution / as_linear

    return judge(_PATCHES, slowdown)


@check("cliff[mapped-copy]", advisory=True, uses=INFERENCE)
def mapped_copy(context: CheckContext) -> Metrics:
    """Compare a copy of weights from a new mapping of a file with one from the heap."""
    with timed_work.weights_file() as mapped:
        on_heap = mapped().clone()

        def slowdown() -> float:
            weights = mapped()
            weights.view(torch.int64).sum()  # Reading the file is the disk's time, and not the driver's.
            seconds = wall_seconds(context, lambda: context.put(weights))
            return _delay_ratio(_MAPPED, seconds, fastest(context, lambda: context.put(on_heap)))

        return judge(_MAPPED, slowdown)


@check("cliff[new-shapes]", advisory=True, uses=("audio",))
def new_shapes(context: CheckContext) -> Metrics:
    """Compare a speech model's layers on lengths that they have not seen with the same on one that they have."""
    channels = 64
    kernels = context.random("float32", channels, channels, 3)
    scale = context.random("float32", channels)
    lengths = itertools.count(1000, 37)

    def layers(sound: Tensor) -> Callable[[], Tensor]:
        return lambda: F.conv1d(F.instance_norm(sound, weight=scale, bias=scale), kernels, padding=1)

    def with_new_length() -> Callable[[], Tensor]:
        return layers(context.random("float32", 1, channels, next(lengths)))

    repeated = with_new_length()

    def slowdown() -> float:
        usual_seconds = fastest(context, repeated)
        first_calls = [wall_seconds(context, with_new_length()) for _ in range(3)]
        return _delay_ratio(_NEW_SHAPES, statistics.median(first_calls), usual_seconds)

    return judge(_NEW_SHAPES, slowdown)


def _has_bfloat16_hardware(context: CheckContext) -> bool:
    if not context.on_gpu:
        return True
    return context.native_bfloat16 and bool(torch.cuda.is_bf16_supported(including_emulation=False))


def _rate(context: CheckContext, workload: Workload) -> float:
    return workload.flops / fastest(context, workload.work)


def _delay_ratio(cliff: Cliff, seconds: float, usual_seconds: float) -> float:
    """Divide one time by another, which counts as long enough for a short delay to stay within the cliff's limit."""
    return seconds / max(usual_seconds, _LEAST_DELAY_SECONDS / cliff.limit)


def _judge_rates(context: CheckContext, cliff: Cliff, subject: Workload, *baselines: Workload) -> Metrics:
    """Judge the flops per second of one workload against the best of some others."""

    def slowdown() -> float:
        return max(_rate(context, baseline) for baseline in baselines) / _rate(context, subject)

    return judge(cliff, slowdown)


def judge(cliff: Cliff, measure_slowdown: Callable[[], float]) -> Metrics:
    """Pass as soon as one measurement is within the limit. Raise TooSlow if none is."""
    slowdowns = []
    for _ in range(_MEASUREMENTS):
        slowdown = measure_slowdown()
        if slowdown <= cliff.limit:
            return {"slowdown": slowdown, "slowdown_limit": cliff.limit}
        slowdowns.append(slowdown)
    least = min(slowdowns)
    finding = f"{cliff.work} is {least:.0f} times slower than {cliff.baseline}, where {cliff.limit:g} is allowed"
    raise _too_slow(cliff, finding, {"slowdown": least, "slowdown_limit": cliff.limit})


def _too_slow(cliff: Cliff, finding: str, metrics: Metrics) -> TooSlow:
    return TooSlow(f"slow: {finding}", metrics | diagnosis("perf-cliff", cliff.cause, cliff.remedy))
