"""Find the first bad nightly between two dates, judged by the checks or by your own command.

If both dates pass and the later one is slower, the search is for that slowdown.
The command runs in each nightly's venv, with the exit codes of `git bisect run`: 0 good, 125 untestable,
1 to 127 bad; anything else stops the search. After an interruption, the same command goes on where it stopped.

examples:
  rocm-matrix bisect --good 2026-10-01 --bad 2026-11-10 --checks attention
  rocm-matrix bisect --good 2026-10-01 --bad 2026-11-10 --matrix ci.toml --checks project
  rocm-matrix bisect --good 2026-10-01 --bad 2026-11-10 --checks bench --threshold 20
  rocm-matrix bisect --good 20261001 --bad 20261110 --torch 2.14 -- python repro.py
"""

from __future__ import annotations

import argparse
import contextlib
import datetime
import json
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.state import RunContext
from rocm_matrix.cell.suite import is_project_check
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, UserCommand
from rocm_matrix.commands.bisect.judges import ByChecks, Judge, by_command
from rocm_matrix.commands.bisect.nightlies import Nightlies, Trials
from rocm_matrix.commands.bisect.search import Regression, Search
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.platforms import host_os
from rocm_matrix.matrix.schema import Project
from rocm_matrix.report.bug import regression_report
from rocm_matrix.results.check_id import CheckId
from rocm_matrix.results.rates import DEFAULT_THRESHOLD
from rocm_matrix.run.execute import RunOptions, make_job
from rocm_matrix.run.output import claim_folder
from rocm_matrix.run.plan import why_not_here
from rocm_matrix.run.selection import CellOptions, Selection, select
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.util.files import write_atomically
from rocm_matrix.util.live import Say
from rocm_matrix.util.text import one_line

_REPORT = "bug-report.md"


def _date(text: str) -> datetime.date:
    found = re.fullmatch(r"(\d{4})[-/.]?(\d\d)[-/.]?(\d\d)", text)
    with contextlib.suppress(ValueError):
        if found:
            return datetime.date(*map(int, found.groups()))
    raise ValueError(f"{text!r} is no date. Write it like 2026-11-10.")


PARAMETERS = (
    Option("--good", "a day whose nightly works", metavar="DATE", read=_date, required=True),
    Option("--bad", "a later day whose nightly does not", metavar="DATE", read=_date, required=True),
    options.THRESHOLD.but(default=DEFAULT_THRESHOLD),
    options.JSON.but(help="print the two torch versions as JSON"),
    Option("--restart", "forget the verdicts of an interrupted search", kind="switch"),
    UserCommand("judges each nightly, instead of the checks", needs_dashes=False),
    *options.CHOOSING_CELLS,
    *options.CHOOSING_CHECKS,
    options.OUT.but(help="where the reports go (default: bisect)", default="bisect"),
    options.CACHE,
    options.VERBOSE,
)


def main(args: argparse.Namespace) -> int:
    asked = BisectOptions(args.good, args.bad, args.threshold, args.restart)
    result = bisect(asked, options.cell_options(args), options.run_options(args), _say)
    _say(f"{result.regression.installs} nightlies were tried. The report is also in {result.report_file}")
    print(_as_json(result.regression) if args.json else result.report)
    return 0


def _say(text: str) -> None:
    print(one_line(text), file=sys.stderr, flush=True)


def _as_json(found: Regression) -> str:
    ends = {"last_good": found.last_good.version, "first_bad": found.first_bad.version}
    return json.dumps({**ends, "untested": found.untested, "unsteady": found.unsteady, "installs": found.installs})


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
    judge: Judge = by_command if job.command else ByChecks(job.checking.checks)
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
            good.result, bad.result, bad.culprit, found.untested, found.unsteady, context.clients.http.mirror.base
        )
        write_atomically(job.out / _REPORT, report)
        trials.forget()
    return BisectResult(found, report, job.out / _REPORT)


def _job_and_cell(cell_options: CellOptions, run_options: RunOptions) -> tuple[Job, Cell]:
    """Choose the one cell to follow: by default, the newest nightlies for this host's GPU."""
    selection = _select(cell_options)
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
    job = make_job("run-command" if run_options.command else "test-set", run_options, selection)
    names_project = any(is_project_check(CheckId.parse(name)) for name in run_options.checks)
    if run_options.checks and not names_project and not job.command:
        # The search is for these checks alone, which a project that is broken throughout would hide.
        job = replace(job, matrix=replace(job.matrix, file=replace(job.matrix.file, project=Project())))
    return job, cell


def _select(given: CellOptions) -> Selection:
    """Choose cells by the options. A cell that `--cell` names, or a file's one nightly, keeps the file's variables."""
    if given.cell:
        selection = select(replace(given, cell=()))
        if given.cell[0] in {cell.id for cell in selection.cells}:
            return select(given)
        # Here --torch only names the series to follow, and is no part of the cell's id.
        selection = select(replace(given, torch=()))
        series = given.torch[0] if given.torch else None
        return selection._replace(cells=[replace(cell, torch=cell.torch or series) for cell in selection.cells])

    given = replace(given, gfx=given.gfx or ("host",))
    if given.matrix and not (given.rocm or given.channel):
        selection = select(given)
        nightlies = [
            cell for cell in selection.cells if selection.matrix.catalog.channels[cell.channel].stage == "nightly"
        ]
        if len(nightlies) == 1:
            return selection._replace(cells=nightlies)
    return select(replace(given, channel=given.channel or ("nightly",), rocm=given.rocm or ("latest",)))
