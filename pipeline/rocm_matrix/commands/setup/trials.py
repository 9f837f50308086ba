"""Which wheel sets `setup` tries and in what order, and running their cells."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.pipeline import run_cell
from rocm_matrix.cell.state import RunContext
from rocm_matrix.cli.dialog import Dialog
from rocm_matrix.commands.setup.output import describe_outcome
from rocm_matrix.host.detect import detect_gpus, host_targets
from rocm_matrix.matrix.cell import CPU, LOCAL, REFERENCE, Cell
from rocm_matrix.results.evidence import ran, same_wheels
from rocm_matrix.results.reading import standings_beside
from rocm_matrix.results.standing import Standings
from rocm_matrix.results.storage import new_run_id
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.run.executors import local
from rocm_matrix.run.output import Run
from rocm_matrix.run.plan import Plan, environment_cells, planned_result, why_not_by_default, why_not_here
from rocm_matrix.run.selection import CellOptions, Selection, select
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.wheels.installed import Environment

#: Called with a set's locked result and the number of sets after it, before anything of the set is downloaded.
BeforeDownload = Callable[[CellResult, int], None]


def select_for(chosen: CellOptions, environment: Environment | None) -> Selection:
    """Choose the cells of one target that this host can run, for the environment's Python if there is one."""
    if environment and not chosen.python:
        chosen = replace(chosen, python=(environment.python,))
    selection = select(chosen)
    cells = selection.cells
    if environment and cells:
        cells = [cell for cell in cells if cell.python == environment.python]
        if not cells:
            raise UsageError(
                f"--python: {environment.interpreter} is Python {environment.python}. "
                "Leave out --python, or name a new folder with --env."
            )
    # The CPU cell is a control. It is an answer only for one who asks for it.
    if REFERENCE not in chosen.channel and CPU not in selection.named:
        cells = [cell for cell in cells if cell.channel != REFERENCE]
    gpus = detect_gpus()
    runnable = [cell for cell in cells if why_not_here(cell, selection.named, gpus) is None]
    if not runnable:
        raise NoVerdict(_why_none(cells, selection.named))
    available = [cell.gfx for cell in runnable]
    target = next(gfx for gfx in (*selection.named, *host_targets(gpus), *available) if gfx in available)
    return selection._replace(cells=[cell for cell in runnable if cell.gfx == target], named=(target,))


def _why_none(cells: Sequence[Cell], named: Sequence[str]) -> str:
    gpus = detect_gpus()
    if not gpus:
        return "no AMD GPU was found. See `rocm-matrix doctor`. For the CPU, add --channel reference."
    reason = why_not_here(cells[0], named, gpus) if cells else "the options choose no cell for this host's GPU"
    return f"there is no wheel set to try: {reason}. See `rocm-matrix list` and `rocm-matrix doctor`."


def in_order(cells: Sequence[Cell], job: Job, recent: Sequence[CellResult]) -> list[Cell]:
    """Put the likeliest first: a set that served here before, then releases, and last a set that failed here.

    Sets that rank alike stay in the order of the options or the matrix file.
    """
    last_results = {result.id: result for result in recent if ran(result)}
    standings = standings_beside(recent)
    channels = job.matrix.catalog.channels

    def rank(cell: Cell) -> tuple[bool, bool, bool]:
        last = last_results.get(cell.id)
        standing = standings.of(last) if last else None
        served = standing is not None and standing.serves(job.checking.uses)
        failed = standing is not None and not standing.passed and not served
        is_release = cell.channel == LOCAL or (cell.channel in channels and channels[cell.channel].stage == "release")
        return not served, failed, not is_release

    wanted = [cell for cell in cells if why_not_by_default(cell, job) is None]
    return sorted(wanted or cells, key=rank)


def check_environment(environment: Environment, target: str, job: Job, folder_name: str) -> CellResult:
    """Run the job's checks on an environment, with the reports in a folder of their own."""
    job = replace(job, mode="check-environment", run=new_run_id(), out=job.out / folder_name, environment=environment)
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
    checking = job.checking
    if checking.checks:
        return ["--checks", ",".join(checking.checks)]
    words = ["--suite", checking.suite or "default"]
    if checking.uses:
        words += ["--for", ",".join(checking.uses)]
    return words


def try_sets(
    cells: Sequence[Cell], job: Job, standings: Standings, dialog: Dialog, before_download: BeforeDownload
) -> Results:
    """Try the sets in order until one serves. The others are recorded as skipped."""
    run = Run(job, Plan([planned_result(cell, job, None) for cell in cells], job.named))
    try:
        _try_each(run, cells, standings, dialog, before_download)
    finally:
        results = run.save()
    return results


def _try_each(
    run: Run, cells: Sequence[Cell], standings: Standings, dialog: Dialog, before_download: BeforeDownload
) -> None:
    job = run.job
    tried: list[tuple[CellResult, Cell]] = []
    is_over = False
    with (
        tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as locks,
        contextlib.closing(RunContext(replace(job, mode="lock", out=Path(locks)))) as locking,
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
                dialog.say(f"{cell.id}: {describe_outcome(standings.of(locked), job.checking.uses)}")
                continue
            if any(same_wheels(locked, result) and cell.env == other.env for result, other in tried):
                run.record(planned_result(cell, job, "the same files were tried as another cell"))
                continue
            tried.append((locked, cell))
            before_download(locked, len(cells) - position)
            result = run_cell(cell, planned, running)
            run.record(result)
            dialog.say(describe_outcome(standings.of(result), job.checking.uses), indent=2)
            is_over = standings.of(result).serves(job.checking.uses)
