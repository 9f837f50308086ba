"""Ways to end a process. Each function leaves a state behind; the supervisor then watches the worker exit."""

from __future__ import annotations

import importlib
from typing import Any

from ..context import CheckContext
from ..lazy import torch
from ..outcomes import Metrics
from ..registry import check
from .device import answers

_KEPT_ALIVE: list[Any] = []


@check("exit")
def plain(context: CheckContext) -> Metrics:
    return answers(context)


@check("exit[pinned-loader]", advisory=True, gpus=1)
def pinned_loader(context: CheckContext) -> Metrics:
    data = importlib.import_module("torch.utils.data")
    batches = iter(data.DataLoader(data.TensorDataset(torch.randn(256, 1024)), batch_size=32, pin_memory=True))
    _KEPT_ALIVE.extend([batches, next(batches)[0].to(context.device, non_blocking=True) * 2])
    context.synchronize()
    return {}


@check("exit[unsynchronized]", advisory=True, gpus=1)
def unsynchronized(context: CheckContext) -> Metrics:
    """Last of all: on Windows this hang has outlived every attempt to kill it."""
    values = torch.randn(2048, 2048, device=context.device)
    for _ in range(50):
        values = values.sin()
    _KEPT_ALIVE.append(values)
    return {}
