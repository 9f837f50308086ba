"""Recurrent layers with random weights, as functions of their input."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from .context import CheckContext, dtype_named
from .lazy import Tensor, torch

Layer = Callable[[Tensor], Tensor]
#: The state is rounded at every step of every layer, so these are wider than a single operator's.
TOLERANCES = {"float32": 1e-3, "float16": 5e-2}


def recurrent_layer(context: CheckContext, kind: str, dtype: str, **options: Any) -> tuple[Any, Any]:
    """Make a batch-first `torch.nn.LSTM`, `GRU` or `RNN` on the device, and its float64 twin without dropout."""
    layer = getattr(torch.nn, kind)(batch_first=True, dtype=dtype_named(dtype), **options).requires_grad_(False)
    twin = copy.deepcopy(layer).double().eval()
    return layer.to(context.device).eval(), twin


def outputs_of(layer: Any) -> Layer:
    """Give the function from a batch of sequences to the layer's output at each step."""
    return lambda sequences: layer(sequences)[0]
