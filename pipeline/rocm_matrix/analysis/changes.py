"""The differences between two results: in outcomes, features, rates, wheels and settings."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from rocm_matrix.analysis.rates import hardware_difference, measured_rates, percent_change, rate_change
from rocm_matrix.analysis.settings import same_settings, setting_changes
from rocm_matrix.probe import checks as _checks  # noqa: F401  (registers them)
from rocm_matrix.probe.registry import CHECKS
from rocm_matrix.records.check_id import CheckId
from rocm_matrix.records.evidence import owner, ran
from rocm_matrix.records.results import Benchmark, CellResult, Check
from rocm_matrix.records.settings import describe

ChangeKind = Literal[
    "newly-broken",
    "lost-feature",
    "slower",
    "newly-warned",
    "still-broken",
    "fixed",
    "faster",
    "changed-wheels",
    "changed-settings",
    "changed-project",
    "not-compared",
]


class CellChange(msgspec.Struct, frozen=True, kw_only=True):
    """One difference in one cell, or one thing that could not be compared."""

    kind: ChangeKind
    cell: str
    host: str | None = None
    #: The check or benchmark, where the change is in one.
    check: str | None = None
    detail: str = ""
    #: How the rate moved, in percent of the old one.
    percent: float | None = None


class RateComparison(NamedTuple):
    changes: list[CellChange]
    #: How many benchmarks were shown to be slower, faster or the same.
    compared: int


class CheckIndex:
    """Finds a result's checks by name. A check that ran on each GPU in turn matches the same check on one GPU."""

    def __init__(self, result: CellResult) -> None:
        self._by_name = {check.name: check for check in result.checks}
        self._on_any_gpu: dict[str, list[Check]] = {}
        for check in result.checks:
            self._on_any_gpu.setdefault(without_gpu(check.name), []).append(check)

    def like(self, name: str) -> list[Check]:
        """Give the check of this name or, failing that, the same check on the other GPUs."""
        if name in self._by_name:
            return [self._by_name[name]]
        return self._on_any_gpu.get(without_gpu(name), [])

    def passed(self, name: str) -> bool:
        found = self.like(name)
        return bool(found) and all(check.status == "passed" for check in found)

    def failed(self, name: str) -> bool:
        return any(check.status == "failed" for check in self.like(name))


@functools.lru_cache(maxsize=1 << 14)
def without_gpu(name: str) -> str:
    """Give a check's name without the index of its GPU."""
    return str(CheckId.parse(name).on_gpu(None))


def change_in(
    cell: CellResult, kind: ChangeKind, detail: str, check: str | None = None, percent: float | None = None
) -> CellChange:
    """Make a change of this cell."""
    host = cell.host.name if cell.host else None
    return CellChange(kind=kind, cell=cell.id, host=host, check=check, detail=detail.strip(), percent=percent)


def outcome_changes(before: CellResult, now: CellResult) -> Iterator[CellChange]:
    """Say what broke, stayed broken, was fixed or began to warn between two outcomes of one cell."""
    earlier = CheckIndex(before)
    for check in now.checks:
        if check.status == "warning" and earlier.passed(check.name) and not _is_broken_feature(check, now):
            yield change_in(now, "newly-warned", check.message, check.name)
    if now.status == "failed":
        yield from _breakage(before, now, earlier)
    elif before.status == "failed":
        yield _recovery(before, now)


def _breakage(before: CellResult, now: CellResult, earlier: CheckIndex) -> Iterator[CellChange]:
    failing = [check for check in now.checks if check.status == "failed"]
    fresh = [check for check in failing if not earlier.failed(check.name)]
    for check in fresh:
        yield change_in(now, "newly-broken", check.message + _origin(before, now), check.name)
    if before.status == "failed":
        yield change_in(now, "still-broken", now.reason)
    elif not fresh:
        yield change_in(now, "newly-broken", now.reason + _origin(before, now))


def _recovery(before: CellResult, now: CellResult) -> CellChange:
    if not ran(now):
        return change_in(now, "not-compared", f"its {before.action} failed; now resolved, but not run on a GPU")
    later = CheckIndex(now)
    untried = [check.name for check in before.checks if check.status == "failed" and not later.passed(check.name)]
    if untried:
        return change_in(now, "not-compared", f"{', '.join(untried)} failed before, and did not run or pass this time")
    return change_in(now, "fixed", f"was: {before.reason}{_origin(before, now)}")


def lost_features(before: CellResult, now: CellResult) -> Iterator[CellChange]:
    """Find the optional features that worked before, and that the build now lacks, hides or has broken."""
    earlier = CheckIndex(before)
    for check in now.checks:
        if not earlier.passed(check.name):
            continue
        was_on_by_default = not any(old.settings for old in earlier.like(check.name))
        if not was_on_by_default and check.settings:
            continue
        loss = _loss(check, before, now)
        if loss:
            yield change_in(now, "lost-feature", f"passed before{_origin(before, now)}, and {loss}", check.name)


