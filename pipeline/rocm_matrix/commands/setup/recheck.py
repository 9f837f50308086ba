"""Which checks `setup` repeats in the user's environment, after the set has been tested in a fresh venv."""

from __future__ import annotations

from rocm_matrix.cell.job import Job
from rocm_matrix.probe.registry import CHECKS, Spec
from rocm_matrix.results.check_id import DEVICE
from rocm_matrix.results.types import CellResult
from rocm_matrix.wheels.installed import Environment

#: The optional features that run on other packages, of which the user may have other versions.
_OF_OTHER_PACKAGES = ("numpy", "torchvision", "torchaudio", "triton", "compile")
#: What a new venv is given, so that pip works in it.
_INSTALLERS = ("pip", "setuptools", "wheel", "packaging")


def holds_tested_files(environment: Environment, trial: CellResult, job: Job) -> bool:
    """Say whether the wheel set in an environment has the very files that the trial had."""
    is_of_the_set = job.matrix.catalog.is_channel_package
    if any(package.was_edited() for name, package in environment.installed().items() if is_of_the_set(name)):
        return False
    return trial.installed is not None and environment.digest_of(is_of_the_set) == trial.installed


def short_list(environment: Environment, trial: CellResult, before: CellResult | None, job: Job) -> tuple[str, ...]:
    """Name those of the trial's passed checks whose outcome the environment could change.

    `before` is the result of the torch that it had. What went wrong there may have been the environment's doing.
    """
    packages = {name: version for name, version in environment.packages().items() if name not in _INSTALLERS}
    has_other_packages = not packages.items() <= trial.packages.items()
    went_wrong = {check.name for check in before.checks if check.status in ("failed", "error")} if before else set()

    def is_repeated(spec: Spec) -> bool:
        if spec.name in went_wrong or (spec.suite == "smoke" and not spec.uses):
            return True
        return has_other_packages and (spec.capability in _OF_OTHER_PACKAGES or bool(job.checking.checks))

    passed = [CHECKS[check.name] for check in trial.checks if check.status == "passed" and check.name in CHECKS]
    return tuple(dict.fromkeys([DEVICE, *(spec.name for spec in passed if is_repeated(spec))]))
