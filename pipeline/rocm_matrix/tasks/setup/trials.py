"""Running the cells that `setup` needs: the checks of the user's environment, and one wheel set after another."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.analysis.evidence import serves
from rocm_matrix.cell.context import RunContext
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.pipeline import run_cell
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.results import CellResult, Results
from rocm_matrix.run.executors import local
from rocm_matrix.run.output import Run, new_run_id
from rocm_matrix.run.plan import Plan, environment_cells, planned_result
from rocm_matrix.tasks.handover.messages import Dialog
from rocm_matrix.tasks.setup.wording import describe_outcome
from rocm_matrix.wheels.environment import Environment

#: Called with a set's locked result and the number of sets after it, before anything of the set is downloaded.
BeforeDownload = Callable[[CellResult, int], None]


def check_environment(environment: Environment, target: str, job: Job, folder_name: str) -> CellResult:
    """Run the job's checks on an environment, with the reports in a folder of their own."""
    job = replace(job, action="check", run=new_run_id(), out=job.out / folder_name, environment=environment)
    job = replace(job, arguments=("--env", str(environment.interpreter), *_choice_of_checks(job)))
    cell = environment_cells(environment, [target], ())[0]
    run = Run(job, local.plan(job, [cell]))
    try:
        with contextlib.closing(RunContext(job)) as context:
            run.record(run_cell(cell, run.pending[0], context))
    finally:
        results = run.save()
    return results.cells[0]


def _choice_of_checks(job: Job) -> list[str]:
    settings = job.settings
    if settings.checks:
        return ["--checks", ",".join(settings.checks)]
    words = ["--suite", settings.suite or "default"]
    if settings.uses:
        words += ["--for", ",".join(settings.uses)]
    return words


def try_sets(cells: Sequence[Cell], job: Job, dialog: Dialog, before_download: BeforeDownload) -> Results:
    """Try the sets in order until one serves. The others are recorded as skipped."""
    run = Run(job, Plan([planned_result(cell, job, None) for cell in cells], job.named))
    try:
        _try_each(run, cells, dialog, before_download)
    finally:
        results = run.save()
    return results


def _try_each(run: Run, cells: Sequence[Cell], dialog: Dialog, before_download: BeforeDownload) -> None:
    job = run.job
    tried: list[tuple[set[str], dict[str, str]]] = []
    is_over = False
    with (
        tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as locks,
        contextlib.closing(RunContext(replace(job, action="lock", out=Path(locks)))) as locking,
        # The trial installs the very files whose size the user has agreed to.
        contextlib.closing(RunContext(replace(job, locks=Path(locks), no_build=True))) as running,
    ):
        for position, (cell, planned) in enumerate(zip(cells, run.pending, strict=True), 1):
            if is_over:
                run.record(planned_result(cell, job, "an earlier set served"))
                continue
            locked = run_cell(cell, replace(planned, action="lock"), locking)
            if locked.status != "resolved" or locked.lock is None:
                run.record(replace(locked, action=job.action))
                dialog.say(f"{cell.id}: {describe_outcome(locked, job.settings.uses)}")
                continue
            trial = (_urls(locked.lock), cell.env)
            if trial in tried:
                run.record(planned_result(cell, job, "the same files were tried as another cell"))
                continue
            tried.append(trial)
            before_download(locked, len(cells) - position)
            result = run_cell(cell, planned, running)
            run.record(result)
            dialog.say(describe_outcome(result, job.settings.uses), indent=2)
            is_over = serves(result, job.settings.uses)


def _urls(lock: Lock) -> set[str]:
    return {file.url for file in lock.wheel_set}
