"""Paths that torch takes only when a variable switches them on.

Unless the cell has that variable, each of these checks runs in a worker of its own, and its fault is a warning
against the setting. Its precondition keeps that worker from starting where the switch changes nothing.
"""

from __future__ import annotations

import contextlib
import itertools
import random
from typing import Any

from ..accuracy import DTYPES, equal, require_dtype, require_finite, worst
from ..context import CheckContext, dtype_named
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics, MissingHardware, NotClaimed
from ..registry import NEURAL, VISION, check
from ..sizing import largest, naive_work
from ..timed_work import attention_backend, convolution_backend
from . import attention, conv, layers

_MEBIBYTE = 1 << 20
_GATED_ATTENTION = {attention.EXPERIMENTAL_SWITCH: "1"}
_NHWC_CONVOLUTIONS = {"PYTORCH_MIOPEN_SUGGEST_NHWC": "1"}
_NHWC_BATCHNORM = {"PYTORCH_MIOPEN_SUGGEST_NHWC_BATCHNORM": "1"}
_EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
_EXPANDABLE_UNSPLIT = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True,max_split_size_mb:128"}


def attention_is_gated(context: CheckContext) -> None:
    """Skip unless this is a ROCm build that falls back to the math backend for the plainest attention."""
    if not (context.on_gpu and torch.version.hip):
        raise MissingHardware("not run: only ROCm builds have this switch")
    if attention_backend(context.random("float16", 1, 2, 128, 64)) not in ("math", None):
        raise MissingHardware("not run: fused attention is already on here, and the other attention checks cover it")


def uses_miopen(context: CheckContext) -> None:
    """Skip unless convolutions go to MIOpen."""
    if convolution_backend(context) != "MIOpen":
        raise MissingHardware("not run: convolutions do not go to MIOpen here")


# Where a cell has this switch, `attention[default]` takes the same path, and says whether ordinary work is broken.
_GATED: dict[str, Any] = {
    "settings": _GATED_ATTENTION,
    "precondition": attention_is_gated,
    "gpus": 1,
    "advisory": True,
    "avoid": f"the fused attention that {attention.EXPERIMENTAL_SWITCH}=1 turns on",
}
_MIOPEN: dict[str, Any] = {"precondition": uses_miopen, "gpus": 1}


@check("attention[experimental-512]", attention.WIDE_HEADS, uses=VISION, suite="full", **_GATED)
@check("attention[experimental]", attention.USUAL_HEADS, uses=NEURAL, **_GATED)
def gated_attention(context: CheckContext, head_sizes: tuple[int, ...]) -> Metrics:
    """Compare both fused backends, on a GPU for which the build calls them experimental."""
    results = []
    for backend in ("flash", "efficient"):
        with contextlib.suppress(NotClaimed):
            results.append(attention.attention(context, backend, head_sizes))
    if not results:
        raise NotClaimed("this build has no fused attention for this GPU, even with the switch")
    results.append(attention.in_float32(context))
    return worst([_without_message(result) for result in results])


def _without_message(metrics: Metrics) -> Metrics:
    return {name: value for name, value in metrics.items() if name != "message"}


@check(
    "conv2d[miopen-channels-last]",
    uses=(*VISION, "training"),
    settings=_NHWC_CONVOLUTIONS,
    avoid="convolutions of channels-last tensors",
    **_MIOPEN,
)
def miopen_convolutions(context: CheckContext) -> Metrics:
    """Compare MIOpen's channels-last convolutions, and their gradients, in each dtype."""
    images = context.random("float32", 2, 8, 8, 8).contiguous(memory_format=torch.channels_last)
    kernels = context.random("float32", 8, 8, 3, 3).contiguous(memory_format=torch.channels_last)
    if not F.conv2d(images, kernels).is_contiguous(memory_format=torch.channels_last):
        raise NotClaimed("this build reorders channels-last tensors for MIOpen, even with the switch")
    return worst([conv.channels_last(context, dtype) for dtype in DTYPES])


@check(
    "batchnorm[miopen-channels-last]",
    uses=("training",),
    settings=_NHWC_BATCHNORM,
    avoid="batch normalisation of channels-last tensors",
    **_MIOPEN,
)
def miopen_batchnorm(context: CheckContext) -> Metrics:
    """Compare MIOpen's channels-last batch normalisation."""
    return layers.normalise_batch(context, torch.channels_last)


