"""Make an environment right and fast on this GPU, with settings and workarounds. Nothing is downloaded.

A call that is wrong, raises, crashes or hangs is computed in another way, if one proves right. So is a costly call
of your command, if the whole command then gets faster. Each setting that applies is tried, and so is removing each
that you have set. One is kept only if no value goes wrong, and it fixes a check or is faster beyond the noise.

examples:
  rocm-matrix tune --env .venv --for image --apply
  rocm-matrix tune --env .venv --try MIOPEN_FIND_MODE=2
  rocm-matrix tune --env .venv --apply -- python main.py --steps 20
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import time
from collections.abc import Sequence

import msgspec

from rocm_matrix.cell.job import Job, Mode
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, UserCommand
from rocm_matrix.commands.tune import candidates
from rocm_matrix.commands.tune.judge import SettingsChange, Tuning
from rocm_matrix.commands.tune.output import next_steps, tuning_lines
from rocm_matrix.commands.tune.steps import Tuner
from rocm_matrix.commands.tune.workload import EnvironmentWorkload
from rocm_matrix.environment.find import require_changeable
from rocm_matrix.environment.journal import open_journal
from rocm_matrix.environment.settings import read_settings, require_storable
from rocm_matrix.environment.startup_hook import SKIP, WORKAROUNDS
from rocm_matrix.environment.switch import with_settings
from rocm_matrix.environment.users import running_on
from rocm_matrix.environment.workarounds import has_unusable_workarounds, workaround_files, workarounds_in_effect
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.report import terminal
from rocm_matrix.report.workarounds import REPLACED
from rocm_matrix.results.types import CellResult
from rocm_matrix.run.execute import environment_job
from rocm_matrix.run.output import claim_folder
from rocm_matrix.util import live
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.util.shells import command_line, usual_shell
from rocm_matrix.util.text import clean
from rocm_matrix.workarounds.mending import Mended, verify_installed
from rocm_matrix.workarounds.work import Work

PARAMETERS = (
    options.ENV.but(required=True),
    Option(
        "--try",
        "try this setting, and not the catalog's; may be repeated",
        kind="repeated",
        metavar="NAME=VALUE",
        store_as="tries",
    ),
    Option("--apply", "write what was kept into the environment; `use --undo` takes it back", kind="switch"),
    Option(
        "--budget",
        "start no trial after this long (default: 1800)",
        metavar="SECONDS",
        read=options.seconds,
        default=1800.0,
    ),
    options.JSON,
    options.GFX.but(help="the target to tune, or cuda or cpu", group=None),
    options.SUITE,
    options.FOR,
    options.CHECKS,
    options.SKIP,
    options.TIMEOUT,
    options.OUT.but(help="where the trials' logs go (default: tune)", default="tune"),
    options.CACHE,
    UserCommand("make this command of yours right and fast, and not the checks"),
)


def main(args: argparse.Namespace) -> int:
    mode: Mode = "check-program" if args.command else "check-environment"
    job, cells = environment_job(mode, args.env, options.run_options(args), options.cell_options(args))
    assert job.environment
    if args.apply:
        require_changeable(job.environment)
        require_storable(
            {name: value for change in candidates.from_option(args.tries) for name, value in change.settings.items()}
        )
        if os.environ.get(SKIP) == "all" or WORKAROUNDS in os.environ.get(SKIP, "").split(","):
            raise UsageError(f"--apply: {SKIP} hides what the environment has, which would be lost. Unset it.")
    tuning, written = _tune(job, cells, args)
    steps = list(next_steps(tuning, _to_unset(tuning), applied=args.apply, written=written))
    if args.json:
        print(clean(json.dumps(msgspec.to_builtins(tuning), indent=1)))
        for step in steps:
            _say(step)
    else:
        columns = terminal.width()
        lines = [[], *tuning_lines(tuning, columns)]
        for step in steps:
            lines += terminal.paragraph(step, columns)
        if written:
            undo = command_line(["rocm-matrix", "use", "--undo", "--env", str(args.env)], usual_shell())
            lines.append(terminal.command("To undo", clean(undo)))
        terminal.print_lines(lines)
    return 1 if tuning.failing else 0


def _say(text: str) -> None:
    live.print_line(clean(text))


def _tune(job: Job, cells: Sequence[Cell], args: argparse.Namespace) -> tuple[Tuning, bool]:
    """Find what helps, and apply it if that was asked for. Also return whether the environment was changed."""
    deadline = time.monotonic() + args.budget
    if len(cells) > 1:
        raise UsageError(f"tune takes one GPU at a time. Name {' or '.join(cell.gfx for cell in cells)} with --gfx.")
    assert job.environment
    asked = candidates.from_option(args.tries)
    workload = EnvironmentWorkload(job, cells[0])
    with claim_folder(job.out):
        for earlier in job.out.glob("trial-[0-9]*"):
            shutil.rmtree(earlier, ignore_errors=True)
        with running_on(job.environment):
            found = workload.identify()
            if found.status != "passed" and not (found.settings or asked):
                raise _cannot_run(found)
            tuner = Tuner(workload, found, workarounds_in_effect(job.environment, found), deadline, _say)
            tuning = tuner.run(_changes(found, asked, job))
        if found.status != "passed" and not (tuning.settings or tuning.remove):
            raise _cannot_run(found)
        is_stale = has_unusable_workarounds(job.environment, found.workarounds)
        written = args.apply and _apply(workload.work, tuning, tuner.mended)
        if written and is_stale:
            _say(REPLACED)
        return tuning, written


def _apply(work: Work, tuning: Tuning, mended: Mended) -> bool:
    """Write what was kept into the environment, and say whether that changed it."""
    environment = work.job.environment
    assert environment
    before = read_settings(environment)
    after = {name: value for name, value in before.items() if name not in tuning.remove} | tuning.settings
    files = workaround_files(environment, mended.workarounds)
    if after == before and not files:
        return False
    with open_journal(environment) as journal, with_settings(journal, after, files):
        if files and tuning.workarounds:
            _say("checking the installed workarounds from a plain start")
            # The user is told to drop the variables that overrule the answer.
            variables = {name: value for name, value in work.job.variables.items() if name not in _to_unset(tuning)}
            verify_installed(work, variables, mended)
    return True


def _to_unset(tuning: Tuning) -> list[str]:
    """Name the user's own variables that stand in the way. They win over the file, so only the user can drop them."""
    overruling = [name for name, value in tuning.settings.items() if os.environ.get(name, value) != value]
    return [name for name in tuning.remove if name in os.environ] + overruling


def _changes(found: CellResult, asked: Sequence[SettingsChange], job: Job) -> list[SettingsChange]:
    """List the changes to try: first removing what is set, and then each setting that is not in effect yet."""
    assert job.environment
    in_effect = read_settings(job.environment) | (found.settings or {})
    additions = asked or candidates.from_catalog(found.runs_as or found.gfx, found.os, job.checking.uses)
    new = [change for change in additions if not change.settings.items() <= in_effect.items()]
    # A name that was asked for counts as a setting, even if the catalog has not heard of it.
    also_set = {name: job.variables[name] for change in asked for name in change.names & job.variables.keys()}
    return [*candidates.removals(in_effect | also_set), *new]


def _cannot_run(found: CellResult) -> NoVerdict:
    return NoVerdict(
        f"there is nothing to tune, since torch does not run here: {found.reason}. "
        "`rocm-matrix check --env PATH` says more, and `rocm-matrix setup --env PATH` installs one that does."
    )
