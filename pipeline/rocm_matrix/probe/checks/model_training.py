"""Training steps of the small models, with every distinct operator call compared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..accuracy import DTYPES, require_dtype
from ..context import CheckContext, dtype_named, normal
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import variants
from .attention import usual_attention
from .models import compare_model, video_clip

# At a usual rate, a wrong step would be lost in the rounding of the weight that it is added to.
_LEARNING_RATE = 0.5
#: The name of a class of torch.optim, and its options.
Optimizer = tuple[str, dict[str, Any]]
_FUSED_SGD: Optimizer = ("SGD", {"fused": True, "momentum": 0.9})
_OPTIMIZERS: tuple[Optimizer, ...] = (
    ("AdamW", {"fused": True}),
    ("AdamW", {"foreach": True}),
    ("AdamW", {"foreach": False}),
    ("Adam", {"fused": True, "amsgrad": True}),
    ("SGD", {"foreach": True, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("RMSprop", {"foreach": True}),
)


def _compare_step(context: CheckContext, dtype: str, model: Any, loss: Callable[[], Tensor], **options: Any) -> Metrics:
    """Take one AdamW step with gradient clipping: in mixed precision unless `dtype` is float32."""
    require_dtype(context, dtype)
    parameters = list(model.to(context.device).parameters())
    optimizer = torch.optim.AdamW(parameters, lr=_LEARNING_RATE, **options)
    scaler = torch.amp.GradScaler(context.device, init_scale=256.0, enabled=dtype == "float16")

    def work() -> list[Tensor]:
        with torch.autocast(context.device, dtype=dtype_named(dtype), enabled=dtype != "float32"):
            value = loss()
        scaler.scale(value).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(parameters, max_norm=0.5)
        scaler.step(optimizer)
        scaler.update()
        return [value, *parameters]

    return compare_model(context, work)


@variants("model[training-language-{}]", DTYPES, uses=("training",))
def train_language_model(context: CheckContext, dtype: str) -> Metrics:
    from ..workloads import language

    model = language.Decoder()
    tokens = context.put(torch.randint(language.VOCABULARY, (2, context.sized(75, 12))))
    return _compare_step(context, dtype, model, lambda: language.next_token_loss(model, tokens), foreach=True)


@variants("model[training-image-{}]", DTYPES, uses=("training",))
def train_image_models(context: CheckContext, dtype: str) -> Metrics:
    """The inputs have the shapes of the inference checks, whose forward kernels MIOpen has already compiled."""
    from ..workloads import diffusion, mobile

    classifier, unet = mobile.Classifier(), diffusion.UNet()
    image_size, latent_size = context.sized((112, 20), (56, 8))
    images = context.put(normal(4, 3, image_size, image_size))
    labels = context.put(torch.randint(mobile.CLASSES, (4,)))
    latents = context.put(normal(2, diffusion.LATENT_CHANNELS, latent_size, latent_size))
    prompts = context.put(normal(2, 77, diffusion.TEXT_WIDTH))

    def loss() -> Tensor:
        classification = F.cross_entropy(classifier(images), labels, label_smoothing=0.1)
        return classification + diffusion.denoising_loss(unet, latents, prompts)

    return _compare_step(context, dtype, torch.nn.ModuleList([classifier, unet]), loss, fused=True)


def _compare_backward(context: CheckContext, model: Any, outputs: list[Tensor]) -> Metrics:
    """Compare only a backward pass, so that a fault of the forward one counts against the model's own use alone."""
    upstream = [context.put(normal(*output.shape, scale=0.1).to(output.dtype)) for output in outputs]
    return compare_model(context, lambda: list(torch.autograd.grad(outputs, list(model.parameters()), upstream)))


@variants("model[training-video-{}]", ("float32", "bfloat16"), uses=("training",), avoid="training video models")
def train_video_model(context: CheckContext, dtype: str) -> Metrics:
    from ..workloads import video

    require_dtype(context, dtype)
    model = video.VideoModel().to(context.device, dtype_named(dtype))
    with usual_attention():
        output = model(video_clip(context, dtype))
    return _compare_backward(context, model, [output])


@variants("model[training-speech-{}]", ("float32", "float16"), uses=("training",), avoid="training speech models")
def train_speech_model(context: CheckContext, dtype: str) -> Metrics:
    """It has no dropout, whose mask a fused recurrent layer does not show. The `rnn` checks have it."""
    from ..workloads import speech

    model = speech.SpeechModel(dropout=0.0).to(context.device, dtype_named(dtype))
    spectrogram = context.put(normal(2, speech.BANDS, context.sized(101, 26), dtype=dtype))
    with usual_attention():
        outputs = model(spectrogram)
    return _compare_backward(context, model, list(outputs))


@variants("model[optimizers-{}]", ("float32", "bfloat16"), uses=("training",))
def optimizers(context: CheckContext, dtype: str) -> Metrics:
    """Take two steps with each optimizer. One tensor is longer than a multi-tensor kernel's chunk of 65,536."""
    require_dtype(context, dtype)
    shapes = [(257, 257), (33, 5), (1,)]
    start = [context.put(normal(*shape, dtype=dtype)) for shape in shapes]
    gradients = [context.put(normal(*shape, dtype=dtype)) for shape in shapes]

    def optimize(name: str, options: dict[str, Any]) -> list[Tensor]:
        parameters = [torch.nn.Parameter(tensor.clone()) for tensor in start]
        optimizer = getattr(torch.optim, name)(parameters, lr=_LEARNING_RATE, **options)
        for _ in range(2):
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient.clone()
            torch.nn.utils.clip_grad_norm_(parameters, max_norm=200.0)
            torch.nn.utils.clip_grad_value_(parameters, clip_value=2.0)
            optimizer.step()
        return parameters

    def work() -> list[Tensor]:
        results = []
        for name, options in _optimizers_for(context, dtype):
            results += optimize(name, options)
        return results

    return compare_model(context, work)


def _optimizers_for(context: CheckContext, dtype: str) -> tuple[Optimizer, ...]:
    """The CPU's fused SGD leaves bfloat16 weights unchanged in torch 2.13, which says nothing about any GPU."""
    if dtype == "bfloat16" and not context.on_gpu:
        return _OPTIMIZERS
    return (*_OPTIMIZERS, _FUSED_SGD)