@check("allocator[expandable-segments]", settings=_EXPANDABLE, gpus=1, uses=NEURAL)
def expandable_segments(context: CheckContext) -> Metrics:
    """Train on sequences of changing length, and then see that live buffers survive while segments grow and shrink."""
    _require_expandable_segments(context)
    _train_on_changing_lengths(context)
    return _churn(context, min(_free_bytes(context) // 4, 2048 * _MEBIBYTE))


@check(
    "allocator[expandable-segments-full]",
    settings=_EXPANDABLE_UNSPLIT,
    gpus=1,
    uses=NEURAL,
    suite="full",
    avoid="expandable segments on a nearly full GPU",
)
def expandable_segments_when_full(context: CheckContext) -> Metrics:
    """See that live buffers survive while the GPU is nearly full and large blocks may not be split."""
    _require_expandable_segments(context)
    # An integrated GPU shares the host's memory, which must not run out.
    is_integrated = context.on_gpu and torch.cuda.get_device_properties(0).is_integrated
    share = 0.25 if is_integrated else 0.85
    return _churn(context, int(share * _free_bytes(context)))


def _require_expandable_segments(context: CheckContext) -> None:
    buffer = torch.empty(32 * _MEBIBYTE, dtype=torch.uint8, device=context.device)
    segments = torch.cuda.memory_snapshot()
    del buffer
    if not any(segment.get("is_expandable") for segment in segments):
        raise NotClaimed("this build has no expandable segments")


def _free_bytes(context: CheckContext) -> int:
    if not context.on_gpu:
        return 256 * _MEBIBYTE
    free, _ = torch.cuda.mem_get_info()
    return int(free)


def _train_on_changing_lengths(context: CheckContext) -> None:
    """Train a depthwise Conv1d with AdamW. With this allocator, a change of length has turned its weights into NaN."""
    dtype = "bfloat16" if context.native_bfloat16 else "float16"
    require_dtype(context, dtype)
    channels = context.sized(1024, 16)
    # The slowest kernel is that of the weight's gradient, whose outputs are the four taps.
    batch = largest(context, (8, 2), cpu=1, convolution=lambda batch: naive_work(batch, channels, 4, 2048))
    layer = torch.nn.Conv1d(channels, channels, 4, groups=channels, device=context.device, dtype=dtype_named(dtype))
    optimizer = torch.optim.AdamW(layer.parameters(), lr=1e-3, eps=1e-3)  # The usual eps is zero in float16.
    for length in (1024, 2048, 1024, 2048):
        output = layer(context.random(dtype, batch, channels, length))
        optimizer.zero_grad()
        F.silu(output).float().square().mean().backward()
        optimizer.step()
        for parameter in layer.parameters():
            require_finite(f"a {dtype} conv1d weight after a step on {length} tokens", context.fetch(parameter))


def _churn(context: CheckContext, budget: int) -> Metrics:
    """Fill `budget` bytes with buffers and free most of them, again and again. The others must keep their values."""
    chance = random.Random(0)
    stamps = itertools.count(2)
    untouched = _stamped(context, min(64 * _MEBIBYTE, budget // 4), stamp=1)
    live: dict[int, Tensor] = {}
    for round_number in range(6):
        held = sum(buffer.nbytes for buffer in live.values())
        while held < budget * 0.8:
            size = chance.randrange(budget // 400, budget // 12)
            stamp = next(stamps)
            try:
                live[stamp] = _stamped(context, size, stamp)
            except torch.OutOfMemoryError:  # Another program took the memory, or it is too fragmented.
                break
            held += size
        for stamp in chance.sample(sorted(live), 2 * len(live) // 3):
            del live[stamp]
        if round_number % 2:
            torch.cuda.empty_cache()
        _require_stamps(context, {1: untouched, **live})
    return {"bytes": budget}


def _stamped(context: CheckContext, size: int, stamp: int) -> Tensor:
    return torch.full((size // 4,), stamp, dtype=torch.int32, device=context.device)


def _require_stamps(context: CheckContext, buffers: dict[int, Tensor]) -> None:
    for stamp, buffer in buffers.items():
        extremes = context.fetch(torch.stack(buffer.aminmax()))
        what = f"the least and greatest element of a live buffer of {buffer.nbytes // _MEBIBYTE} MiB"
        equal(what, extremes, torch.tensor([stamp, stamp]))
