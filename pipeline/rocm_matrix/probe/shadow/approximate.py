"""Comparing a kernel that stands for many operators with another way to compute the same.

Both ways round differently, and a difference grows from step to step. So a mismatch counts only if it is far more
than what the reference changes by when its values are nudged by about their rounding error.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch

from ..comparison.call import as_numbers
from ..comparison.judge import describe_deviation
from ..comparison.precision import Precision, underflow_of
from ..comparison.rerun import worst_difference
from ..deviation import Deviation, is_inexact, measure
from ..lazy import Tensor

_MOST_ELEMENTS = 1 << 21
_MOST_SUSPECTS = 32
_MOST_TRIALS = 12
# So many elements are not wrong by chance, and so need fewer trials.
_MANY_ELEMENTS = 1000
_LEAST_TRIALS = 3
# Where a near tie decides, as in a comparison or an argmax, this share of the elements may take the other side.
_SHARE_OF_JUMPS = 0.02


@dataclass
class _Suspect:
    """The part of an output that holds its worst element."""

    deviation: Deviation
    start: int
    precision: Precision
    may_jump: bool
    #: The most that each element of the reference has moved in any trial.
    spread: Tensor

    def excused(self) -> Deviation:
        finite_spread = self.spread.nan_to_num(posinf=0.0)
        floor = float(finite_spread.square().mean().sqrt()) if self.deviation.want.is_floating_point() else 0.0
        return self.deviation.allowing(max(self.precision.nudge_factor / 2, 1) * self.spread.clamp_min(floor))

    def wrong_elements(self) -> int:
        """Count the elements that no trial so far excuses, beyond those that may have jumped."""
        wrong = self.excused().excess() > 1
        return max(int(wrong.sum()) - (int(_SHARE_OF_JUMPS * wrong.numel()) if self.may_jump else 0), 0)


class Approximation:
    """Collects the outputs of one run, each under a key."""

    def __init__(self) -> None:
        self.compared = 0
        self._suspects: dict[Hashable, _Suspect] = {}
        self._wrong_shapes: dict[Hashable, str] = {}

    def compare(self, key: Hashable, got: Tensor, want: Tensor, precision: Precision, *, may_jump: bool) -> None:
        """Take an output and its reference, which are on one device."""
        self.compared += 1
        if got.shape != want.shape:
            self._wrong_shapes[key] = f"has the shape {list(got.shape)}, not {list(want.shape)}"
            return
        index = worst_difference(got, want, precision.tolerance)
        if index is None or len(self._suspects) >= _MOST_SUSPECTS:
            return
        start = index - index % _MOST_ELEMENTS
        tolerance = precision.tolerance if is_inexact(got.dtype) else 0.0
        reference = _part(want, start)
        if reference.is_floating_point():  # A fused kernel need not overflow where single operators do.
            reference = reference.masked_fill(reference.isinf(), math.nan)
        deviation = measure(_part(got, start), reference, got.dtype, tolerance, underflow_of(got.dtype, got.device))
        spread = torch.zeros(reference.shape, dtype=torch.float64)
        self._suspects[key] = _Suspect(deviation, start, precision, may_jump, spread)

    def note_trial(self, key: Hashable, nudged: Tensor) -> None:
        """Take an output of the reference from a run with nudged values."""
        suspect = self._suspects.get(key)
        if suspect is not None:
            distance = (_part(nudged, suspect.start).double() - suspect.deviation.want).abs()
            suspect.spread = torch.maximum(suspect.spread, distance.nan_to_num(nan=0.0, posinf=math.inf))

    def first_mismatch(self, run_trial: Callable[[int], None]) -> tuple[Any, str] | None:
        """Return the first output that no trial excuses, and what is wrong with it. `run_trial` takes a seed."""
        for key, detail in self._wrong_shapes.items():
            return key, detail
        for trials in itertools.count():
            wrong = {key: suspect.wrong_elements() for key, suspect in self._suspects.items()}
            self._suspects = {key: suspect for key, suspect in self._suspects.items() if wrong[key]}
            if not self._suspects:
                return None
            key, first = next(iter(self._suspects.items()))
            is_plain = trials >= _LEAST_TRIALS and wrong[key] >= _MANY_ELEMENTS and not first.may_jump
            if is_plain or trials == _MOST_TRIALS:
                break
            run_trial(trials)
        return key, describe_deviation(first.excused())


class Nudger:
    """Changes values at random, by about their rounding error."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._generators: dict[Any, Any] = {}

    def nudged(self, tensor: Tensor, precision: Precision) -> Tensor:
        """Return a changed copy with the same strides, as far as those leave no gaps."""
        if not tensor.is_floating_point() or tensor.dtype.itemsize == 1 or not tensor.numel():
            return tensor
        if tensor.device not in self._generators:
            self._generators[tensor.device] = torch.Generator(tensor.device).manual_seed(self._seed)
        dtype = torch.promote_types(tensor.dtype, torch.float32)
        noise = torch.rand(tensor.shape, dtype=dtype, device=tensor.device, generator=self._generators[tensor.device])
        factors = noise.sub_(0.5).mul_(4 * precision.nudge).add_(1)
        changed = torch.empty_like(tensor).copy_(tensor * factors)
        return changed.copy_(torch.where(changed.isfinite(), changed, tensor))


def _part(tensor: Tensor, start: int) -> Tensor:
    if tensor.numel() > _MOST_ELEMENTS:
        tensor = tensor.reshape(-1)[start : start + _MOST_ELEMENTS]
    return as_numbers(tensor).clone()
