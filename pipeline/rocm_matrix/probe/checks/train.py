"""A small CNN must learn on the device."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import Any, NamedTuple

from .. import networks
from ..accuracy import compare, require_finite
from ..context import CheckContext
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics, Wrong
from ..registry import check
from ..sizing import largest

# The first steps compile kernels, so they are not timed.
_WARM_STEPS = 10
#: A label, then the red, green and blue planes of 32×32 pixels.
RECORD_BYTES = 3073


class Task(NamedTuple):
    name: str
    training: Images
    test: Images
    steps: int
    batch: int
    #: Chance is 0.1. docs/checks.md has what sound builds reach.
    least_accuracy: float


@check("train", suite="smoke", uses=("training",))
def train(context: CheckContext) -> Metrics:
    """Train the CNN. Its loss must stay finite and fall, and it must classify far better than chance."""
    task = _task(context)
    model = _checked_network(context, task)
    losses, images_per_second = _fit(context, model, task)
    _require_finite_losses(losses)
    for parameter in model.parameters():
        require_finite("a trained weight", context.fetch(parameter))

    first_loss = float(losses[0])
    last_loss = float(losses[-10:].mean())
    accuracy = _accuracy(context, model, task)
    if last_loss >= 0.95 * first_loss or accuracy < task.least_accuracy:
        raise Wrong(
            f"did not learn: on {task.name} the loss went from {first_loss:.2f} to {last_loss:.2f} in {task.steps} "
            f"steps, and the accuracy is {accuracy:.2f}, where {task.least_accuracy} is needed"
        )
    return {
        "message": f"accuracy {accuracy:.2f} on {task.name} after {task.steps} steps",
        "data": "cifar10" if context.data else "generated",
        "training_images": len(task.training.labels),
        "steps": task.steps,
        "first_loss": first_loss,
        "last_loss": last_loss,
        "accuracy": accuracy,
        "images_per_second": images_per_second,
        "pin_memory": _is_pinned(context),
    }


def _task(context: CheckContext) -> Task:
    """A GPU that is too small for the largest batch gets the CPU's short task, with as many images or more."""
    batch = largest(context, networks.CNN_BATCHES, cpu=32, convolution=networks.cnn_work)
    is_long = batch == networks.CNN_BATCHES[0]
    short_steps = context.sized(60, 30)
    if context.data:
        training = cifar10(Path(context.data), "data_batch_*.bin")
        test = cifar10(Path(context.data), "test_batch.bin")
        steps, least_accuracy = (350, 0.3) if is_long else (2 * short_steps, 0.17)
        return Task("CIFAR-10", training, test, steps, batch, least_accuracy)
    training, test = generated(2560, 640) if is_long else generated(960, 160)
    return Task("generated images", training, test, 350 if is_long else short_steps, batch, least_accuracy=0.6)


def _checked_network(context: CheckContext, task: Task) -> Any:
    """Build the network on the device, and compare its first output with float64."""
    model = networks.cnn()
    sample = scaled(task.training.pixels[:8])
    want = model.double()(sample.double()).detach()
    model = model.float().to(context.device)
    compare("the network's first output", context.fetch(model(context.put(sample))), want, 1e-2)
    return model


def _is_pinned(context: CheckContext) -> bool:
    return context.pin_memory and context.on_gpu


def _fit(context: CheckContext, model: Any, task: Task) -> tuple[Tensor, float]:
    """Train, and return the loss of each step and the images per second."""
    pixels, labels = task.training
    order = _shuffled_batches(task)
    if not _is_pinned(context):  # With the data on the device, the rate is the GPU's and not a loader's.
        pixels = context.put(pixels)
        labels = context.put(labels)
        order = context.put(order)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    def step(chosen: Tensor) -> Tensor:
        batch = _on_device(context, pixels[chosen])
        loss = F.cross_entropy(model(scaled(batch)), _on_device(context, labels[chosen]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = [step(chosen) for chosen in order[:_WARM_STEPS]]
    context.synchronize()
    started = time.perf_counter()
    losses += [step(chosen) for chosen in order[_WARM_STEPS:]]
    context.synchronize()
    seconds = time.perf_counter() - started
    return context.fetch(torch.stack(losses)), order[_WARM_STEPS:].numel() / seconds


def _shuffled_batches(task: Task) -> Tensor:
    """Give the indices of each step's images, epoch after epoch."""
    count = len(task.training.labels)
    needed = task.steps * task.batch
    epochs = [torch.randperm(count) for _ in range(math.ceil(needed / count))]
    return torch.cat(epochs)[:needed].view(task.steps, task.batch)


def _on_device(context: CheckContext, batch: Tensor) -> Tensor:
    if _is_pinned(context):
        return batch.pin_memory().to(context.device, non_blocking=True)
    return batch


def _require_finite_losses(losses: Tensor) -> None:
    for step, loss in enumerate(losses.tolist(), start=1):
        if not math.isfinite(loss):
            raise Wrong(f"wrong values: the loss is NaN or infinite from step {step} on")


def _accuracy(context: CheckContext, model: Any, task: Task) -> float:
    count = task.batch * context.sized(50, 20)
    batches = task.test.pixels[:count].split(task.batch)
    with torch.no_grad():
        logits = torch.cat([model(scaled(context.put(batch))) for batch in batches])
    # Counted on the CPU: the device under test must not mark its own work.
    is_right = context.fetch(logits).argmax(1) == task.test.labels[:count]
    return float(is_right.double().mean())


class Images(NamedTuple):
    #: Bytes, of the shape count × 3 × 32 × 32.
    pixels: Tensor
    labels: Tensor


def cifar10(folder: Path, pattern: str) -> Images:
    """Read the files of CIFAR-10's binary format that match a pattern."""
    content = bytearray().join(path.read_bytes() for path in sorted(folder.glob(pattern)))
    records = torch.frombuffer(content, dtype=torch.uint8).view(-1, RECORD_BYTES)
    return Images(pixels=records[:, 1:].reshape(-1, 3, 32, 32), labels=records[:, 0].long())


def generated(*counts: int) -> list[Images]:
    """Make sets of these sizes that share their ten classes, each a coarse pattern under stronger noise."""
    patterns = F.interpolate(torch.randn(10, 3, 4, 4), size=32)
    sets = []
    for count in counts:
        labels = torch.arange(count) % 10
        pixels = 128 + 30 * patterns[labels] + 45 * torch.randn(count, 3, 32, 32)
        sets.append(Images(pixels.clamp_(0, 255).to(torch.uint8), labels))
    return sets


def scaled(pixels: Tensor) -> Tensor:
    """Turn bytes into numbers from -1 to 1."""
    return pixels.float() / 127.5 - 1
