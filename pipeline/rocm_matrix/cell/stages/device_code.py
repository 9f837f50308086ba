"""The `device-code` stage: auditing a cell's binaries, for their own sake or to explain a failure."""

from __future__ import annotations

from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.audit.checks import audit_environment, audit_wheels
from rocm_matrix.audit.set_check import Platform
from rocm_matrix.cell.state import CellRun
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.results.check_id import DEVICE_CODE
from rocm_matrix.results.types import Check
from rocm_matrix.wheels.fetch import Fetched
from rocm_matrix.wheels.installed import Environment, describe_python

# These causes print the same errors. The installed files tell whether the code is there.
_MISSING_KERNELS = ("arch-not-in-build", "device-package-missing", "rocblas-missing-arch", "igpu-selected")


def audit_files(run: CellRun, fetched: Fetched) -> None:
    """Audit the downloaded wheels."""
    files = [fetched.paths[file.url] for file in fetched.lock.installed]
    with run.stage(DEVICE_CODE):
        checks = audit_wheels(files, _platform(run), run.job.matrix.catalog, _scan_cache(run))
        for check in checks:
            run.add(check)


def audit_installed(run: CellRun, environment: Environment) -> None:
    """Audit what an environment holds."""
    with run.stage(DEVICE_CODE):
        for check in _audit(run, environment):
            run.add(check)


def explain_missing_kernels(run: CellRun, interpreter: Path, *, isolated: bool) -> None:
    """If a failure suggests that the GPU's code is missing, look at the files, and settle its diagnosis."""
    result = run.result
    if not is_amd(result.gfx) or not any(_suggests_missing_kernels(check) for check in result.checks):
        return
    with run.step(DEVICE_CODE):
        findings = _audit(run, describe_python(interpreter, isolated=isolated))
    faults = [finding for finding in findings if finding.status == "failed"]
    if faults and faults[0].diagnosis:
        checks = []
        for check in result.checks:
            if _suggests_missing_kernels(check):
                checks.append(replace(check, diagnosis=faults[0].diagnosis, alternatives=()))
            else:
                checks.append(check)
        run.draft.checks = checks
    for finding in findings:
        if finding.status == "failed" or finding.name == DEVICE_CODE:
            run.add(finding)


def _audit(run: CellRun, environment: Environment) -> list[Check]:
    return audit_environment(environment, _platform(run), run.job.matrix.catalog, _scan_cache(run))


def _platform(run: CellRun) -> Platform:
    return Platform(run.wheels_gfx, run.cell.os, run.cell.python)


def _scan_cache(run: CellRun) -> Path:
    return run.job.cache / "audit"


def _suggests_missing_kernels(check: Check) -> bool:
    if check.status != "failed" or check.diagnosis is None:
        return False
    return any(cause.kind in _MISSING_KERNELS for cause in (check.diagnosis, *check.alternatives))
