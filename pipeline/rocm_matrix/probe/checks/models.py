"""Small models do their usual work while every distinct operator call is compared with float64 on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..accuracy import DTYPES, require_dtype
from ..comparison import compare_calls
from ..context import CheckContext, dtype_named, normal
from ..lazy import Tensor, torch
from ..outcomes import Metrics, Wrong
from ..registry import check, variants
from .attention import usual_attention


def for_inference(context: CheckContext, model: Any, dtype: str) -> Any:
    require_dtype(context, dtype)
    return model.to(context.device, dtype_named(dtype)).eval().requires_grad_(False)


def compare_model(context: CheckContext, work: Callable[[], list[Tensor]]) -> Metrics:
    """Compare the operator calls of `work`, and require that its results are finite.

    A repeated call is not compared again, so a fault that comes and goes may show only in the results.
    """
    results: list[Tensor] = []
    with usual_attention():
        metrics = compare_calls(context, lambda: results.extend(work()))
    if not all(context.fetch(result).isfinite().all() for result in results):
        raise Wrong("wrong values: the model's result holds NaN or infinite elements", metrics)
    return metrics


@variants("model[language-{}]", DTYPES, uses=("text",))
def language_model(context: CheckContext, dtype: str) -> Metrics:
    """Generate greedily from one prompt, then sample from a padded batch."""
    from ..workloads import language

    model = for_inference(context, language.Decoder(), dtype)
    prompts = torch.randint(3, language.VOCABULARY, (3, context.sized(75, 19)))
    prompts[1, :5] = language.PADDING_TOKEN
    prompts = context.put(prompts)

    def work() -> list[Tensor]:
        greedy = language.generate(model, prompts[:1], steps=2, greedy=True)
        sampled = language.generate(model, prompts, steps=3, greedy=False)
        return [greedy, sampled]

    return compare_model(context, work)


@variants("model[diffusion-{}]", DTYPES, uses=("image",))
def diffusion_model(context: CheckContext, dtype: str) -> Metrics:
    from ..workloads import diffusion

    unet = for_inference(context, diffusion.UNet(), dtype)
    vae = for_inference(context, diffusion.VAE(), dtype)
    size = context.sized(40, 16)
    images = context.put(normal(2, 3, size, size, dtype=dtype))
    prompts = context.put(normal(2, 77, diffusion.TEXT_WIDTH, dtype=dtype))
    return compare_model(context, lambda: [diffusion.image_to_image(unet, vae, images, prompts)])


@variants("model[mobile-{}]", DTYPES, uses=("image",), avoid="image classifiers and detectors, such as ResNet")
def mobile_model(context: CheckContext, dtype: str) -> Metrics:
    from ..workloads import mobile

    model = for_inference(context, mobile.with_random_statistics(mobile.Classifier()), dtype)
    size = context.sized(112, 56)
    images = context.put(normal(4, 3, size, size, dtype=dtype))
    return compare_model(context, lambda: [model(images).softmax(-1).max(-1).values])


@variants("model[video-{}]", DTYPES, uses=("video",))
def video_model(context: CheckContext, dtype: str) -> Metrics:
    from ..workloads import video

    model = for_inference(context, video.VideoModel(), dtype)
    clip = video_clip(context, dtype)
    return compare_model(context, lambda: [model(clip)])


def video_clip(context: CheckContext, dtype: str) -> Tensor:
    size = context.sized(48, 20)
    return context.put(normal(1, 3, 6, size, size, dtype=dtype))


@variants("model[speech-{}]", DTYPES, uses=("audio",))
def speech_model(context: CheckContext, dtype: str) -> Metrics:
    """The recurrent layers have dropout, which MIOpen sets up even for inference."""
    from ..workloads import speech

    model = for_inference(context, speech.SpeechModel(dropout=0.1), dtype)
    sound = context.put(normal(2, context.sized(16_000, 4_000)))
    return compare_model(context, lambda: list(model(speech.log_spectrogram(sound).to(dtype_named(dtype)))))


@check("model[science]", uses=("science",))
def simulation(context: CheckContext) -> Metrics:
    from ..workloads import science

    positions = context.put(torch.rand(300, 3))
    masses = context.put(torch.rand(300) + 0.5)

    def work() -> list[Tensor]:
        moved = science.move_particles(positions, masses)
        return [science.diffuse_density(moved, masses), *science.summarise(moved + 0.1)]

    return compare_model(context, work)
