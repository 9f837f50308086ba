"""Whether a difference between two rates is real."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from typing import Literal

from rocm_matrix.matrix.cell import CPU
from rocm_matrix.matrix.schema import Policy
from rocm_matrix.results.types import Benchmark, CellResult

#: The least change that counts, in percent.
DEFAULT_THRESHOLD = 10.0
#: `noisy` is a loss beyond the threshold that the noise could explain, so it is neither shown nor ruled out.
RateChange = Literal["slower", "faster", "same", "noisy", "other-work"]


def threshold_of(policy: Policy | None) -> float:
    """Give the least slowdown that counts under a policy, in percent."""
    if policy is None or policy.threshold is None:
        return DEFAULT_THRESHOLD
    return policy.threshold


def rate_change(old: Benchmark, new: Benchmark, threshold: float = DEFAULT_THRESHOLD) -> RateChange:
    """Say how `new` stands to `old`. The caller sees to it, with `same_hardware`, that they are comparable."""
    if old.work != new.work or old.unit != new.unit or not old.median > 0:
        return "other-work"
    if slowdown(old, new, threshold) is not None:
        return "slower"
    if slowdown(new, old, threshold) is not None:
        return "faster"
    if percent_change(old, new) < -threshold:
        return "noisy"
    return "same"


def slowdown(old: Benchmark, new: Benchmark, threshold: float) -> float | None:
    """Give the percentage by which `new` is slower, if that is beyond both the threshold and the noise."""
    if old.work != new.work or old.unit != new.unit or not old.median > 0:
        return None
    loss = -percent_change(old, new)
    if loss > max(threshold, _noise(old, new)):
        return loss
    return None


def _noise(old: Benchmark, new: Benchmark) -> float:
    """Give the loss in percent that noise could explain: the drift between two runs, and their spreads on top of it."""
    drift = max(old.drift, new.drift)
    spreads = old.spread + new.spread
    return 100 * (drift + (1 - drift) * spreads)


def percent_change(old: Benchmark, new: Benchmark) -> float:
    """Give the change of the median, in percent of the old one."""
    return 100 * (new.median - old.median) / old.median


def same_hardware(before: CellResult, now: CellResult) -> bool:
    """Say whether the rates of two results come from the same kind of device, and so can be compared."""
    if not (before.host and now.host and before.device and now.device):
        return False
    if (before.device.name, before.device.gfx) != (now.device.name, now.device.gfx):
        return False
    # A GPU's name tells its model. The CPU's tells only its architecture.
    return now.device.gfx != CPU or before.host.name == now.host.name


def overall_ratio(percentages: Iterable[float]) -> float:
    """Weigh the changes of several rates against each other, by their geometric mean. Above 1 is a gain."""
    return statistics.geometric_mean([1 + percent / 100 for percent in percentages] or [1.0])


def measured_rates(result: CellResult) -> dict[str, Benchmark]:
    """Collect a result's rates by the name of their check."""
    return {check.name: check.benchmark for check in result.checks if check.benchmark and check.is_right}
