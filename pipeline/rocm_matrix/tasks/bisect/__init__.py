"""Finding the first bad nightly.

`nightlies` lists them, `search` picks the next one, `trials` runs it, and `judges` calls it good or bad.
"""

from __future__ import annotations

import contextlib
import datetime
import shutil
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.cell.context import RunContext
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.suite import is_project_check
from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.files import write_atomically
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.schema import Project
from rocm_matrix.records.check_id import CheckId
from rocm_matrix.report.bug import regression_report
from rocm_matrix.run.jobs import RunOptions, make_job
from rocm_matrix.run.output import claim_folder
from rocm_matrix.run.plan import why_not_here
from rocm_matrix.run.selection import CellOptions, select
from rocm_matrix.tasks.bisect.judges import ByChecks, Judge, by_command
from rocm_matrix.tasks.bisect.nightlies import Nightlies
from rocm_matrix.tasks.bisect.search import Regression, Search
from rocm_matrix.tasks.bisect.trials import Trials
from rocm_matrix.versions.platforms import host_os
from rocm_matrix.wheels.net.progress import Say

_REPORT = "bug-report.md"


class BisectOptions(NamedTuple):
    good: datetime.date
    bad: datetime.date
    #: The least slowdown that counts, in percent.
    threshold: float
    #: Whether to forget what an interrupted search has tried.
    restart: bool


class BisectResult(NamedTuple):
    regression: Regression
    report: str
    report_file: Path


def bisect(asked: BisectOptions, cell_options: CellOptions, run_options: RunOptions, say: Say) -> BisectResult:
    """Find the first bad nightly between two dates, and write a bug report on it."""
    if asked.good >= asked.bad:
        raise UsageError("--good must be before --bad. To find a fix, judge with a command that inverts its exit code.")
    job, cell = _job_and_cell(cell_options, run_options)
    judge: Judge = by_command if job.command else ByChecks(job.settings.checks)
    with claim_folder(job.out), contextlib.closing(RunContext(job)) as context:
        shutil.rmtree(job.scratch, ignore_errors=True)
        nightlies = Nightlies(cell, asked.good, asked.bad, context.clients, say)
        say(f"staying on torch {nightlies.series}")
        trials = Trials(cell, context, say)
        if asked.restart:
            trials.forget()
        try:
            found = Search(nightlies, trials.judged, judge, asked.threshold, say).run(asked.good)
        except UsageError:  # A wrong end may come from a wrong command, whose verdicts must not outlive its repair.
            trials.forget()
            raise
        finally:
            shutil.rmtree(job.scratch, ignore_errors=True)
        good, bad = found.last_good, found.first_bad
        report = regression_report(
            good.result, bad.result, bad.culprit, found.untested, context.clients.http.mirror.base
        )
        write_atomically(job.out / _REPORT, report)
        trials.forget()
    return BisectResult(found, report, job.out / _REPORT)


def _job_and_cell(cell_options: CellOptions, run_options: RunOptions) -> tuple[Job, Cell]:
    """Choose the one cell to follow: by default, the newest nightlies for this host's GPU."""
    selection = select(
        replace(
            cell_options,
            channel=cell_options.channel or ("nightly",),
            rocm=cell_options.rocm or ("latest",),
            gfx=cell_options.gfx or ("host",),
        )
    )
    if len(selection.cells) != 1:
        ids = ", ".join(cell.id for cell in selection.cells[:4]) or "none, as no AMD GPU was detected"
        raise UsageError(
            f"bisect follows one cell, and the options give {ids}. Name one --gfx, --python and --settings."
        )
    cell = selection.cells[0]
    # A command may test anything, even what needs no GPU.
    if cell.os != host_os() or not run_options.command:
        reason = why_not_here(cell, selection.named, detect_gpus())
        if reason:
            raise NoVerdict(f"{cell.id} cannot run here: {reason}.")
    job = make_job("run", run_options, selection)
    names_project = any(is_project_check(CheckId.parse(name)) for name in run_options.checks)
    if run_options.checks and not names_project and not job.command:
        # The search is for these checks alone, which a project that is broken throughout would hide.
        job = replace(job, matrix=replace(job.matrix, file=replace(job.matrix.file, project=Project())))
    return job, cell
