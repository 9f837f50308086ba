"""What one result is evidence of, when two results tested the same, and what a later one says of a failure.

`standing.py` builds on this to say what all the results of one wheel set show together.
"""

from __future__ import annotations

import datetime
import functools
import platform
from collections.abc import Iterable
from typing import Literal

from rocm_matrix.matrix.cell import CPU, is_amd
from rocm_matrix.probe.registry import Use
from rocm_matrix.results.check_id import ADDON, DEVICE, PROJECT, SHADOW, CheckId
from rocm_matrix.results.settings import affects_only_the_cpu, emulator_signs, setting_changes
from rocm_matrix.results.types import CellResult, Check, is_run

#: What a later result says of a check that failed. `intermittent` is a pass although nothing had changed.
Retest = Literal["failed", "fixed", "intermittent", "untested"]


def passed(result: CellResult) -> bool:
    """Say whether the result shows that its wheels work: a run that passed, to its end, on the device that it names."""
    return result.status == "passed" and why_pass_is_void(result) is None


def why_pass_is_void(result: CellResult) -> Literal["no-checks", "unfinished", "other-device", "emulated"] | None:
    """Say why a result's status of `passed` would prove nothing, or return None if it would stand."""
    if not is_run(result):
        return "no-checks"
    if not result.finished:
        return "unfinished"
    if result.device and result.device.gfx not in (result.gfx, result.runs_as):
        return "other-device"
    if is_amd(result.gfx) and emulator_signs(result.settings or {}):
        return "emulated"
    return None


def ran(result: CellResult) -> bool:
    """Say whether the wheels were put to a real test, which they passed or failed."""
    return passed(result) or (is_run(result) and result.status == "failed")


def got_through(result: CellResult) -> bool:
    """Say whether the result's checks can be gone by: it ran, or some of them erred and the others had their turn."""
    if ran(result):
        return True
    reached_its_checks = any(check.id.name == DEVICE and check.status == "passed" for check in result.checks)
    return result.status == "error" and reached_its_checks and why_pass_is_void(result) is None


def attempted(result: CellResult) -> bool:
    """Say whether a host set out to run the cell, with or without an outcome."""
    return is_run(result) and result.status != "skipped"


def audited(result: CellResult) -> bool:
    """Say whether the wheels' device code was audited, with an outcome."""
    return result.action == "audit" and result.status in ("resolved", "failed")


def has_outcome(result: CellResult) -> bool:
    """Say whether a run, an audit or a lock reached a judgement of the wheels."""
    return passed(result) or result.status in ("failed", "resolved")


def tested_targets(results: Iterable[CellResult]) -> set[str]:
    """Collect the targets on which a cell ran, with those that a GPU posed as."""
    targets = set()
    for result in filter(ran, results):
        targets.add(result.gfx)
        if result.runs_as:
            targets.add(result.runs_as)
    return targets


def owner(result: CellResult) -> str:
    """Name who produced a result: its host, or failing that its run."""
    if result.host:
        return result.host.name
    if result.run:
        return f"run {result.run}"
    return ""


def torch_version(result: CellResult) -> str | None:
    """Give the version of the torch that was tested. Its tag names the ROCm build."""
    packages = result.lock.packages if result.lock else {}
    return packages.get("torch") or result.packages.get("torch")


def build_date(result: CellResult) -> datetime.date | None:
    """Give the day of a nightly build. Other builds carry no date."""
    if result.lock is None or result.lock.date is None:
        return None
    try:
        return datetime.date.fromisoformat(result.lock.date)
    except ValueError:
        return None


def ran_here(result: CellResult) -> bool:
    return result.host is not None and result.host.name == platform.node()


def bears_on(check: Check, use: Use) -> bool:
    """The user's own project or program, and paths that the cell's settings do not reach, say nothing of a use."""
    if check.id.name in (PROJECT, SHADOW) or check.settings:
        return False
    if check.id.name == ADDON and check.status == "skipped":
        return False
    return not check.uses or use in check.uses


def wheels_digest(result: CellResult) -> str | None:
    """Return a short name for the wheel set that a result tested, if that is known."""
    return result.lock.set_digest if result.lock else result.installed


def same_wheels(one: CellResult, other: CellResult) -> bool:
    """Say whether two results had the same wheel set, byte for byte. Its dependencies may differ."""
    if one.lock and other.lock:
        return one.lock.has_set_of(other.lock)
    return one.installed is not None and one.installed == other.installed


def same_place(one: CellResult, other: CellResult) -> bool:
    """Say whether two results come from the same target of the same host."""
    return owner(one) == owner(other) and one.gfx_label == other.gfx_label


def same_conditions(one: CellResult, other: CellResult) -> bool:
    """Say whether a check should end alike in two results: the same wheels, target, settings, kernel and driver."""
    if one.gfx_label != other.gfx_label or not same_wheels(one, other) or not same_host_software(one, other):
        return False
    changed = [setting.name for setting in setting_changes(one, other)]
    return all(one.gfx != CPU and affects_only_the_cpu(name) for name in changed)


def same_host_software(one: CellResult, other: CellResult) -> bool:
    """Say whether the kernel, the driver, the system's ROCm and the firmware are not known to differ."""
    known_of_both = zip(_host_software(one), _host_software(other), strict=False)
    return all(ours == theirs for ours, theirs in known_of_both if ours and theirs)


def _host_software(result: CellResult) -> tuple[object, ...]:
    host = result.host
    if host is None:
        return ()
    return host.kernel, host.driver, host.system_rocm, {gpu.firmware for gpu in host.gpus} - {None}


def retest(check: Check, failed: CellResult, later: CellResult, index: CheckIndex) -> Retest:
    """Say what `later`, whose checks are in `index`, shows of a check that went wrong in `failed`."""
    found = index.like(check.name)
    if any(each.status == "failed" for each in found):
        return "failed"
    if not (all(each.is_right for each in found) if found else _passed_unrecorded(check, failed, later)):
        return "untested"

    has_other_project = check.id.name == PROJECT and failed.project != later.project
    # A check that is named after a package, as `numpy` is, tests that package too.
    has_other_package = failed.packages.get(check.id.name) != later.packages.get(check.id.name)
    if has_other_project or has_other_package or not same_conditions(failed, later):
        return "fixed"
    if check.id.gpu is not None and found and not index.has(check.name):
        return "untested"  # Only another GPU of the host has passed.
    return "intermittent"


def _passed_unrecorded(check: Check, failed: CellResult, later: CellResult) -> bool:
    """Some checks are recorded only when they fail, such as the worker's exit after the others."""
    if check.failure == "wrong" or check.id.name in (PROJECT, SHADOW) or not (failed.scope and later.scope):
        return False
    reached_its_end = ran(later) and not any(each.skip_reason == "cut-off" for each in later.checks)
    return reached_its_end and later.scope.includes(failed.scope)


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

    def has(self, name: str) -> bool:
        return name in self._by_name

    def passed(self, name: str) -> bool:
        found = self.like(name)
        return bool(found) and all(check.status == "passed" for check in found)

    def failed(self, name: str) -> bool:
        return any(check.status == "failed" for check in self.like(name))


@functools.lru_cache(maxsize=1 << 14)
def without_gpu(name: str) -> str:
    """Give a check's name without the index of its GPU."""
    return str(CheckId.parse(name).on_gpu(None))
