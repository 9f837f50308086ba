"""Carrying out `run`, `lock`, `audit` and `check`."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.context import RunContext
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.pipeline import run_cell
from rocm_matrix.cell.supervise.devices import ANY
from rocm_matrix.cli.options import make_job
from rocm_matrix.cli.selection import Selection, named_targets, require_cells
from rocm_matrix.errors import UsageError
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.matrix.cell import Cell, is_amd
from rocm_matrix.matrix.load import load_matrix, no_matrix
from rocm_matrix.records.results import Action, CellResult
from rocm_matrix.run.executors import slurm
from rocm_matrix.run.executors.local import run_all
from rocm_matrix.run.output import Run
from rocm_matrix.run.plan import environment_cells, planned_result, wanted_gpus, why_not_here
from rocm_matrix.versions.release import within
from rocm_matrix.wheels.environment import read_environment


def begin_here(job: Job, cells: Sequence[Cell]) -> Run:
    """Only `run` needs the cell's GPU and OS."""
    if job.action != "run":
        return Run(job, [planned_result(cell, job, None) for cell in cells], ())
    gpus = detect_gpus()
    planned = [planned_result(cell, job, why_not_here(cell, job.named, gpus)) for cell in cells]
    return Run(job, planned, wanted_gpus(cells, job.named, gpus))


def execute(action: Action, args: argparse.Namespace, selection: Selection) -> int:
    require_cells(selection)
    return _carry_out(make_job(action, args, selection), selection.cells, args.jobs)


def execute_on_slurm(args: argparse.Namespace, selection: Selection) -> int:
    require_cells(selection)
    slurm.require_slurm()
    job, cells = make_job("run", args, selection), selection.cells
    planned = [planned_result(cell, job, slurm.why_not_on_slurm(cell, job.matrix.file.slurm)) for cell in cells]
    amd = [cell for cell in planned if is_amd(cell.gfx)]
    wanted = [cell.gfx for cell in amd if not cell.finished] or [cell.gfx for cell in amd]
    run = Run(job, planned, list(dict.fromkeys([*job.named, *wanted])))
    slurm.run_on_slurm({cell.id: cell for cell in cells}, run.pending, job)
    return run.finish()


def execute_on_environment(action: Action, args: argparse.Namespace) -> int:
    environment = read_environment(Path(args.env))
    if action == "check" and not within(environment.python, ">=3.10"):
        raise UsageError(f"--env: {args.env} is Python {environment.python}. The checks need 3.10 or later.")
    matrix = load_matrix(args.matrix) if args.matrix else no_matrix()
    named = named_targets(args.gfx, matrix)
    cells = environment_cells(environment, named, detect_gpus())
    if action == "audit" and cells[0].gfx == ANY:
        raise UsageError("--gfx: this host has no known AMD GPU. Name the targets to audit, or use --gfx all.")
    job = make_job(action, args, Selection(matrix, cells, named, ("--matrix", args.matrix) if args.matrix else ()))
    return _carry_out(replace(job, environment=environment), cells, 1)


def _carry_out(job: Job, cells: Sequence[Cell], jobs: int) -> int:
    by_id = {cell.id: cell for cell in cells}
    with contextlib.closing(RunContext(job, labelled=jobs > 1)) as context:
        run = begin_here(job, cells)

        def run_one(planned: CellResult) -> None:
            run.known[planned.id] = run_cell(by_id[planned.id], planned, context)

        with contextlib.suppress(KeyboardInterrupt):
            run_all(run.pending, run_one, jobs)
        return run.finish()
