"""The Nox front door: one `matrix` session per cell, and one report for the lot."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import nox
from nox.manifest import Manifest

from rocm_matrix.cli import options
from rocm_matrix.cli.main import complain, interrupt_on_termination, parse
from rocm_matrix.errors import RocmMatrixError, UsageError
from rocm_matrix.matrix.schema import AXES
from rocm_matrix.run.selection import Selection, require_cells

if TYPE_CHECKING:
    from rocm_matrix.run.output import Run

# Set by the process that owns the run. The children of `nox -j` inherit it, and so know that they do not.
_RUN_ID = "_ROCM_MATRIX_RUN"
_NOT_AFTER_DASHES = ("matrix", "wheels", "cell", *AXES, "jobs", "executor")


@contextlib.contextmanager
def _no_traceback() -> Iterator[None]:
    try:
        yield
    except (RocmMatrixError, OSError) as error:
        raise SystemExit(complain(error)) from None


def register(default_matrix: str | None) -> None:
    with _no_traceback():
        args = parse("run", [])
        args.matrix = args.matrix or default_matrix
        selection = options.selection(args)
    sessions = _Sessions(selection)
    for library in ("urllib3", "filelock", "charset_normalizer"):
        logging.getLogger(library).setLevel(logging.WARNING)  # Nox shows every debug line, signed URLs included.

    @nox.session(name="matrix", venv_backend="none", allow_parallel=True)
    @nox.parametrize("cell", [nox.param(cell.id, id=cell.id, tags=cell.tags) for cell in selection.cells] or [None])
    def matrix(session: nox.Session, cell: str) -> None:
        """Install this cell's wheels in a uv venv, and check them on its device."""
        with _no_traceback():
            sessions.run(session, cell)

    if _RUN_ID not in os.environ:
        _before_first_session(sessions.begin)


def _before_first_session(callback: Callable[[list[str], list[str]], None]) -> None:
    """Call back with the selected cells and the arguments after `--`.

    Nox has no such hook, and under `-j` the owning process runs no session at all. But Nox iterates over its
    manifest exactly when it starts running sessions, and never for `nox -l`.
    """
    iterate = Manifest.__iter__

    def first_iteration(self: Manifest) -> Manifest:
        Manifest.__iter__ = iterate  # type: ignore[method-assign]
        chosen = [runner for runner, selected in self.list_all_sessions() if selected and runner.name == "matrix"]
        if chosen:
            with _no_traceback():
                callback(
                    [getattr(runner.func, "call_spec", {}).get("cell", "") for runner in chosen], chosen[0].posargs
                )
        return iterate(self)

    Manifest.__iter__ = first_iteration  # type: ignore[method-assign]


class _Sessions:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._cells = {cell.id: cell for cell in selection.cells}
        self._run: Run | None = None

    def begin(self, ids: list[str], posargs: list[str]) -> None:
        from rocm_matrix.run.executors import local
        from rocm_matrix.run.jobs import make_job
        from rocm_matrix.run.output import Run

        require_cells(self._selection)
        interrupt_on_termination()
        job = make_job("run", options.run_options(_arguments(posargs)), self._selection)
        self._run = run = Run(job, local.plan(job, [self._cells[name] for name in dict.fromkeys(ids)]))
        os.environ[_RUN_ID] = job.run
        atexit.register(_report, run)

    def run(self, session: nox.Session, name: str) -> None:
        from rocm_matrix.cell.context import RunContext
        from rocm_matrix.cell.pipeline import run_cell
        from rocm_matrix.records import storage
        from rocm_matrix.records.results import Results
        from rocm_matrix.run.jobs import make_job

        interrupt_on_termination()
        if _RUN_ID not in os.environ:  # Queued by another session's `notify`.
            raise UsageError("select the `matrix` sessions themselves, with -s, -k or -t.")
        args = _arguments(session.posargs)
        # Nox's own venvs are not used, and it offers `-r` to a session in no public way.
        args.reuse_venvs = args.reuse_venvs or session._runner.reuse_existing_venv()
        job = make_job("run", options.run_options(args), self._selection, os.environ[_RUN_ID])
        plan = self._run.plan if self._run else storage.read_json(job.out / storage.PLAN, Results)
        result = storage.outcome(job.out, next(cell for cell in plan.cells if cell.id == name))
        if not result.finished:
            with contextlib.closing(RunContext(job)) as context:
                result = run_cell(self._cells[name], result, context)
            if self._run:
                self._run.known[name] = result
        if result.status in ("failed", "error"):
            session.error(f"{result.status}: {result.reason}")
        if result.status != "passed":
            session.skip(result.reason)


def _arguments(posargs: list[str]) -> argparse.Namespace:
    args, before = parse("run", posargs), parse("run", [])
    if late := [name for name in _NOT_AFTER_DASHES if getattr(args, name) != getattr(before, name)]:
        advice = "Use Nox's own -j" if late[0] == "jobs" else f"Set ROCM_MATRIX_{late[0].upper()}, or use -t"
        raise UsageError(f"--{late[0]} comes too late after `--`: Nox has made its sessions by then. {advice}.")
    if args.executor != "local":
        raise UsageError("Nox runs cells on this host. Use `rocm-matrix run --executor slurm`.")
    return args


def _report(run: Run) -> None:
    """Nox exits 0 when every session was skipped, and ignores `sys.exit` in an exit hook."""
    try:
        exit_code = run.finish()
    except OSError as error:
        exit_code = complain(error)
    if exit_code:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_code)
