"""Writes through indices. Where two of them hit one element, either may win, so that element is not compared."""

from __future__ import annotations

import math

import torch

from ...lazy import Tensor
from ..call import Call
from .registry import reference


@reference("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(call: Call) -> Tensor:
    counts = _zeros(call)
    output = call.run()
    if call["accumulate"]:
        return output
    torch.ops.aten.index_put_(counts, call["indices"], torch.ones((), dtype=counts.dtype), True)
    return _without_collisions(output, counts)


@reference("scatter")
def scatter(call: Call) -> Tensor:
    output = call.run()
    if "reduce" in call.arguments or "value" in call.arguments:
        return output
    ones = torch.ones(call["index"].shape, dtype=torch.float64)
    return _without_collisions(output, _zeros(call).scatter_add_(call["dim"], call["index"], ones))


@reference("index_copy")
def index_copy(call: Call) -> Tensor:
    ones = torch.ones(call["source"].shape, dtype=torch.float64)
    if call["index"].unique().numel() == call["index"].numel():
        return call.run()
    return _without_collisions(call.run(), _zeros(call).index_add_(call["dim"], call["index"], ones))


@reference("put")
def put(call: Call) -> Tensor:
    output = call.run()
    if call["accumulate"]:
        return output
    ones = torch.ones(call["index"].shape, dtype=torch.float64)
    return _without_collisions(output, _zeros(call).put_(call["index"], ones, accumulate=True))


@reference("max_unpool2d", "max_unpool3d")
def max_unpool(call: Call) -> Tensor:
    output = call.run()
    window = len(call["output_size"])
    indices = call["indices"].flatten(-window)
    counts = torch.zeros(output.shape, dtype=torch.float64)
    counts.flatten(-window).scatter_add_(-1, indices, torch.ones(indices.shape, dtype=torch.float64))
    return _without_collisions(output, counts)


@reference("histc")
def histogram(call: Call) -> Tensor:
    """Count in float64, since the CPU has no kernel for integers."""
    return torch.histc(call["self"].double(), call["bins"], call["min"], call["max"])


def _zeros(call: Call) -> Tensor:
    return torch.zeros(call["self"].shape, dtype=torch.float64)


def _without_collisions(output: Tensor, counts: Tensor) -> Tensor:
    collides = counts > 1
    if not collides.any():
        return output
    if output.is_complex():
        return output.masked_fill(collides, complex(math.nan, math.nan))
    return output.double().masked_fill(collides, math.nan)
