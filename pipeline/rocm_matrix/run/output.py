"""A run's output folder, from the plan to the reports."""

from __future__ import annotations

import contextlib
import datetime
import functools
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.analysis.verdict import verdict
from rocm_matrix.analysis.waivers import mark_known, valid_waivers
from rocm_matrix.cell import unseen_gpu
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.recorder import now
from rocm_matrix.errors import UsageError
from rocm_matrix.interrupt import try_lock, undisturbed
from rocm_matrix.records import storage
from rocm_matrix.records.results import RUN_ACTIONS, SCHEMA, CellResult, Results
from rocm_matrix.records.search import find_earlier_failures
from rocm_matrix.report.terminal_report import print_results
from rocm_matrix.report.write import REPORT_FILES, write_reports
from rocm_matrix.run import resume
from rocm_matrix.run.earlier import keep_cells, keep_run
from rocm_matrix.run.plan import Plan


def new_run_id() -> str:
    """Make an id that sorts by time."""
    return f"{datetime.datetime.now(datetime.timezone.utc):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}"


def earlier_plan(out: Path) -> Results | None:
    """Read the plan of the folder's last run, if it has one."""
    with contextlib.suppress(UsageError):
        return storage.read_json(out / storage.PLAN, Results)
    return None


@contextlib.contextmanager
def claim_folder(out: Path) -> Iterator[None]:
    """Keep other runs out of the folder for the length of the block."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out: {out} is a file. Name a folder.")
    lock = try_lock(out / ".lock")
    if lock is None:
        raise UsageError(f"--out: another run is writing to {out}. Wait for it, or name another folder.")
    try:
        yield
    finally:
        lock.release()


class Run:
    """Owns the output folder. The cells may run in other processes; they only write their own folders."""

    def __init__(self, job: Job, plan: Plan) -> None:
        """Claim the folder and write the plan. A job with the id of the folder's last run resumes that."""
        self.job = job
        self.plan = Results(
            schema=SCHEMA,
            cells=tuple(plan.cells),
            action=job.action,
            run=job.run,
            started=now(),
            matrix=job.matrix.name or None,
            wanted=tuple(plan.wanted),
        )
        #: Where the reports and logs of the folder's last run went.
        self.earlier_run: Path | None = None
        # These count even if a full disk kept them from being written.
        self._ended: dict[str, CellResult] = {}
        with contextlib.ExitStack() as claim:
            claim.enter_context(claim_folder(job.out))
            self._prepare_folder()
            self._claim = claim.pop_all()

    @property
    def pending(self) -> list[CellResult]:
        """The planned results of the cells that are still to run."""
        return [cell for cell in self.plan.cells if not cell.finished and cell.id not in self._ended]

    def record(self, result: CellResult) -> None:
        """Note the result of a cell that ran in this process."""
        self._ended[result.id] = result

    def save(self) -> Results:
        """Write every report and release the folder, without printing anything."""
        with undisturbed(), self._claim:
            results = self._results
            shutil.rmtree(self.job.scratch, ignore_errors=True)
            write_reports(results, self.job.out, replaced_failures=self._replaced_failures)
            if self.job.action in RUN_ACTIONS:
                storage.remember(self.job.cache, results)
            elif any(cell.lock for cell in results.cells):
                storage.remember_locks(self.job.cache, results)
        return results

    def finish(self) -> int:
        """Write every report, show the results, and give the exit code."""
        with undisturbed():
            written_to = None
            try:
                self.save()
                written_to = self.job.out
            finally:
                print_results(
                    replace(self._results, earlier_failures=self._replaced_failures),
                    written_to,
                    earlier=self.earlier_run,
                    verbose=self.job.verbose,
                    uses=self.job.settings.uses,
                )
        return verdict(self._results).exit_code

    @functools.cached_property
    def _replaced_failures(self) -> tuple[CellResult, ...]:
        """The failures of the folder's earlier runs, so that a pass of fewer checks does not make a set the best."""
        if self.job.action != "run":
            return ()
        return tuple(find_earlier_failures(self.job.out / storage.RESULTS))

    @functools.cached_property
    def _results(self) -> Results:
        """The final results. Ask only when no cell is running any more."""
        written = storage.collect(self.job.out, self.plan)
        results = replace(written, cells=tuple(self._ended.get(cell.id, cell) for cell in written.cells))
        results = unseen_gpu.settled(results, self.job.out, self.job.cache)
        if self.job.waivers:
            return mark_known(results, valid_waivers(self.job.matrix))
        return results

    def _prepare_folder(self) -> None:
        out = self.job.out
        earlier = earlier_plan(out)
        earlier_ids = [cell.id for cell in earlier.cells] if earlier else []
        if earlier and earlier.run == self.job.run:
            self._resume(earlier)
        else:
            name = earlier.run if earlier else self.job.run
            leave_locks = self.job.locks == out
            self.earlier_run = keep_run(out, name, earlier_ids, new_run=self.job.run, leave_locks=leave_locks)
        self._clear({*earlier_ids, *(cell.id for cell in self.plan.cells)} - self._ended.keys())
        storage.write_json(out / storage.PLAN, self.plan)

    def _resume(self, earlier: Results) -> None:
        job = self.job
        resume.require_same_work(job, earlier, self.plan)
        so_far = storage.collect(job.out, earlier)
        self._ended = resume.results_to_keep(job, earlier, self.plan, so_far)
        self.plan = replace(self.plan, started=earlier.started)
        failed = [cell.id for cell in so_far.cells if cell.status == "failed" and cell.id not in self._ended]
        if failed:
            keep_cells(job.out, job.run, failed, leave_locks=job.locks == job.out)

    def _clear(self, cell_ids: set[str]) -> None:
        """Remove what is left of the reports and of these cells, so that a killed run shows no earlier pass."""
        out = self.job.out
        for name in REPORT_FILES:
            (out / name).unlink(missing_ok=True)
        for path in out.glob(".*.partial"):
            path.unlink(missing_ok=True)
        shutil.rmtree(self.job.scratch, ignore_errors=True)
        present = {path.name for path in (out / storage.CELLS).glob("*")}
        for cell_id in present & cell_ids:
            folder = storage.cell_folder(out, cell_id)
            if self.job.locks == out:  # The locks that this run installs are in the folder.
                (folder / storage.RESULT).unlink(missing_ok=True)
            else:
                shutil.rmtree(folder, ignore_errors=True)
