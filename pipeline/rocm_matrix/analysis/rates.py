"""Whether a difference between two rates is real."""

from __future__ import annotations

from typing import Literal

from rocm_matrix.matrix.cell import CPU
from rocm_matrix.matrix.schema import Policy
from rocm_matrix.records.results import Benchmark, CellResult, Check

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
    """Say how `new` stands to `old`. The caller sees to it, with `hardware_difference`, that they are comparable."""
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


def hardware_difference(before: CellResult, now: CellResult) -> str | None:
    """Say why the rates of two results cannot be compared, or None if they come from the same kind of device."""
    if not (before.host and now.host and before.device and now.device):
        return "a result does not name its host or its device"
    first = f"{before.device.name} ({before.device.gfx})"
    second = f"{now.device.name} ({now.device.gfx})"
    if first != second:
        return f"measured on {first}, then on {second}"
    # A GPU's name tells its model. The CPU's tells only its architecture.
    if now.device.gfx == CPU and before.host.name != now.host.name:
        return f"measured on the CPU of {before.host.name}, then on that of {now.host.name}"
    return None


def measured_rates(result: CellResult) -> dict[str, Benchmark]:
    """Collect a result's rates by the name of their check."""
    return {check.name: check.benchmark for check in result.checks if check.benchmark and _is_valid(check)}


def _is_valid(check: Check) -> bool:
    """A warning of slowness does not make a rate wrong. Any other problem does."""
    return check.status == "passed" or check.warning_reason == "slow"