def _loss(check: Check, before: CellResult, now: CellResult) -> str | None:
    if check.skip_reason == "not-claimed":
        return f"is now not claimed: {check.message}".removesuffix(": ")
    if check.settings and same_settings(before, now):
        return f"is now off unless {describe(check.settings)} is set"
    if _is_broken_feature(check, now):
        return f"is now broken: {check.message}"
    return None


def _is_broken_feature(check: Check, result: CellResult) -> bool:
    """Say whether this is the check of an optional feature, whose failure was recorded as a warning."""
    if check.status != "warning" or check.warning_reason or check.settings:
        return False
    spec = CHECKS.get(without_gpu(check.name))
    if spec is None or spec.capability is None:
        return False
    return result.capabilities.get(spec.capability) == "broken"


def rate_changes(before: CellResult, now: CellResult, threshold: float) -> RateComparison:
    """Compare the benchmarks of two results. One that did not move gives no change."""
    old = measured_rates(before)
    new = measured_rates(now)
    obstacle = hardware_difference(before, now)
    if old and new and obstacle:
        return RateComparison([change_in(now, "not-compared", f"benchmarks: {obstacle}")], 0)

    changes = []
    for when, names in (("this time", unmatched_rates(old, new)), ("before", unmatched_rates(new, old))):
        if names:
            changes.append(change_in(now, "not-compared", f"not measured {when}: {', '.join(names)}"))
    compared = 0
    for name, rate in new.items():
        reference = _reference_rate(name, old)
        if reference is None:
            continue
        movement = rate_change(reference, rate, threshold)
        if movement == "other-work":
            changes.append(change_in(now, "not-compared", f"other work: {reference.work}, then {rate.work}", name))
            continue
        percent = percent_change(reference, rate)
        detail = _describe_rates(reference, rate) + _origin(before, now)
        if not same_settings(before, now):
            detail += ", under other settings"
        if movement == "noisy":
            changes.append(change_in(now, "not-compared", f"too noisy to tell: {detail}", name, percent))
            continue
        compared += 1
        if movement != "same":
            changes.append(change_in(now, movement, detail, name, percent))
    return RateComparison(changes, compared)


def unmatched_rates(rates: dict[str, Benchmark], others: dict[str, Benchmark]) -> list[str]:
    """Name the benchmarks of `rates` that `others` has on no GPU."""
    return sorted(set(map(without_gpu, rates)) - set(map(without_gpu, others)))


def _reference_rate(name: str, rates: dict[str, Benchmark]) -> Benchmark | None:
    """Find the rate of the same benchmark on the same GPU or, failing that, that of the median GPU."""
    if name in rates:
        return rates[name]
    same_benchmark = [rate for other, rate in rates.items() if without_gpu(other) == without_gpu(name)]
    if not same_benchmark:
        return None
    same_benchmark.sort(key=lambda rate: rate.median)
    return same_benchmark[len(same_benchmark) // 2]


def _describe_rates(old: Benchmark, new: Benchmark) -> str:
    text = f"{old.median:.4g} -> {new.median:.4g} {new.unit} ({percent_change(old, new):+.1f}%)"
    if old.backend != new.backend:
        text += f", backend {old.backend} -> {new.backend}"
    return text


def input_changes(before: CellResult, now: CellResult) -> Iterator[CellChange]:
    """Say how the wheels, the settings and the project of two results differ."""
    wheels = [*_version_changes(before, now), *_replaced_files(before, now)]
    if wheels:
        yield change_in(now, "changed-wheels", "; ".join(wheels))
    settings = setting_changes(before, now)
    if settings:
        yield change_in(now, "changed-settings", "; ".join(settings))
    if before.project and now.project and before.project.commit != now.project.commit:
        yield change_in(now, "changed-project", f"commit {before.project.commit} -> {now.project.commit}")


def _version_changes(before: CellResult, now: CellResult) -> Iterator[str]:
    if not before.packages or not now.packages:
        return
    torch_first = sorted(before.packages | now.packages, key=lambda name: (name != "torch", name))
    for name in torch_first:
        old = before.packages.get(name, "absent")
        new = now.packages.get(name, "absent")
        if old != new:
            yield f"{name} {old} -> {new}"


def _replaced_files(before: CellResult, now: CellResult) -> Iterator[str]:
    if before.lock is None or now.lock is None:
        return
    old_hashes = {file.filename: file.sha256 for file in before.lock.installed}
    for file in now.lock.installed:
        old_hash = old_hashes.get(file.filename)
        if old_hash and file.sha256 and old_hash != file.sha256:
            yield f"{file.filename} has the same name and other bytes"


def _origin(before: CellResult, now: CellResult) -> str:
    """Say where the earlier result came from, if that was another cell or another host."""
    places = []
    if before.id != now.id:
        places.append(f"in {before.id}")
    if before.host and owner(before) != owner(now):
        places.append(f"on {before.host.name}")
    if not places:
        return ""
    return f" (earlier {' '.join(places)})"
