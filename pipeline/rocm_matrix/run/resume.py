"""Which results of an interrupted run still hold."""

from __future__ import annotations

import functools
import sys
from pathlib import Path

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.project.version import project_version
from rocm_matrix.errors import UsageError
from rocm_matrix.records import storage
from rocm_matrix.records.results import CellResult, Results
from rocm_matrix.records.settings import differences
from rocm_matrix.text import printable
from rocm_matrix.wheels.net.urls import local_path


def require_same_work(job: Job, earlier: Results, plan: Results) -> None:
    """Refuse to resume a run that had other cells, other options or another matrix file."""
    if _work(earlier) != _work(plan):
        raise UsageError(
            f"--resume: the run in {job.out} had other cells, options or another matrix file. "
            "Repeat its command, or leave out --resume to start again."
        )


def _work(plan: Results) -> list[object]:
    return [(cell.id, cell.rerun, cell.matrix_sha256) for cell in plan.cells]


def results_to_keep(job: Job, earlier: Results, plan: Results, so_far: Results) -> dict[str, CellResult]:
    """Pick, by id, the results so far that have a verdict, and whose wheels, settings and project are unchanged."""
    current_project = functools.cache(lambda: project_version(job))
    kept = {}
    for result, planned_then, planned_now in zip(so_far.cells, earlier.cells, plan.cells, strict=True):
        if not result.finished or not result.started or result.status == "error":
            continue
        changes = differences(planned_then.settings, planned_now.settings)
        if result.project and result.project != current_project():
            changes.append("the project has changed")
        if _wheels_changed(job, result):
            changes.append("its folder of wheels has changed")
        if changes:
            print(printable(f"{result.id} runs again: {', '.join(changes)}."), file=sys.stderr)
        else:
            kept[result.id] = result
    print(f"Keeping {len(kept)} results of the run that started at {earlier.started}.", file=sys.stderr)
    return kept


def _wheels_changed(job: Job, result: CellResult) -> bool:
    """Say whether a local wheel, or its folder, has changed since the cell ended."""
    if job.locks or not result.lock:
        return False
    watched: set[Path] = set()
    for file in result.lock.wheel_set:
        wheel = local_path(file.url)
        if wheel:
            watched |= {wheel, wheel.parent}
    watched.discard(job.out.parent)  # The run itself may have changed that folder.
    ended = (storage.cell_folder(job.out, result.id) / storage.RESULT).stat().st_mtime
    return any(not path.exists() or path.stat().st_mtime > ended for path in watched)
