"""Ways to end a process. Each function leaves a state behind; the supervisor then watches the worker exit."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from ..context import CheckContext
from ..lazy import torch
from ..outcomes import Metrics
from ..registry import check
from .device import answers

_KEPT_ALIVE: list[Any] = []
# On Windows, a hang at such an exit has been reported to leave a process that only a reboot ends.
_SUITE_OF_UNSYNCHRONIZED = "full" if sys.platform == "win32" else "default"


@check("exit")
def plain(context: CheckContext) -> Metrics:
    """Exit after ordinary work."""
    return answers(context)


# Each of these needs a new worker anyway. One that has a name can be started while the one before it exits.
@check("exit[pinned-loader]", worker="pinned-loader", advisory=True, gpus=1, uses=("training",))
def pinned_loader(context: CheckContext) -> Metrics:
    """Exit while a DataLoader with pinned memory still has batches to give."""
    data = importlib.import_module("torch.utils.data")
    dataset = data.TensorDataset(torch.randn(256, 1024))
    batches = iter(data.DataLoader(dataset, batch_size=32, pin_memory=True))
    (batch,) = next(batches)
    doubled = batch.to(context.device, non_blocking=True) * 2
    _KEPT_ALIVE.extend([batches, doubled])
    context.synchronize()
    return {}


@check("exit[unsynchronized]", worker="unsynchronized", advisory=True, gpus=1, suite=_SUITE_OF_UNSYNCHRONIZED)
def unsynchronized(context: CheckContext) -> Metrics:
    """Exit while the GPU still has work queued. This is the likeliest to upset it, so it comes last of all."""
    values = torch.randn(2048, 2048, device=context.device)
    for _ in range(50):
        values = values.sin()
    _KEPT_ALIVE.append(values)
    return {}
