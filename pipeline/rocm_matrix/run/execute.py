"""Carrying out `run`, `lock`, `audit` and `check`, from the options to the exit code."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.program.launch import resolve_command
from rocm_matrix.cell.supervise.devices import ANY
from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.host.override import override_target
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.load import load_matrix, no_matrix
from rocm_matrix.records.results import Action
from rocm_matrix.report.shells import command_line
from rocm_matrix.report.terminal import usual_shell
from rocm_matrix.run.executors import load_executor
from rocm_matrix.run.jobs import RunOptions, make_job
from rocm_matrix.run.output import Run
from rocm_matrix.run.plan import environment_cells
from rocm_matrix.run.selection import CellOptions, Selection, named_targets, require_cells
from rocm_matrix.versions.release import within
from rocm_matrix.wheels.environment import Environment, read_environment
from rocm_matrix.wheels.journal import is_half_changed


def execute(action: Action, options: RunOptions, selection: Selection) -> int:
    """Run, lock or audit the selected cells, write the reports, and give the exit code."""
    require_cells(selection)
    return _carry_out(make_job(action, options, selection), selection.cells, options)


def execute_on_environment(action: Action, env: str, options: RunOptions, chosen: CellOptions) -> int:
    """Check or audit an environment of the user's, write the reports, and give the exit code."""
    job, cells = environment_job(action, env, options, chosen)
    return _carry_out(job, cells, options)


def environment_job(action: Action, env: str, options: RunOptions, chosen: CellOptions) -> tuple[Job, list[Cell]]:
    """Make the job and the cells that check or audit an environment. Of `chosen`, `matrix` and `gfx` count."""
    environment = read_environment(Path(env))
    if is_half_changed(environment):
        undo = command_line(["rocm-matrix", "use", "--undo", "--env", str(env)], usual_shell())
        raise NoVerdict(
            f"{env} is half-way through a change, so it may hold parts of two wheel sets. "
            f"If that change is no longer running, repeat its command to finish it, or run `{undo}`."
        )
    if action == "check" and not within(environment.python, ">=3.10"):
        raise UsageError(f"--env: {env} is Python {environment.python}. The checks need 3.10 or later.")
    matrix = load_matrix(chosen.matrix) if chosen.matrix else no_matrix()
    named = named_targets(chosen.gfx, matrix)
    cells = environment_cells(environment, named, detect_gpus())
    if action == "check" and options.command:
        resolve_command(options.command, environment.interpreter)
        cells = [_cell_for_program(environment, named, cells)]
    if action == "audit" and cells[0].gfx == ANY:
        raise UsageError("--gfx: this host has no known AMD GPU. Name the targets to audit, or use --gfx all.")
    arguments = ("--matrix", chosen.matrix) if chosen.matrix else ()
    job = make_job(action, options, Selection(matrix, cells, named, arguments))
    return replace(job, environment=environment), cells


def _cell_for_program(environment: Environment, named: Sequence[str], cells: Sequence[Cell]) -> Cell:
    """Choose the one cell in which a user's program runs. Unless a target is named, the program picks the device."""
    if len(named) > 1:
        raise UsageError("--gfx: your program runs once, so name one target or none.")
    if named or override_target(os.environ):  # Under an override, torch cannot name the real target.
        return cells[0]
    return environment_cells(environment, (), ())[0]


def _carry_out(job: Job, cells: Sequence[Cell], options: RunOptions) -> int:
    executor = load_executor(options.executor)
    run = Run(job, executor.plan(job, cells))
    executor.execute(run, {cell.id: cell for cell in cells}, options.jobs)
    return run.finish()
