"""Carrying out `run`, `lock`, `audit` and `check`: from the options to a job, and from that to the exit code."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from rocm_matrix.cell import cifar
from rocm_matrix.cell.job import Job, JobOptions, Mode
from rocm_matrix.cell.stages.program import resolve_command
from rocm_matrix.cell.suite import is_project_check, require_skippable, select_checks
from rocm_matrix.cell.supervise.devices import ANY
from rocm_matrix.environment.find import read_environment
from rocm_matrix.environment.journal import is_half_changed
from rocm_matrix.environment.settings import read_settings
from rocm_matrix.environment.users import running_on
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.host.visibility import override_target
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.load import Matrix, load_matrix, no_matrix
from rocm_matrix.matrix.schema import RunTable
from rocm_matrix.matrix.versions import within
from rocm_matrix.probe.registry import Suite, Use
from rocm_matrix.results import storage
from rocm_matrix.results.check_id import CheckId
from rocm_matrix.results.storage import earlier_plan, new_run_id
from rocm_matrix.run.executors import EXECUTORS, Executor
from rocm_matrix.run.output import Run
from rocm_matrix.run.plan import environment_cells
from rocm_matrix.run.selection import CellOptions, Selection, named_targets, require_cells
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.util.files import cache_root, user_path
from rocm_matrix.util.redaction import remember_command
from rocm_matrix.util.shells import command_line, usual_shell
from rocm_matrix.wheels.installed import Environment


def execute(mode: Mode, options: RunOptions, selection: Selection) -> int:
    """Run, lock or audit the selected cells, write the reports, and give the exit code."""
    require_cells(selection)
    return _carry_out(make_job(mode, options, selection), selection.cells, options)


def execute_on_environment(mode: Mode, env: str, options: RunOptions, chosen: CellOptions) -> int:
    """Check or audit an environment of the user's, write the reports, and give the exit code."""
    job, cells = environment_job(mode, env, options, chosen)
    assert job.environment
    with running_on(job.environment):
        return _carry_out(replace(job, with_project=mode == "check-environment"), cells, options)


def environment_job(mode: Mode, env: str, options: RunOptions, chosen: CellOptions) -> tuple[Job, list[Cell]]:
    """Make the job and the cells that check or audit an environment. Of `chosen`, `matrix` and `gfx` count."""
    environment = read_environment(Path(env))
    if is_half_changed(environment):
        undo = command_line(["rocm-matrix", "use", "--undo", "--env", str(env)], usual_shell())
        raise NoVerdict(
            f"{env} is half-way through a change, so it may hold parts of two wheel sets. "
            f"If that change is no longer running, repeat its command to finish it, or run `{undo}`."
        )
    if mode != "audit-environment" and not within(environment.python, ">=3.10"):
        raise UsageError(f"--env: {env} is Python {environment.python}. The checks need 3.10 or later.")
    if mode != "audit-environment":
        read_settings(environment)  # Within a cell, a bad line would pass for a fault of the host.
    matrix = load_matrix(chosen.matrix) if chosen.matrix else no_matrix()
    named = named_targets(chosen.gfx, matrix)
    cells = environment_cells(environment, named, detect_gpus())
    if mode == "check-program":
        resolve_command(options.command, environment.interpreter, os.environ)
        cells = [_cell_for_program(environment, named, cells)]
    if mode == "audit-environment" and cells[0].gfx == ANY:
        raise UsageError("--gfx: this host has no known AMD GPU. Name the targets to audit, or use --gfx all.")
    arguments = ("--matrix", chosen.matrix) if chosen.matrix else ()
    job = make_job(mode, options, Selection(matrix, cells, named, arguments))
    return replace(job, environment=environment), cells


def _cell_for_program(environment: Environment, named: Sequence[str], cells: Sequence[Cell]) -> Cell:
    """Choose the one cell in which a user's program runs. Unless a target is named, the program picks the device."""
    if len(named) > 1:
        raise UsageError("--gfx: your program runs once, so name one target or none.")
    if named or override_target(os.environ):  # Under an override, torch cannot name the real target.
        return cells[0]
    return environment_cells(environment, (), ())[0]


