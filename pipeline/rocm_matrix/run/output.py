"""A run's output folder, from the plan to the reports."""

from __future__ import annotations

import contextlib
import functools
import platform
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell import unseen_gpu
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.project.version import project_version
from rocm_matrix.report import terminal
from rocm_matrix.report.changes import describe_differences
from rocm_matrix.report.night import Night
from rocm_matrix.report.terminal_report import print_results
from rocm_matrix.report.waivers import Advice, advice_lines, how_to_waive_run
from rocm_matrix.report.write import write_reports
from rocm_matrix.results import junit_folder, storage
from rocm_matrix.results.earlier_runs import keep_cells, keep_run
from rocm_matrix.results.evidence import passed
from rocm_matrix.results.faults import mark_worse
from rocm_matrix.results.reading import baseline_of, recent_cells, standings_beside
from rocm_matrix.results.search import find_replaced
from rocm_matrix.results.settings import setting_changes
from rocm_matrix.results.standing import Standing, Standings, with_earlier
from rocm_matrix.results.storage import REPORT_FILES, earlier_plan, timestamp
from rocm_matrix.results.types import RUN_ACTIONS, SCHEMA, CellResult, Results
from rocm_matrix.results.verdict import verdict
from rocm_matrix.results.waivers import mark_known, valid_waivers
from rocm_matrix.run.plan import Plan
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.interrupt import try_lock, undisturbed
from rocm_matrix.util.text import printable
from rocm_matrix.wheels.net.urls import local_path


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
            started=timestamp(),
            matrix=job.matrix.name or None,
            wanted=tuple(plan.wanted),
            host=platform.node(),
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

    def add(self, planned: CellResult) -> None:
        """Plan one more cell, which an outcome of this run has made worth trying."""
        self.plan = replace(self.plan, cells=(*self.plan.cells, planned))
        storage.write_json(self.job.out / storage.PLAN, self.plan)

    def record(self, result: CellResult) -> None:
        """Note the result of a cell that ran in this process."""
        self._ended[result.id] = result

    def save(self) -> Results:
        """Write every report and release the folder, without printing anything."""
        with undisturbed(), self._claim:
            results = self._results
            shutil.rmtree(self.job.scratch, ignore_errors=True)
            write_reports(results, self.job.out, Night(advice=self._advice), replaced=self._replaced)
            storage.remember(self.job.cache, results)
        return results

    def finish(self) -> int:
        """Write every report, show the results, and give the exit code."""
        with undisturbed():
            written_to = None
            doubted = self._doubted_by_recent_runs()
            try:
                self.save()
                written_to = self.job.out
            finally:
                print_results(
                    with_earlier(self._results, self._replaced),
                    written_to,
                    earlier=self.earlier_run,
                    verbose=self.job.verbose,
                    uses=self.job.checking.uses,
                    doubted=doubted,
                    advice=filter(None, advice_lines(self._advice if written_to else None, terminal.width())),
                )
        return verdict(self._results).exit_code

    @functools.cached_property
    def _replaced(self) -> list[CellResult]:
        """The results of the folder's earlier runs, so that a later pass does not hide their failures."""
        if self.job.action not in RUN_ACTIONS:
            return []
        return find_replaced(self.job.out / storage.RESULTS)

    @functools.cached_property
    def _advice(self) -> Advice | None:
        """How to waive the run's failures, so that a nightly job fails only on new ones."""
        job = self.job
        if job.mode != "test-set" or not job.chosen_by:
            return None
        return how_to_waive_run(self._results, job.matrix, job.out, job.chosen_by)

    def _doubted_by_recent_runs(self) -> list[Standing]:
        """Find the sets that passed now, and of which this host remembers a failure from another folder."""
        passes = [cell for cell in self._results.cells if passed(cell)]
        if not passes:
            return []
        recent = standings_beside(recent_cells(self.job.cache))
        in_folder = Standings(with_earlier(self._results, self._replaced))
        return [recent.of(cell) for cell in passes if not recent.of(cell).passed and in_folder.of(cell).passed]

    @functools.cached_property
    def _results(self) -> Results:
        """The final results. Ask only when no cell is running any more."""
        written = storage.collect(self.job.out, self.plan)
        results = replace(written, cells=tuple(self._ended.get(cell.id, cell) for cell in written.cells))
        results = unseen_gpu.settled(results, self.job.out, self.job.cache)
        if self.job.waivers:
            return mark_known(self._with_worse_marked(results), valid_waivers(self.job.matrix))
        return results

    def _with_worse_marked(self, results: Results) -> Results:
        baseline = None
        with contextlib.suppress(UsageError):  # It may be only where the gate runs.
            baseline = baseline_of(self.job.matrix)
        return replace(results, cells=mark_worse(with_earlier(results, self._replaced), baseline=baseline).cells)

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
        require_same_work(job, earlier, self.plan)
        so_far = storage.collect(job.out, earlier)
        self._ended = results_to_keep(job, earlier, self.plan, so_far)
        self.plan = replace(self.plan, started=earlier.started)
        failed = [cell.id for cell in so_far.cells if cell.status == "failed" and cell.id not in self._ended]
        if failed:
            keep_cells(job.out, job.run, failed, leave_locks=job.locks == job.out)

    def _clear(self, cell_ids: set[str]) -> None:
        """Remove what is left of the reports and of these cells, so that a killed run shows no earlier pass."""
        out = self.job.out
        for name in REPORT_FILES:
            (out / name).unlink(missing_ok=True)
        junit_folder.remove_own_files(out)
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


def require_same_work(job: Job, earlier: Results, plan: Results) -> None:
    """Refuse to resume a run that had other cells, other options or another matrix file."""
    if _work(earlier) != _work(plan):
        raise UsageError(
            f"--resume: the run in {job.out} had other cells, options or another matrix file. "
            "Repeat its command, or leave out --resume to start again."
        )


def _work(plan: Results) -> list[object]:
    return [(cell.id, cell.rerun, cell.matrix_sha256) for cell in plan.cells]


def results_to_keep(job: Job, earlier: Results, plan: Results, so_far: Results) -> dict[str, CellResult]:
    """Pick, by id, the results so far that have a verdict, and whose wheels, settings and project are unchanged."""
    current_project = functools.cache(lambda: project_version(job))
    kept = {}
    for result, planned_then, planned_now in zip(so_far.cells, earlier.cells, plan.cells, strict=True):
        if not result.finished or not result.started or result.status == "error":
            continue
        changes = [describe_differences([each]) for each in setting_changes(planned_then, planned_now)]
        if result.project and result.project != current_project():
            changes.append("the project has changed")
        if _wheels_changed(job, result):
            changes.append("its folder of wheels has changed")
        if changes:
            print(printable(f"{result.id} runs again: {', '.join(changes)}."), file=sys.stderr)
        else:
            kept[result.id] = result
    print(f"Keeping {len(kept)} results of the run that started at {earlier.started}.", file=sys.stderr)
    return kept


def _wheels_changed(job: Job, result: CellResult) -> bool:
    """Say whether a local wheel, or its folder, has changed since the cell ended."""
    if job.locks or not result.lock:
        return False
    watched: set[Path] = set()
    for file in result.lock.wheel_set:
        wheel = local_path(file.url)
        if wheel:
            watched |= {wheel, wheel.parent}
    watched.discard(job.out.parent)  # The run itself may have changed that folder.
    ended = (storage.cell_folder(job.out, result.id) / storage.RESULT).stat().st_mtime
    return any(not path.exists() or path.stat().st_mtime > ended for path in watched)
