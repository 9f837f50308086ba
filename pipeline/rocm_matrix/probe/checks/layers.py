"""Normalisation, softmax, reductions and mixed precision."""

from __future__ import annotations

from collections.abc import Callable

from ..accuracy import DTYPES, GRADIENT_TOLERANCE, TOLERANCE, agree, compare, equal, require_dtype, worst
from ..context import CheckContext, dtype_named, normal
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import check, variants

_EPSILON = 1e-5


def _standardised(values: Tensor, axes: tuple[int, ...]) -> Tensor:
    centred = values - values.mean(axes, keepdim=True)
    return centred / (centred.square().mean(axes, keepdim=True) + _EPSILON).sqrt()


@check("batchnorm")
def batchnorm(context: CheckContext) -> Metrics:
    """In training mode, MIOpen compiles it on this host. The cell's cache is empty, so that really happens."""
    images = normal(16, 32, 28, 28) * 2 + 1
    mean, variance = context.put(torch.zeros(32)), context.put(torch.ones(32))
    metrics = agree(
        context,
        "float32",
        lambda x, scale, shift: F.batch_norm(x, mean, variance, scale, shift, training=True, momentum=1.0),
        lambda x, scale, shift: _standardised(x, (0, 2, 3)) * scale[:, None, None] + shift[:, None, None],
        [images, normal(32), normal(32)],
    )
    compare("the running mean", context.fetch(mean), images.double().mean((0, 2, 3)), TOLERANCE["float32"])
    compare("the running variance", context.fetch(variance), images.double().var((0, 2, 3)), TOLERANCE["float32"])
    return metrics


@variants("layernorm[{}]", DTYPES)
def layernorm(context: CheckContext, dtype: str) -> Metrics:
    rows, width = context.sized((256, 1000), (16, 200))
    return agree(
        context,
        dtype,
        lambda x, scale, shift: F.layer_norm(x, (width,), scale, shift, _EPSILON),
        lambda x, scale, shift: _standardised(x, (1,)) * scale + shift,
        [normal(rows, width, dtype=dtype), normal(width, dtype=dtype), normal(width, dtype=dtype)],
    )


@variants("softmax[{}]", DTYPES)
def softmax(context: CheckContext, dtype: str) -> Metrics:
    """Short and long rows have different kernels."""
    results = []
    for rows, width in ((256, 127), (16, 5003)):
        logits = normal(rows, width, dtype=dtype)
        # Times the width, so that float16 gradients stay clear of the subnormal numbers.
        results.append(
            agree(
                context,
                dtype,
                lambda x: F.softmax(x, -1) * x.shape[-1],
                lambda x: x.exp() / x.exp().mean(-1, keepdim=True),
                [logits],
            )
        )
    return worst(results)


@variants("reduce[{}]", DTYPES)
def reduce(context: CheckContext, dtype: str) -> Metrics:
    require_dtype(context, dtype)
    values = normal(*context.sized((1021, 2053), (131, 257)), dtype=dtype)
    on_device, exact = context.put(values), values.double()
    equal("the maximum", context.fetch(on_device.amax(1)), exact.amax(1))
    equal(
        "the value at argmax", exact.gather(1, context.fetch(on_device.argmax(1)).long()[:, None])[:, 0], exact.amax(1)
    )
    reductions: dict[str, Callable[[Tensor], Tensor]] = {
        "the sum of rows": lambda x: x.sum(1),
        "the sum of columns": lambda x: x.sum(0),
        "the variance": lambda x: x.var(1),
        "the mean of all": lambda x: x.abs().mean().reshape(1),
    }
    errors = [compare(what, context.fetch(f(on_device)), f(exact), TOLERANCE[dtype]) for what, f in reductions.items()]
    return {"error": max(errors)}


@variants("autocast[{}]", DTYPES[1:])
def autocast(context: CheckContext, dtype: str) -> Metrics:
    """One mixed-precision step with loss scaling."""
    require_dtype(context, dtype)
    batch, target = normal(64, 128), normal(64, 32)
    weights = [normal(256, 128, scale=128**-0.5), normal(32, 256, scale=256**-0.5)]

    def loss(layers: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(F.linear(F.linear(x, layers[0]).tanh(), layers[1]).to(y.dtype), y)

    exact = [weight.double().requires_grad_() for weight in weights]
    loss(exact, batch.double(), target.double()).backward()
    parameters = [context.put(weight).requires_grad_() for weight in weights]
    scaler, optimizer = torch.amp.GradScaler(context.device, init_scale=1024.0), torch.optim.SGD(parameters, lr=1.0)
    with torch.autocast(context.device, dtype=dtype_named(dtype)):
        scaled = scaler.scale(loss(parameters, context.put(batch), context.put(target)))
    scaled.backward()
    scaler.step(optimizer)
    errors = [
        compare("the step of a weight", old.double() - context.fetch(new), want.grad, GRADIENT_TOLERANCE[dtype])
        for old, new, want in zip(weights, parameters, exact, strict=True)
    ]
    return {"gradient_error": max(errors)}
