"""Whole models run many times on the same input. Every operator can be right alone, and the runs still differ.

They have the shapes of other checks, so MIOpen has no new problem to search for.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from .. import networks, timed_work
from ..accuracy import DTYPES, GRADIENT_TOLERANCE, claims_dtype, require_dtype, worst
from ..context import CheckContext, normal
from ..lazy import F, Tensor, torch
from ..neighbour import sharing_the_device
from ..outcomes import Metrics
from ..registry import VISION, check
from ..repeats import compare_runs
from ..timing import Work
from .attention import usual_attention
from .models import for_inference, video_clip

#: Atomic additions change the last digit of a layer's result, and the later layers make that several times as large.
_TOLERANCES = {"float32": 1e-3, "float16": 5e-2, "bfloat16": 0.25}
#: One image takes 20 to 30 steps, and faults have been reported to begin at any of them.
_STEPS = 32
_NOT_DETERMINISTIC = "relying on torch's deterministic mode"


def _denoising(context: CheckContext, dtype: str) -> Work:
    from ..workloads import diffusion

    unet = for_inference(context, diffusion.UNet(), dtype)
    latents, timesteps, prompts = _unet_inputs(context, dtype)
    return lambda: unet(latents, timesteps, prompts)


def _unet_inputs(context: CheckContext, dtype: str) -> list[Tensor]:
    from ..workloads import diffusion

    size = context.sized(20, 8)
    latents = normal(2, diffusion.LATENT_CHANNELS, size, size, dtype=dtype)
    prompts = normal(2, 77, diffusion.TEXT_WIDTH, dtype=dtype)
    return [context.put(tensor) for tensor in (latents, torch.tensor([500, 20]), prompts)]


def _decoding_text(context: CheckContext, dtype: str) -> Work:
    """This model has no experts, whose choice could turn on the last digit of a score."""
    model = networks.decoder(networks.Layers(context, dtype), depth=2, width=256, cached_tokens=128, vocabulary=1024)
    token = context.put(torch.zeros(1, 1, dtype=torch.int64))
    return lambda: model(token)


def _decoding_video(context: CheckContext, dtype: str) -> Work:
    from ..workloads import video

    model = for_inference(context, video.VideoModel(), dtype)
    clip = video_clip(context, dtype)
    return lambda: model(clip)


def _speaking(context: CheckContext, dtype: str) -> Work:
    from ..workloads import speech

    model = for_inference(context, speech.SpeechModel(dropout=0.1), dtype)
    spectrogram = context.put(normal(2, speech.BANDS, context.sized(101, 26), dtype=dtype))
    return lambda: model(spectrogram)[-1]


@check("repeat[diffusion-long]", _denoising, 16 * _STEPS, suite="full", uses=("image",))
@check("repeat[speech]", _speaking, _STEPS // 4, uses=("audio",))
@check("repeat[video]", _decoding_video, _STEPS, uses=("video",))
@check("repeat[diffusion]", _denoising, _STEPS, uses=("image",))
@check("repeat[language]", _decoding_text, _STEPS, uses=("text",))
def model(context: CheckContext, build: Callable[[CheckContext, str], Work], runs: int) -> Metrics:
    results = []
    for dtype in DTYPES:
        if claims_dtype(context, dtype):
            require_dtype(context, dtype)
            with usual_attention():
                work = build(context, dtype)
                results.append(compare_runs(context, f"the model in {dtype}", work, runs, _TOLERANCES[dtype]))
    return worst(results)


@check("repeat[vae]", uses=VISION)
def image_decoder(context: CheckContext) -> Metrics:
    """Decode one image several times, with the decoder of `bench[vae-decode]`."""
    decoding = timed_work.image_decoding(context)
    return compare_runs(context, f"a {decoding.label}", decoding.work, 4, _TOLERANCES["float16"])


@check("repeat[training]", uses=("training",))
def gradients(context: CheckContext) -> Metrics:
    from ..workloads import diffusion

    unet = diffusion.UNet().to(context.device)
    inputs = _unet_inputs(context, "float32")

    def differentiate() -> Tensor:
        parts = torch.autograd.grad(unet(*inputs).square().mean(), list(unet.parameters()))
        return torch.cat([part.flatten() for part in parts])

    with usual_attention():
        return compare_runs(context, "a UNet's backward pass", differentiate, 8, GRADIENT_TOLERANCE["float32"])


@check("repeat[deterministic]", _STEPS // 4, uses=("training",), avoid=_NOT_DETERMINISTIC)
def deterministic(context: CheckContext, runs: int) -> Metrics:
    """Differentiate indexing with many repeated indices. In deterministic mode, all runs must agree to the last bit."""
    table = context.put(normal(50, 64)).requires_grad_()
    places = context.put(torch.randint(50, (4000,)))
    upstream = context.put(normal(4000, 64))

    def differentiate() -> Tensor:
        lookups = [table[places], table.index_select(0, places), F.embedding(places, table)]
        lookups.append(table.gather(0, places[:, None].expand_as(upstream)))
        return torch.stack([torch.autograd.grad(rows, table, upstream)[0] for rows in lookups])

    with _deterministic_mode():
        return compare_runs(context, "the gradients of indexing in deterministic mode", differentiate, runs, 0.0)


@check("repeat[shared-gpu]", suite="full", gpus=1, uses=("training",), avoid=f"{_NOT_DETERMINISTIC} on a shared GPU")
def deterministic_while_shared(context: CheckContext) -> Metrics:
    with sharing_the_device(context):
        return deterministic(context, runs=4 * _STEPS)


@contextlib.contextmanager
def _deterministic_mode() -> Iterator[None]:
    # torch.use_deterministic_algorithms does the same, after it has spent seconds on importing the compiler.
    before = torch.are_deterministic_algorithms_enabled()
    torch._C._set_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(before)
