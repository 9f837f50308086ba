"""Tuning one environment, from its options to the settings that are written."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Sequence

from rocm_matrix.analysis.tuning import SettingsChange, Tuning
from rocm_matrix.cell.job import Job
from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.results import CellResult
from rocm_matrix.run.output import claim_folder
from rocm_matrix.tasks import use
from rocm_matrix.tasks.tune import candidates
from rocm_matrix.tasks.tune.search import TuningSearch
from rocm_matrix.tasks.tune.workload import EnvironmentWorkload
from rocm_matrix.wheels.environment import Environment
from rocm_matrix.wheels.settings_file import read_settings


def tune(job: Job, cells: Sequence[Cell], tries: Sequence[str], budget: float, say: Callable[[str], None]) -> Tuning:
    """Find the settings that help. `tries` replace the catalog's, and no trial starts after `budget` seconds."""
    deadline = time.monotonic() + budget
    if len(cells) > 1:
        raise UsageError(f"tune takes one GPU at a time. Name {' or '.join(cell.gfx for cell in cells)} with --gfx.")
    asked = candidates.from_option(tries)
    workload = EnvironmentWorkload(job, cells[0])
    with claim_folder(job.out):
        for earlier in job.out.glob("trial-[0-9]*"):
            shutil.rmtree(earlier, ignore_errors=True)
        found = workload.identify()
        if found.status != "passed" and not (found.settings or asked):
            raise _cannot_run(found)
        changes = _changes(found, asked, job)
        if not changes:
            return Tuning()
        say("checking the environment as it is")
        tuning = TuningSearch(workload, workload.verify(SettingsChange()), deadline, say).run(changes)
    if found.status != "passed" and not (tuning.settings or tuning.remove):
        raise _cannot_run(found)
    return tuning


def apply(environment: Environment, tuning: Tuning) -> bool:
    """Write what was kept into the environment's settings file, and say whether that changed the file."""
    before = read_settings(environment)
    after = {name: value for name, value in before.items() if name not in tuning.remove} | tuning.settings
    if after == before:
        return False
    use.change_settings(environment, after)
    return True


def to_unset(tuning: Tuning) -> list[str]:
    """Name the user's own variables that stand in the way. They win over the file, so only the user can drop them."""
    overruling = [name for name, value in tuning.settings.items() if os.environ.get(name, value) != value]
    return [name for name in tuning.remove if name in os.environ] + overruling


def _changes(found: CellResult, asked: Sequence[SettingsChange], job: Job) -> list[SettingsChange]:
    """List the changes to try: first removing what is set, and then each setting that is not in effect yet."""
    assert job.environment
    in_effect = read_settings(job.environment) | (found.settings or {})
    additions = asked or candidates.from_catalog(found.runs_as or found.gfx, found.os, job.settings.uses)
    new = [change for change in additions if not change.settings.items() <= in_effect.items()]
    # A name that was asked for counts as a setting, even if the catalog has not heard of it.
    also_set = {name: os.environ[name] for change in asked for name in change.settings if name in os.environ}
    return [*candidates.removals(in_effect | also_set), *new]


def _cannot_run(found: CellResult) -> NoVerdict:
    return NoVerdict(
        f"there is nothing to tune, since torch does not run here: {found.reason}. "
        "`rocm-matrix check --env PATH` says more, and `rocm-matrix setup --env PATH` installs one that does."
    )
