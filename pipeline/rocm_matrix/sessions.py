"""The Nox front door: one `matrix` session per cell, and one report for them all.

Only what `nox -l` needs is imported at the top, so that listing stays quick.
"""

from __future__ import annotations

import argparse
import atexit
import contextlib
import logging
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import nox

from rocm_matrix import nox_hooks
from rocm_matrix.cli import options
from rocm_matrix.cli.main import complain, interrupt_on_termination, parse
from rocm_matrix.cli.streams import forgiving_streams, ignore_inspect_mode, restart_if_paths_are_ascii
from rocm_matrix.run.selection import Selection, require_cells
from rocm_matrix.util.errors import NoVerdict, RocmMatrixError, UsageError

if TYPE_CHECKING:
    from rocm_matrix.cell.state import RunContext
    from rocm_matrix.results.types import CellResult
    from rocm_matrix.run.output import Run

_SESSION = "matrix"
# Set by the process that owns the run. The children of `nox -j` inherit them, and so know that they do not.
_RUN_ID = "_ROCM_MATRIX_RUN"
_OWNER_PID = "_ROCM_MATRIX_OWNER"


def register(default_matrix: str | None) -> None:
    """Add the sessions to the noxfile that is being loaded."""
    restart_if_paths_are_ascii()
    ignore_inspect_mode()
    with _no_traceback():
        args = parse("run", [])
        args.matrix = args.matrix or default_matrix
        selection = options.selection(args)
    sessions = _Sessions(selection)
    for library in ("urllib3", "filelock", "charset_normalizer"):
        logging.getLogger(library).setLevel(logging.WARNING)  # Nox shows every debug line, signed URLs included.
    parameters = [nox.param(cell.id, id=cell.id, tags=cell.tags) for cell in selection.cells]

    @nox.session(name=_SESSION, venv_backend="none", allow_parallel=True)
    @nox.parametrize("cell", parameters or [None])
    def matrix(session: nox.Session, cell: str) -> None:
        """Install this cell's wheels in a uv venv, and check them on its device."""
        with _no_traceback():
            sessions.run(session, cell)

    if _RUN_ID not in os.environ:
        nox_hooks.before_first_session(_SESSION, "cell", sessions.begin)


class _Sessions:
    """The `matrix` sessions of one Nox process."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._cells = {cell.id: cell for cell in selection.cells}
        self._hook_was_called = False
        #: None in a child of `nox -j`.
        self._run: Run | None = None
        self._context: RunContext | None = None
        self._until_exit = contextlib.ExitStack()

    def begin(self, cell_ids: Sequence[str], posargs: Sequence[str]) -> None:
        """Start the run of the selected cells. Its reports are written when Nox exits."""
        self._hook_was_called = True
        if not cell_ids:
            return
        from rocm_matrix.run.execute import make_job
        from rocm_matrix.run.executors import local
        from rocm_matrix.run.output import Run

        self._prepare_process()
        with _no_traceback():
            require_cells(self._selection)
            job = make_job("test-set", options.run_options(_arguments(posargs)), self._selection)
            cells = [self._cells[name] for name in dict.fromkeys(cell_ids)]
            self._run = Run(job, local.plan(job, cells))
        os.environ[_RUN_ID] = job.run
        os.environ[_OWNER_PID] = str(os.getpid())
        atexit.register(_report, self._run)

    def run(self, session: nox.Session, cell_id: str) -> None:
        """Run one cell, and end its session accordingly."""
        from rocm_matrix.results.waivers import is_known, mark_known_in, valid_waivers
        from rocm_matrix.util import process

        if _RUN_ID not in os.environ:
            if not self._hook_was_called:
                raise nox_hooks.unsupported()
            # Another session has queued this one, with `notify`.
            raise UsageError("select the `matrix` sessions themselves, with -s, -k or -t.")
        if self._run is None:
            self._prepare_process()
            process.exit_with(int(os.environ[_OWNER_PID]))
        result = self._result(session, cell_id)
        waivers = valid_waivers(self._selection.matrix) if _arguments(session.posargs).waivers else []
        if is_known(mark_known_in(result, waivers)):
            session.skip(f"a known failure: {result.reason}")
        if result.status in ("failed", "error"):
            session.error(f"{result.status}: {result.reason}")
        if result.status != "passed":
            session.skip(result.reason)

    def _prepare_process(self) -> None:
        interrupt_on_termination()
        self._until_exit.enter_context(forgiving_streams())

    def _result(self, session: nox.Session, cell_id: str) -> CellResult:
        """Run the cell, unless it is skipped or a resumed run has its result already."""
        from rocm_matrix.cell.pipeline import run_cell
        from rocm_matrix.cell.state import RunContext
        from rocm_matrix.results import storage
        from rocm_matrix.results.types import Results
        from rocm_matrix.run.execute import make_job

        args = _arguments(session.posargs)
        args.reuse_venvs = args.reuse_venvs or nox_hooks.reuses_venvs(session)
        job = make_job("test-set", options.run_options(args), self._selection, os.environ[_RUN_ID])
        plan = self._run.plan if self._run else storage.read_json(job.out / storage.PLAN, Results)
        planned = next(cell for cell in plan.cells if cell.id == cell_id)
        result = storage.outcome(job.out, planned)
        if result.finished:
            return result
        if self._context is None:
            # One for all sessions of this process, so that downloads in the background go on between them.
            pending = self._run.pending if self._run else []
            self._context = RunContext(job, queue=[self._cells[cell.id] for cell in pending])
            atexit.register(self._context.close)  # Exit hooks run last to first, so before the reports.
        result = run_cell(self._cells[cell_id], result, self._context)
        if self._run:
            self._run.record(result)
        return result


def _arguments(posargs: Sequence[str]) -> argparse.Namespace:
    """Parse the words after Nox's `--` as options of `run`."""
    args = parse("run", posargs)
    from_variables = parse("run", [])
    for option in (*options.CHOOSING_CELLS, options.JOBS):
        if getattr(args, option.name) != getattr(from_variables, option.name):
            advice = "Use Nox's own -j" if option is options.JOBS else f"Set {option.variables[0]}, or use -t"
            raise UsageError(f"{option.flag} comes too late after `--`: Nox has made its sessions by then. {advice}.")
    if args.executor != "local":
        raise UsageError(f"Nox runs cells on this host. Use `rocm-matrix run --executor {args.executor}`.")
    return args


@contextlib.contextmanager
def _no_traceback() -> Iterator[None]:
    try:
        yield
    except (RocmMatrixError, OSError) as error:
        raise SystemExit(complain(error)) from None


def _report(run: Run) -> None:
    """Write the reports, and exit with the verdict's code.

    Nox exits 0 when every session was skipped, and Python ignores both `sys.exit` and errors in an exit hook.
    """
    exit_code = NoVerdict.exit_code
    try:
        exit_code = run.finish()
    except (RocmMatrixError, OSError) as error:
        exit_code = complain(error)
    except Exception:  # noqa: BLE001
        traceback.print_exc()
    finally:
        if exit_code:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_code)
