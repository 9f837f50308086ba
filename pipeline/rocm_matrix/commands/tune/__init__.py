"""Measure which settings help this environment on this GPU, and keep only those. Nothing is downloaded.

Each setting that applies is tried in fresh processes, taking turns with the baseline, and so is removing each
that you have set. One is kept only if no value goes wrong, and it fixes a check or is faster beyond the noise.

examples:
  rocm-matrix tune --env .venv --for image
  rocm-matrix tune --env .venv --try MIOPEN_FIND_MODE=2 --apply
  rocm-matrix tune --env .venv -- python main.py --steps 20
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import time
from collections.abc import Callable, Sequence

import msgspec

from rocm_matrix.cell.job import Job, Mode
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, UserCommand
from rocm_matrix.commands.tune import candidates
from rocm_matrix.commands.tune.judge import SettingsChange, Tuning
from rocm_matrix.commands.tune.output import next_steps, tuning_lines
from rocm_matrix.commands.tune.search import TuningSearch
from rocm_matrix.commands.tune.workload import EnvironmentWorkload
from rocm_matrix.environment.find import require_changeable
from rocm_matrix.environment.journal import open_journal
from rocm_matrix.environment.settings import read_settings, require_storable
from rocm_matrix.environment.switch import with_settings
from rocm_matrix.environment.users import running_on
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.report import terminal
from rocm_matrix.results.types import CellResult
from rocm_matrix.run.execute import environment_job
from rocm_matrix.run.output import claim_folder
from rocm_matrix.util import live
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.util.shells import command_line, usual_shell
from rocm_matrix.util.text import clean
from rocm_matrix.wheels.installed import Environment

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
    UserCommand("time this command of yours, and not the benchmarks"),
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
    with running_on(job.environment):
        tuning = _tune(job, cells, args.tries, args.budget, _say)
    written = args.apply and _apply(job.environment, tuning)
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


def _tune(job: Job, cells: Sequence[Cell], tries: Sequence[str], budget: float, say: Callable[[str], None]) -> Tuning:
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


def _apply(environment: Environment, tuning: Tuning) -> bool:
    """Write what was kept into the environment's settings file, and say whether that changed the file."""
    before = read_settings(environment)
    after = {name: value for name, value in before.items() if name not in tuning.remove} | tuning.settings
    if after == before:
        return False
    with open_journal(environment) as journal, with_settings(journal, after):
        pass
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
