"""Normalisation, softmax, reductions and mixed precision."""

from __future__ import annotations

from collections.abc import Callable

from ..accuracy import (
    DTYPES,
    GRADIENT_TOLERANCE,
    HALF_DTYPES,
    TOLERANCE,
    agree,
    compare,
    equal,
    require_dtype,
    within,
    worst,
)
from ..context import CheckContext, dtype_named, normal
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import NEURAL, check, per_dtype, variants

_EPSILON = 1e-5
_REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "the sum of rows": lambda values: values.sum(1),
    "the sum of columns": lambda values: values.sum(0),
    "the variance": lambda values: values.var(1),
    "the mean of all": lambda values: values.abs().mean().reshape(1),
}


@check("batchnorm", uses=("training",))
def batchnorm(context: CheckContext) -> Metrics:
    """Normalise in training mode, for which MIOpen compiles a kernel on this host: the cell's cache is empty."""
    return normalise_batch(context, torch.contiguous_format)


def normalise_batch(context: CheckContext, memory_format: object) -> Metrics:
    """Compare a batch normalisation's output, gradients and running statistics."""
    channels = 32
    all_but_channels = (0, 2, 3)
    images = (normal(16, channels, 28, 28) * 2 + 1).contiguous(memory_format=memory_format)
    mean = context.put(torch.zeros(channels))
    variance = context.put(torch.ones(channels))

    def operation(images: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return F.batch_norm(images, mean, variance, scale, shift, training=True, momentum=1.0)

    def reference(images: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return _standardised(images, all_but_channels) * scale[:, None, None] + shift[:, None, None]

    metrics = agree(context, "float32", operation, reference, [images, normal(channels), normal(channels)])
    exact = images.double()
    compare("the running mean", context.fetch(mean), exact.mean(all_but_channels), TOLERANCE["float32"])
    compare("the running variance", context.fetch(variance), exact.var(all_but_channels), TOLERANCE["float32"])
    return metrics


@variants("layernorm[{}]", DTYPES, uses=NEURAL, differentiates=True)
def layernorm(context: CheckContext, dtype: str) -> Metrics:
    """Compare a layer normalisation's output and gradients."""
    rows, width = context.sized((256, 1000), (16, 200))

    def operation(values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return F.layer_norm(values, (width,), scale, shift, _EPSILON)

    def reference(values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return _standardised(values, (1,)) * scale + shift

    inputs = [normal(rows, width, dtype=dtype), normal(width, dtype=dtype), normal(width, dtype=dtype)]
    return agree(context, dtype, operation, reference, inputs)


@variants("softmax[{}]", DTYPES, uses=NEURAL, differentiates=True)
def softmax(context: CheckContext, dtype: str) -> Metrics:
    """Compare the softmax of short and of long rows, which have different kernels."""

    def operation(logits: Tensor) -> Tensor:
        # Times the width, so that float16 gradients stay clear of the subnormal numbers.
        return F.softmax(logits, -1) * logits.shape[-1]

    def reference(logits: Tensor) -> Tensor:
        return logits.exp() / logits.exp().mean(-1, keepdim=True)

    results = []
    for rows, width in ((256, 127), (16, 5003)):
        results.append(agree(context, dtype, operation, reference, [normal(rows, width, dtype=dtype)]))
    return worst(results)


@per_dtype("reduce[{}]", DTYPES)
def reduce(context: CheckContext, dtype: str) -> Metrics:
    """Compare maxima, sums, a variance and a mean."""
    require_dtype(context, dtype)
    rows, columns = context.sized((1021, 2053), (131, 257))
    values = normal(rows, columns, dtype=dtype)
    on_device = context.put(values)
    exact = values.double()

    maxima = exact.amax(1, keepdim=True)
    equal("the maximum", context.fetch(on_device.amax(1, keepdim=True)), maxima)
    places = context.fetch(on_device.argmax(1, keepdim=True)).long()
    equal("the value at argmax", exact.gather(1, places), maxima)  # Not the places themselves, since values can tie.

    results = []
    for what, reduction in _REDUCTIONS.items():
        results.append(within(what, context.fetch(reduction(on_device)), reduction(exact), TOLERANCE[dtype]))
    return worst(results)


@variants("autocast[{}]", HALF_DTYPES, uses=("training",))
def autocast(context: CheckContext, dtype: str) -> Metrics:
    """Make one mixed-precision step with loss scaling. At a learning rate of 1, the step equals the gradient."""
    require_dtype(context, dtype)
    batch = normal(64, 128)
    target = normal(64, 32)
    weights = [normal(256, 128, scale=128**-0.5), normal(32, 256, scale=256**-0.5)]
    exact = [weight.double().requires_grad_() for weight in weights]
    _two_layer_loss(exact, batch.double(), target.double()).backward()

    parameters = [context.put(weight).requires_grad_() for weight in weights]
    scaler = torch.amp.GradScaler(context.device, init_scale=1024.0)
    optimizer = torch.optim.SGD(parameters, lr=1.0)
    with torch.autocast(context.device, dtype=dtype_named(dtype)):
        loss = _two_layer_loss(parameters, context.put(batch), context.put(target))
    scaler.scale(loss).backward()
    scaler.step(optimizer)

    limit = GRADIENT_TOLERANCE[dtype]
    errors = []
    for before, after, reference in zip(weights, parameters, exact, strict=True):
        step = before.double() - context.fetch(after)
        errors.append(compare("the step of a weight", step, reference.grad, limit))
    return {"gradient_error": max(errors), "gradient_limit": limit}


def _two_layer_loss(weights: list[Tensor], batch: Tensor, target: Tensor) -> Tensor:
    hidden = F.linear(batch, weights[0]).tanh()
    return F.mse_loss(F.linear(hidden, weights[1]).to(target.dtype), target)


def _standardised(values: Tensor, axes: tuple[int, ...]) -> Tensor:
    centred = values - values.mean(axes, keepdim=True)
    variance = centred.square().mean(axes, keepdim=True)
    return centred / (variance + _EPSILON).sqrt()
