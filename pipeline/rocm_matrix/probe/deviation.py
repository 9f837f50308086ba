"""Measuring one output against its reference, element by element. A norm would hide a bad tile."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from .lazy import Tensor, torch

# Masks hold the most negative number of a dtype, which says nothing about the size of the other elements.
_MASK_SHARE_OF_RANGE = 0.5
_MOST_MEDIANS = 8
_SAMPLES_FOR_THE_MEDIAN = 4096


@dataclass(frozen=True)
class Deviation:
    """An output, its reference, and how far each element may be from it. A NaN in `want` allows any value."""

    got: Tensor
    want: Tensor
    allowed: Tensor
    #: The largest finite number of the output's dtype.
    largest: float

    def excess(self) -> Tensor:
        """Return each element's error as a multiple of what is allowed, so that more than 1 is wrong."""
        if not self.want.is_floating_point():
            differs = (self.got != self.want) & ((self.got - self.want).abs() > self.allowed)
            return torch.where(differs, math.inf, 0.0)
        excess = (self.got - self.want).abs_().div_(self.allowed + 1e-300)
        if math.isfinite(excess.sum()) and self.want.abs().max() < self.largest:
            return excess
        excess = excess.nan_to_num_(nan=math.inf, posinf=math.inf)
        return excess.masked_fill_(self._agree_beyond_range() | self.want.isnan() | self.allowed.isinf(), 0.0)

    def allowing(self, extra: Tensor | float) -> Deviation:
        """Return the same deviation with more error allowed."""
        return Deviation(self.got, self.want, self.allowed + extra, self.largest)

    def _agree_beyond_range(self) -> Tensor:
        """Mark where the true value is at or beyond the dtype's range, and the result overflowed or saturated."""
        overflows = self.want.abs() + self.allowed >= self.largest
        same_side = self.got * self.want.sign() >= self.largest
        if self.largest < torch.finfo(torch.float16).max:  # Most float8 formats have no infinity, and use NaN.
            same_side |= self.got.isnan()
        return overflows & same_side


def measure(
    got: Tensor, want: Tensor, dtype: Any, tolerance: float, underflow: float, *, are_independent: bool = False
) -> Deviation:
    """Allow each element an error in proportion to its own size plus the typical size. Both are from `as_numbers`.

    A few huge elements may spread their rounding error to the others, unless each is computed from inputs of its own.
    """
    if got.dtype != want.dtype:
        got = got.double()
        want = want.double()
    if not is_inexact(dtype):
        return Deviation(got, want, torch.zeros(want.shape, dtype=torch.float64), math.inf)
    largest = float(torch.finfo(dtype).max)
    size = want.double().abs().nan_to_num_(nan=0.0, posinf=0.0)
    typical = typical_size(size, largest)
    if are_independent:
        typical = min(typical, _MOST_MEDIANS * _median_size(size))
    allowed = (size + typical).mul_(tolerance).add_(underflow)
    return Deviation(got, want, allowed, largest)


def typical_size(size: Tensor, largest: float = math.inf) -> float:
    """Return the mean of some magnitudes, without zeros and mask values."""
    threshold = largest * _MASK_SHARE_OF_RANGE
    if size.max() >= threshold:
        size = size.masked_fill(size >= threshold, 0.0)
    return float(size.sum()) / max(int(size.count_nonzero()), 1)


def _median_size(size: Tensor) -> float:
    """Estimate the median of the magnitudes that are not zero. An odd step does not keep to a few columns."""
    samples = size.flatten()[:: size.numel() // _SAMPLES_FOR_THE_MEDIAN | 1]
    samples = samples[samples > 0]
    return float(samples.median()) if samples.numel() else math.inf


def is_inexact(dtype: Any) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)