def _carry_out(job: Job, cells: Sequence[Cell], options: RunOptions) -> int:
    executor = cast(Executor, importlib.import_module(EXECUTORS[options.executor]))
    run = Run(job, executor.plan(job, cells))
    executor.execute(run, {cell.id: cell for cell in cells}, options.jobs)
    return run.finish()


class RunOptions(JobOptions, frozen=True, kw_only=True):
    """The options that say what to do with the cells. Each field is named after its option."""

    # These replace the fields of `RunSettings`. None or () leaves the value to the matrix file.
    suite: Suite | None = None
    uses: tuple[Use, ...] = ()
    checks: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    timeout: float | None = None
    data: str | None = None
    pin_memory: bool | None = None
    each_gpu: bool | None = None
    retries: int | None = None

    out: str = "reports"
    cache: str | None = None
    locks: str | None = None
    download: str | None = None
    executor: str = "local"
    jobs: int = 1
    resume: bool = False
    #: The options that change what a cell does, as words for a rerun command.
    arguments: tuple[str, ...] = ()


def make_job(mode: Mode, options: RunOptions, selection: Selection, run_id: str | None = None) -> Job:
    """Make the job of a run. Whatever is wrong with the options is refused now, before any cell starts."""
    matrix = selection.matrix
    remember_command(options.command)
    out = _folder(options.out)
    cache = _usable_cache(options.cache)
    checking = run_table(options, matrix.file.run)
    if mode in ("test-set", "run-command", "check-environment", "check-program"):
        where = "--checks" if options.checks else f"{matrix.name}: run.checks"
        select_checks(checking.suite, checking.checks, where)
        require_skippable(checking.skip, "--skip" if options.skip else f"{matrix.name}: run.skip")
        _require_project(checking.checks, matrix, where)
        checking = replace(checking, data=_training_data(checking.data, options, matrix, cache))
    earlier = earlier_plan(out) if options.resume else None
    if earlier:
        run_id = earlier.run
    passed_on = {name: getattr(options, name) for name in JobOptions.__struct_fields__}
    return Job(
        mode=mode,
        run=run_id or new_run_id(),
        matrix=matrix,
        out=out,
        cache=cache,
        variables=dict(os.environ),
        checking=checking,
        named=selection.named,
        arguments=(*selection.arguments, *options.arguments),
        chosen_by=tuple(selection.arguments),
        locks=_locks(options.locks),
        download=_folder(options.download) if options.download else None,
        data_named=bool(options.data),
        **passed_on,
    )


def run_table(options: RunOptions, from_file: RunTable) -> RunTable:
    """Put the options that were given in place of the matrix file's [run] values."""
    given = {}
    for name in RunTable.__struct_fields__:
        value = getattr(options, name, None)
        if value not in (None, (), ""):
            given[name] = value
    if options.suite or options.uses:  # The file's list of checks would take the place of both.
        given.setdefault("checks", ())
    return replace(from_file, **given)


def _require_project(names: Sequence[str], matrix: Matrix, where: str) -> None:
    """Refuse checks that name a project which will not run, or the cell would pass on nothing."""
    naming_project = [name for name in names if is_project_check(CheckId.parse(name))]
    if not naming_project:
        return
    if not matrix.file.project.commands:
        raise UsageError(
            f"{where}: {naming_project[0]} needs `commands` under [project]. Name such a file with --matrix."
        )


def _training_data(data: str, options: RunOptions, matrix: Matrix, cache: Path) -> str:
    """Find the training data. A relative path starts at the current folder, or at the file that names it."""
    if data in (cifar.GENERATED, cifar.DOWNLOAD):
        return data
    start = Path.cwd() if options.data else matrix.folder
    return str(cifar.from_path(start / user_path(data), matrix.catalog.cifar10, cache))


def _usable_cache(typed: str | None) -> Path:
    cache = cache_root(typed)
    try:
        os.fsencode(cache).decode("utf-8")
    except UnicodeDecodeError:
        raise UsageError(f"--cache: uv cannot use {cache}, which is not valid UTF-8. Name another folder.") from None
    return cache


def _locks(typed: str | None) -> Path | None:
    if not typed:
        return None
    locks = _folder(typed)
    if not (locks / storage.CELLS).is_dir():
        raise UsageError(f"--locks: {locks} holds no locks. Name the --out or --download folder of `rocm-matrix lock`.")
    return locks


def _folder(typed: str) -> Path:
    return user_path(typed).resolve()
