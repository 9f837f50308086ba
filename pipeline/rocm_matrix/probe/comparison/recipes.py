"""Describing a call's tensors so that they can be made again, in this process or by a repro script."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from ..deviation import is_inexact
from ..lazy import Tensor
from .call import Call, copy_to_cpu, dtype_name
from .repro_runtime import lay_out, noise

MOST_ELEMENTS_ALWAYS_EMBEDDED = 512
_STATISTICS_SAMPLE = 1 << 16
# Some kernels end the use of the GPU if a value is no probability.
_HARMLESS_STATISTICS = (0.5, 0.2, 0.1, 0.9)
# Kernels choose their vector width by an address's alignment, which repeats after this many elements.
ALIGNMENT = 256


@dataclass(frozen=True)
class Recipe:
    dtype: Any
    device: str
    shape: list[int]
    #: None for a sparse tensor.
    strides: list[int] | None
    offset: int = 0
    #: The tensor's values on the CPU, unless `statistics` stands in for them.
    values: Tensor | None = None
    #: The arguments of `noise`.
    statistics: tuple[list[int], int, float, float, float, float] | None = None

    def build(self) -> Tensor:
        """Make the tensor, as the repro file will."""
        values = noise(*self.statistics) if self.statistics else self.values
        assert values is not None
        if self.strides is None:
            return values.to(self.device, copy=True)
        return lay_out(values, self.dtype, self.device, self.shape, self.strides, self.offset)

    def source(self, saved: list[Tensor]) -> str:
        """Write the expression that makes the tensor. Values that it needs are appended to `saved`."""
        if self.statistics:
            values = f"noise{self.statistics!r}"
        else:
            values = f"SAVED[{len(saved)}]"
            saved.append(self.values)
        if self.strides is None:
            return f"{values}.to({self.device!r}, copy=True)"
        layout = f"{self.shape}, {self.strides}, {self.offset}"
        return f"lay_out({values}, torch.{dtype_name(self.dtype)}, {self.device!r}, {layout})"


def recipes_for(call: Call, values: Call, *, seeded: bool, fresh: bool = False) -> Call:
    """Replace each tensor of a call by its recipe. `values` is the same call with the contents to use.

    With `seeded`, large floating-point tensors are replaced by noise like their values. With `fresh`, all of them are
    replaced by noise that owes nothing to their values.
    """
    contents = iter(enumerate(values.tensors()))

    def recipe(tensor: Tensor) -> Recipe:
        seed, content = next(contents)
        device = tensor.device.type
        if tensor.layout != torch.strided:
            return Recipe(tensor.dtype, device, list(tensor.shape), None, values=copy_to_cpu(content))
        for dim, stride in enumerate(tensor.stride()):
            if stride == 0 and tensor.shape[dim] > 1:
                content = content.narrow(dim, 0, 1)
        layout = (tensor.dtype, device, list(tensor.shape), list(tensor.stride()), tensor.storage_offset() % ALIGNMENT)
        if fresh and is_inexact(tensor.dtype):
            return Recipe(*layout, statistics=(list(content.shape), seed, *_HARMLESS_STATISTICS))
        if seeded and tensor.is_floating_point() and content.numel() > MOST_ELEMENTS_ALWAYS_EMBEDDED:
            return Recipe(*layout, statistics=(list(content.shape), seed, *_statistics(content)))
        return Recipe(*layout, values=copy_to_cpu(content))

    return call.map_tensors(recipe)


def built(recipes: Call) -> Call:
    """Make the call that some recipes describe."""

    def build(value: Any) -> Any:
        if isinstance(value, list):
            return [build(item) for item in value]
        return value.build() if isinstance(value, Recipe) else value

    return recipes.having(**{name: build(value) for name, value in recipes.arguments.items()})


def _statistics(tensor: Tensor) -> tuple[float, float, float, float]:
    """Return the mean, the standard deviation and the range of a sample of the finite elements."""
    while tensor.numel() > _STATISTICS_SAMPLE:
        longest = tensor.shape.index(max(tensor.shape))
        tensor = tensor.narrow(longest, 0, math.ceil(tensor.shape[longest] / 2))
    sample = copy_to_cpu(tensor, torch.float64)
    sample = sample[sample.abs() < torch.finfo(tensor.dtype).max / 2]
    if sample.numel() == 0:
        return 0.0, 0.0, 0.0, 0.0
    statistics = (sample.mean(), sample.std(correction=0), sample.min(), sample.max())
    mean, deviation, low, high = (float(f"{float(value):.4g}") for value in statistics)
    return mean, deviation, low, high
