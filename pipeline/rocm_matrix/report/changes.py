"""Changes between results in words, for `compare`, the nightly news and the gate."""

from __future__ import annotations

from collections.abc import Iterable

from rocm_matrix.results.changes import (
    COMPARED_RATES,
    LOST_FEATURES,
    SHORTFALLS,
    UNCOMPARED_RATES,
    Change,
    count_checked,
)
from rocm_matrix.results.evidence import owner, ran
from rocm_matrix.results.rates import percent_change
from rocm_matrix.results.settings import Difference, same_settings
from rocm_matrix.results.types import Benchmark, CellResult
from rocm_matrix.util.text import assignments


def describe_change(change: Change) -> str:
    """Say what changed. The name of the check, if there is one, goes before this."""
    if change.kind in LOST_FEATURES:
        return _lost_feature(change)
    if change.kind in (*COMPARED_RATES, *UNCOMPARED_RATES, "noisy"):
        return _rate(change)
    if change.kind in SHORTFALLS:
        return _shortfall(change)
    if change.kind == "rebuilt-files":
        return "; ".join(f"{name} has the same name and other bytes" for name in change.names)
    if change.differences:
        return describe_differences(change.differences, "unset" if change.kind == "settings" else "absent")
    return _outcome(change).strip()


def describe_differences(differences: Iterable[Difference], absent: str = "unset") -> str:
    """Write each difference as `NAME old -> new`."""
    parts = []
    for name, old, new in differences:
        parts.append(f"{name} {absent if old is None else old} -> {absent if new is None else new}")
    return "; ".join(parts)


def _outcome(change: Change) -> str:
    before, now = change.before, change.now
    if change.kind == "no-outcome":
        was = f"was {before.status}, " if before else ""
        return f"{was}now {now.status}: {now.reason}"
    if change.kind == "no-earlier-outcome":
        return f"{now.status}, with no earlier outcome to compare. {now.reason}"
    if before is None:
        return f"{change.check.message if change.check else now.reason} (with no earlier outcome to compare)"

    if change.kind in ("broke", "still-broken", "warned"):
        return (change.check.message if change.check else now.reason) + _origin(change)
    was = change.check.message if change.check else before.reason
    if change.kind == "fixed":
        return f"was: {was}{_origin(change)}"
    if change.kind == "intermittent":
        return f"passes now, but nothing was fixed: the same wheels and settings gave: {was}{_origin(change)}"
    if not ran(now):
        return f"its {before.action} failed; now {now.status}, but not run on a GPU"
    return "failed before, and did not run or pass this time"


def _lost_feature(change: Change) -> str:
    check = change.check
    assert check
    if change.kind == "feature-unclaimed":
        loss = f"is now not claimed: {check.message}".removesuffix(": ")
    elif change.kind == "feature-off":
        loss = f"is now off unless {assignments(check.settings)} is set"
    else:
        loss = f"is now broken: {check.message}"
    return f"passed before{_origin(change)}, and {loss}"


def _rate(change: Change) -> str:
    assert change.before
    if change.kind == "other-hardware":
        return f"benchmarks: {_other_hardware(change.before, change.now)}"
    if change.rates is None:
        when = "this time" if change.kind == "rates-dropped" else "before"
        return f"not measured {when}: {', '.join(change.names)}"

    old, new = change.rates
    if change.kind == "other-work":
        return f"other work: {old.work}, then {new.work}"
    text = describe_rates(old, new) + _origin(change)
    if not same_settings(change.before, change.now):
        text += ", under other settings"
    return f"too noisy to tell: {text}" if change.kind == "noisy" else text


def describe_rates(old: Benchmark, new: Benchmark) -> str:
    text = f"{old.median:.4g} -> {new.median:.4g} {new.unit} ({percent_change(old, new):+.1f}%)"
    if old.backend != new.backend:
        text += f", backend {old.backend} -> {new.backend}"
    return text


def _other_hardware(before: CellResult, now: CellResult) -> str:
    if not (before.host and now.host and before.device and now.device):
        return "a result does not name its host or its device"
    first, second = (f"{device.name} ({device.gfx})" for device in (before.device, now.device))
    if first == second:
        return f"measured on the CPU of {before.host.name}, then on that of {now.host.name}"
    return f"measured on {first}, then on {second}"


def _shortfall(change: Change) -> str:
    """The words follow the cell's name."""
    assert change.before
    gpus = change.now.gpu_count
    if change.kind == "fewer-gpus" and gpus:
        return f"saw only {gpus.seen} of its host's {gpus.expected} GPUs"
    if change.check:
        return f"ran no test of {change.check.name} this time"
    return f"ran only {count_checked(change.now)} of the {count_checked(change.before)} checks that it ran before"


def _origin(change: Change) -> str:
    """Say where the earlier result came from, if that was another cell or another host."""
    before, now = change.before, change.now
    places = []
    if before and before.id != now.id:
        places.append(f"in {before.id}")
    if before and before.host and owner(before) != owner(now):
        places.append(f"on {before.host.name}")
    return f" (earlier {' '.join(places)})" if places else ""
