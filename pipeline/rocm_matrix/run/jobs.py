"""Making a run's job from its options and its matrix file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell import cifar
from rocm_matrix.cell.job import Job, JobOptions
from rocm_matrix.cell.suite import is_project_check, select_checks
from rocm_matrix.errors import UsageError
from rocm_matrix.files import cache_root, user_path
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import RunSettings, Suite
from rocm_matrix.probe.uses import Use
from rocm_matrix.records import storage
from rocm_matrix.records.check_id import CheckId
from rocm_matrix.records.results import RUN_ACTIONS, Action
from rocm_matrix.redaction import remember_command
from rocm_matrix.run.output import earlier_plan, new_run_id
from rocm_matrix.run.selection import Selection


class RunOptions(JobOptions, frozen=True, kw_only=True):
    """The options that say what to do with the cells. Each field is named after its option."""

    # These replace the fields of `RunSettings`. None or () leaves the value to the matrix file.
    suite: Suite | None = None
    uses: tuple[Use, ...] = ()
    checks: tuple[str, ...] = ()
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


def make_job(action: Action, options: RunOptions, selection: Selection, run_id: str | None = None) -> Job:
    """Make the job of a run. Whatever is wrong with the options is refused now, before any cell starts."""
    matrix = selection.matrix
    remember_command(options.command)
    out = _folder(options.out)
    cache = _usable_cache(options.cache)
    settings = run_settings(options, matrix.file.run)
    if action in RUN_ACTIONS:
        where = "--checks" if options.checks else f"{matrix.name}: run.checks"
        select_checks(settings.suite, settings.checks, where)
        _require_project(action, settings.checks, matrix, where)
        settings = replace(settings, data=_training_data(settings.data, options, matrix, cache))
    earlier = earlier_plan(out) if options.resume else None
    if earlier:
        run_id = earlier.run
    passed_on = {name: getattr(options, name) for name in JobOptions.__struct_fields__}
    return Job(
        action=action,
        run=run_id or new_run_id(),
        matrix=matrix,
        out=out,
        cache=cache,
        settings=settings,
        named=selection.named,
        arguments=(*selection.arguments, *options.arguments),
        locks=_locks(options.locks),
        download=_folder(options.download) if options.download else None,
        data_named=bool(options.data),
        **passed_on,
    )


def run_settings(options: RunOptions, from_file: RunSettings) -> RunSettings:
    """Put the options that were given in place of the matrix file's [run] values."""
    given = {}
    for name in RunSettings.__struct_fields__:
        value = getattr(options, name, None)
        if value not in (None, (), ""):
            given[name] = value
    if options.suite or options.uses:  # The file's list of checks would take the place of both.
        given.setdefault("checks", ())
    return replace(from_file, **given)


def _require_project(action: Action, names: Sequence[str], matrix: Matrix, where: str) -> None:
    """Refuse checks that name a project which will not run, or the cell would pass on nothing."""
    naming_project = [name for name in names if is_project_check(CheckId.parse(name))]
    if not naming_project:
        return
    if not matrix.file.project.commands:
        raise UsageError(
            f"{where}: {naming_project[0]} needs `commands` under [project]. Name such a file with --matrix."
        )
    if action == "check" and len(naming_project) == len(names):
        raise UsageError(f"{where}: `check` runs no project. Use `rocm-matrix run`, or name other checks.")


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
