"""A small CNN must learn on the device."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from .. import images, networks
from ..accuracy import compare
from ..context import CheckContext
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics, Wrong
from ..registry import check

_TEST_BATCHES = 50


@check("train", suite="smoke")
def train(context: CheckContext) -> Metrics:
    steps, batch = context.sized((350, 128), (60 if context.data else 30, 32))
    if context.data:
        training, test = (images.cifar10(Path(context.data), name) for name in ("data_batch_*.bin", "test_batch.bin"))
        # Chance is 0.1. docs/checks.md has what sound builds reach.
        name, needed = "CIFAR-10", context.sized(0.3, 0.17)
    else:
        training, test = images.generated(context.sized(2560, 960), context.sized(640, 160))
        name, needed = "generated images", 0.6
    model = networks.cnn()
    sample = images.scaled(training.pixels[:8])
    want = model.double()(sample.double()).detach()
    model = model.float().to(context.device)
    compare("the network's first output", context.fetch(model(context.put(sample))), want, 1e-2)

    losses, rate = _fit(context, model, training, steps, batch)
    if not (finite := torch.isfinite(losses)).all():
        raise Wrong(f"wrong values: the loss is NaN or infinite from step {int((~finite).nonzero()[0]) + 1} on")
    if not all(torch.isfinite(context.fetch(parameter)).all() for parameter in model.parameters()):
        raise Wrong("wrong values: the trained weights hold NaN or infinite elements")
    first, last = float(losses[0]), float(losses[-10:].mean())
    accuracy = _accuracy(context, model, test, batch, context.sized(_TEST_BATCHES, 20))
    if not (last < 0.95 * first and accuracy >= needed):
        raise Wrong(
            f"did not learn: on {name} the loss went from {first:.2f} to {last:.2f} in {steps} steps, "
            f"and the accuracy is {accuracy:.2f}, where {needed} is needed"
        )
    return {
        "message": f"accuracy {accuracy:.2f} on {name} after {steps} steps",
        "data": "cifar10" if context.data else "generated",
        "training_images": len(training.labels),
        "steps": steps,
        "first_loss": first,
        "last_loss": last,
        "accuracy": accuracy,
        "images_per_second": rate,
        "pin_memory": context.pin_memory and context.on_gpu,
    }


def _fit(context: CheckContext, model: Any, data: images.Images, steps: int, batch: int) -> tuple[Tensor, float]:
    """The loss of each step, and images per second once the first steps have compiled their kernels."""
    count, warm = len(data.labels), 10
    order = torch.cat([torch.randperm(count) for _ in range(-(-steps * batch // count))])[: steps * batch]
    pinned = context.pin_memory and context.on_gpu
    if not pinned:  # With the data on the device, the figure is the GPU's and not a loader's.
        data, order = images.Images(*map(context.put, data)), context.put(order)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    losses = []
    for step, chosen in enumerate(order.view(steps, batch)):
        if step == warm:
            context.synchronize()
            started = time.perf_counter()
        pixels, labels = data.pixels[chosen], data.labels[chosen]
        if pinned:
            pixels, labels = (part.pin_memory().to(context.device, non_blocking=True) for part in (pixels, labels))
        loss = F.cross_entropy(model(images.scaled(pixels)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    context.synchronize()
    return context.fetch(torch.stack(losses)), (steps - warm) * batch / (time.perf_counter() - started)


def _accuracy(context: CheckContext, model: Any, test: images.Images, batch: int, batches: int) -> float:
    pixels, labels = test.pixels[: batch * batches], test.labels[: batch * batches]
    with torch.no_grad():
        logits = torch.cat([model(images.scaled(context.put(part))) for part in pixels.split(batch)])
    # Counted on the CPU: the device under test must not mark its own work.
    return float((context.fetch(logits).argmax(1) == labels).double().mean())
