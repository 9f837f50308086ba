"""A run's output folder, from the plan to the reports."""

from __future__ import annotations

import contextlib
import datetime
import shutil
import signal
import sys
import threading
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.analysis.verdict import verdict
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.recorder import now
from rocm_matrix.errors import UsageError
from rocm_matrix.interrupt import try_lock
from rocm_matrix.records import storage
from rocm_matrix.records.results import RUN_ACTIONS, SCHEMA, CellResult, Results
from rocm_matrix.report.terminal import print_results
from rocm_matrix.report.write import REPORT_FILES, write_reports
from rocm_matrix.run.plan import Plan
from rocm_matrix.wheels.net.mirror import local_path


def new_run_id() -> str:
    """Sorts by time."""
    return f"{datetime.datetime.now(datetime.timezone.utc):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}"


def earlier_plan(out: Path) -> Results | None:
    with contextlib.suppress(UsageError):
        return storage.read_json(out / storage.PLAN, Results)
    return None


@contextlib.contextmanager
def claim_folder(out: Path) -> Iterator[None]:
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out: {out} is a file. Name a folder.")
    if (lock := try_lock(out / ".lock")) is None:
        raise UsageError(f"--out: another run is writing to {out}. Wait for it, or name another folder.")
    try:
        yield
    finally:
        lock.release()


class Run:
    """Owns the output folder. The cells may run in other processes; they only write their own folders."""

    def __init__(self, job: Job, plan: Plan) -> None:
        """A job with the id of the folder's earlier run resumes it."""
        planned, wanted = plan
        self.job = job
        self._held = contextlib.ExitStack()
        self._held.enter_context(claim_folder(job.out))
        #: Results that are known here, which count even if a full disk kept them from being written.
        self.known: dict[str, CellResult] = {}
        self.plan = Results(
            schema=SCHEMA,
            cells=tuple(planned),
            action=job.action,
            run=job.run,
            started=now(),
            matrix=job.matrix.name or None,
            wanted=tuple(wanted),
        )
        earlier = earlier_plan(job.out)
        if earlier and earlier.run == job.run:
            self._resume(earlier)
        self._clear([cell.id for cell in (*(earlier.cells if earlier else ()), *planned)])
        storage.write_json(job.out / storage.PLAN, self.plan)

    @property
    def pending(self) -> list[CellResult]:
        return [cell for cell in self.plan.cells if not cell.finished and cell.id not in self.known]

    def record(self, result: CellResult) -> None:
        self.known[result.id] = result

    def finish(self) -> int:
        """Write every report, show the grid, and give the exit code."""
        job = self.job
        with _undisturbed():
            try:
                results = storage.collect(job.out, self.plan)
                results = replace(results, cells=tuple(self.known.get(cell.id, cell) for cell in results.cells))
                shutil.rmtree(job.scratch, ignore_errors=True)
                try:
                    write_reports(results, job.out)
                    if job.action in RUN_ACTIONS:
                        storage.remember(job.cache, results)
                    print(f"\nReports: {job.out / 'index.html'}")
                finally:
                    print_results(results)
            finally:
                self._held.close()
        return verdict(results).exit_code

    def _resume(self, earlier: Results) -> None:
        def work(plan: Results) -> list[object]:
            return [(cell.id, cell.rerun, cell.matrix_sha256) for cell in plan.cells]

        if work(earlier) != work(self.plan):
            raise UsageError(
                f"--resume: the run in {self.job.out} had other cells, options or another matrix file. "
                "Repeat its command, or leave out --resume to start anew."
            )
        self.plan = replace(self.plan, started=earlier.started)
        # An error is no verdict, so such a cell gets another try.
        ended = (cell for cell in storage.collect(self.job.out, earlier).cells if cell.finished and cell.started)
        self.known = {cell.id: cell for cell in ended if cell.status != "error" and not self._is_stale(cell)}
        print(f"Keeping {len(self.known)} results of the run that started at {earlier.started}.", file=sys.stderr)

    def _is_stale(self, cell: CellResult) -> bool:
        """Whether a folder of wheels has changed since the cell ended."""
        ended = (storage.cell_folder(self.job.out, cell.id) / storage.RESULT).stat().st_mtime
        wheels = filter(None, (local_path(file.url) for file in (cell.lock.wheel_set if cell.lock else ())))
        watched = () if self.job.locks else (path for wheel in wheels for path in (wheel, wheel.parent))
        return any(
            not path.exists() or (path.stat().st_mtime > ended and path != self.job.out.parent) for path in watched
        )

    def _clear(self, ids: Sequence[str]) -> None:
        """A run that is killed must not leave an earlier run's green reports behind. Other files are not ours."""
        out = self.job.out
        for path in (*(out / name for name in REPORT_FILES), *out.glob(".*.partial")):
            path.unlink(missing_ok=True)
        shutil.rmtree(self.job.scratch, ignore_errors=True)
        present = {path.name for path in (out / storage.CELLS).glob("*")}
        for name in present.intersection(ids) - self.known.keys():
            folder = storage.cell_folder(out, name)
            if self.job.locks != out:
                shutil.rmtree(folder, ignore_errors=True)
            else:  # The locks that this run installs lie here.
                (folder / storage.RESULT).unlink(missing_ok=True)


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """A second Ctrl-C must not cost the report."""
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
