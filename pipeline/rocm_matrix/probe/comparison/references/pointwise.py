"""Elementwise operators whose meaning depends on the dtype, on chance or on the backend."""

from __future__ import annotations

import math
from typing import Any

import torch

from ...deviation import is_inexact
from ...lazy import Tensor
from ..call import Call
from .registry import reference


@reference("_to_copy", "copy")
def convert(call: Call) -> Tensor:
    """Convert a tensor. A float that the integer dtype cannot hold has no specified result."""
    source = call.get("src", "self")
    output = call.run()
    if is_inexact(output.dtype) or output.dtype == torch.bool or not torch.is_tensor(source):
        return output
    if not source.is_floating_point() or source.layout != torch.strided:
        return output
    limits = torch.iinfo(output.dtype)
    fits = (source > limits.min - 1.0) & (source < limits.max + 1.0)
    return output.double().masked_fill(~fits, math.nan)


@reference("nan_to_num")
def nan_to_num(call: Call) -> Tensor:
    """Replace infinities by the limits of the original dtype."""
    assert call.original
    dtype = call.original["self"].dtype
    if not is_inexact(dtype):
        return call.run()
    limits = torch.finfo(dtype)
    positive = limits.max if call["posinf"] is None else call["posinf"]
    negative = limits.min if call["neginf"] is None else call["neginf"]
    return call.having(posinf=positive, neginf=negative).run()


@reference("native_dropout")
def dropout(call: Call) -> list[Any]:
    """Drop elements with a generator of its own, so that the program's random numbers stay as they are."""
    source = call["input"]
    rate = 0.0 if call["train"] is False else call["p"]
    mask = torch.rand(source.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) >= rate
    scale = 1 / (1 - rate) if rate < 1 else 0.0
    return [source * mask * scale, mask]


@reference("_masked_scale")
def masked_scale(call: Call) -> Tensor:
    return call["self"] * call["mask"] * call["scale"]


@reference("log_sigmoid_backward")
def log_sigmoid_backward(call: Call) -> Tensor:
    """Compute the gradient without the buffer, which only the CPU's forward kernel fills."""
    return call["grad_output"] * (-call["self"]).sigmoid()
