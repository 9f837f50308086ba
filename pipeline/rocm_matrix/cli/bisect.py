"""Find the first bad nightly between two dates, judged by the checks or by your own command.

The command runs in each nightly's venv, with the exit codes of `git bisect run`: 0 good, 125 untestable,
1 to 127 bad; anything else stops the search. After an interruption, the same command goes on where it stopped.

examples:
  rocm-matrix bisect --good 2026-10-01 --bad 2026-11-10 --checks attention
  rocm-matrix bisect --good 20261001 --bad 20261110 --torch 2.14 -- python repro.py
"""

from __future__ import annotations

import argparse
import contextlib
import datetime
import json
import os
import re
import shutil
import sys
from pathlib import Path

from rocm_matrix.cell.context import RunContext
from rocm_matrix.cell.job import Job
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, UserCommand
from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.files import file_digest, short_digest, write_atomically
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.report.bug import bug_report
from rocm_matrix.report.wording import one_line
from rocm_matrix.run.jobs import make_job
from rocm_matrix.run.output import claim_folder
from rocm_matrix.run.plan import why_not_here
from rocm_matrix.run.selection import Selection
from rocm_matrix.tasks.bisect import Found, Judge, search
from rocm_matrix.tasks.nightlies import Nightlies
from rocm_matrix.versions.platforms import host_os


def _date(text: str) -> datetime.date:
    found = re.fullmatch(r"(\d{4})[-/.]?(\d\d)[-/.]?(\d\d)", text)
    with contextlib.suppress(ValueError):
        if found:
            return datetime.date(*map(int, found.groups()))
    raise ValueError(f"{text!r} is no date. Write it like 2026-11-10.")


PARAMETERS = (
    Option("--good", "a day whose nightly works", metavar="DATE", read=_date, required=True),
    Option("--bad", "a later day whose nightly does not", metavar="DATE", read=_date, required=True),
    options.JSON.but(help="print the two torch versions as JSON"),
    Option("--restart", "forget the verdicts of an interrupted search", kind="switch"),
    UserCommand("judges each nightly, instead of the checks", needs_dashes=False),
    *options.CHOOSING_CELLS,
    *options.CHOOSING_CHECKS,
    options.OUT.but(help="where the reports go (default: bisect)", default="bisect"),
    options.CACHE,
)


def main(args: argparse.Namespace) -> int:
    if args.good >= args.bad:
        raise UsageError("--good must be before --bad. To find a fix, judge with a command that inverts its exit code.")
    selection, cell = _one_cell(args)
    job = make_job("run", options.run_options(args), selection)
    with claim_folder(job.out), contextlib.closing(RunContext(job)) as context:
        shutil.rmtree(job.scratch, ignore_errors=True)
        nightlies = Nightlies(cell, args.good, args.bad, context.clients, _say)
        _say(f"staying on torch {nightlies.series}")
        judge = Judge(nightlies, context, args.command, _question(cell, job, args.command), _say)
        if args.restart:
            judge.forget()
        try:
            found = search(nightlies, args.good, judge, _say)
        except UsageError:  # A wrong end may be a wrong command, whose verdicts must not outlive its repair.
            judge.forget()
            raise
        finally:
            shutil.rmtree(job.scratch, ignore_errors=True)
        good, bad = found.last_good, found.first_bad
        report = bug_report(good.result, bad.result, bad.culprit, found.untested, context.clients.http.mirror.base)
        write_atomically(job.out / "bug-report.md", report)
        judge.forget()
    _say(f"{found.installs} nightlies were tried. The report is also in {job.out / 'bug-report.md'}")
    print(_as_json(found) if args.json else report)
    return 0


def _say(text: str) -> None:
    print(one_line(text), file=sys.stderr, flush=True)


def _question(cell: Cell, job: Job, command: list[str]) -> str:
    """Earlier verdicts count only while all this is unchanged, the scripts that the command names included."""
    scripts = [file_digest(Path(word)) for word in command if os.path.isfile(word)]  # noqa: PTH113  (never raises)
    return short_digest(f"{cell} {job.settings} {command} {scripts}")


def _one_cell(args: argparse.Namespace) -> tuple[Selection, Cell]:
    args.channel, args.rocm = args.channel or ("nightly",), args.rocm or ("latest",)
    args.gfx = args.gfx or ("host",)
    selection = options.selection(args)
    if len(selection.cells) != 1:
        found = ", ".join(cell.id for cell in selection.cells[:4]) or "none, as no AMD GPU was detected"
        raise UsageError(f"bisect follows one cell, and the options give {found}. Name one --gfx and one --python.")
    (cell,) = selection.cells
    # A command may test anything, even what needs no GPU.
    if (cell.os != host_os() or not args.command) and (reason := why_not_here(cell, selection.named, detect_gpus())):
        raise NoVerdict(f"{cell.id} cannot run here: {reason}.")
    return selection, cell


def _as_json(found: Found) -> str:
    ends = {"last_good": found.last_good.version, "first_bad": found.first_bad.version}
    return json.dumps({**ends, "untested": found.untested, "installs": found.installs})
