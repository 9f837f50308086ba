"""Which wheel sets `setup` tries and in what order, and running their cells."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.pipeline import run_cell
from rocm_matrix.cell.state import RunContext
from rocm_matrix.cli.dialog import Dialog
from rocm_matrix.commands.setup import merit
from rocm_matrix.commands.setup.output import describe_outcome, describe_retest
from rocm_matrix.host.detect import detect_gpus, host_targets
from rocm_matrix.matrix.cell import CPU, LOCAL, REFERENCE, Cell, with_settings_name
from rocm_matrix.probe.process import MIOPEN_OFF
from rocm_matrix.results import storage
from rocm_matrix.results.evidence import ran, same_wheels
from rocm_matrix.results.reading import standings_beside
from rocm_matrix.results.standing import Standing
from rocm_matrix.results.storage import new_run_id
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.run.executors import local
from rocm_matrix.run.output import Run
from rocm_matrix.run.plan import Plan, environment_cells, planned_result, why_not_by_default, why_not_here
from rocm_matrix.run.selection import CellOptions, Selection, select
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.wheels.installed import Environment

#: Called with a set's locked result and the number of sets after it, before anything of the set is downloaded.
BeforeDownload = Callable[[CellResult, int], None]
#: Ends the id of a set's trial with MIOpen off.
_MIOPEN_OFF = "miopen-off"


def select_for(chosen: CellOptions, environment: Environment | None) -> Selection:
    """Choose the cells of one target that this host can run, for the environment's Python if there is one."""
    if environment and not chosen.python:
        chosen = replace(chosen, python=(environment.python,))
    selection = select(chosen)
    cells = selection.cells
    if environment and cells:
        cells = [cell for cell in cells if cell.python == environment.python]
        if not cells:
            raise UsageError(
                f"--python: {environment.interpreter} is Python {environment.python}. "
                "Leave out --python, or name a new folder with --env."
            )
    # The CPU cell is a control. It is an answer only for one who asks for it.
    if REFERENCE not in chosen.channel and CPU not in selection.named:
        cells = [cell for cell in cells if cell.channel != REFERENCE]
    gpus = detect_gpus()
    runnable = [cell for cell in cells if why_not_here(cell, selection.named, gpus) is None]
    if not runnable:
        raise NoVerdict(_why_none(cells, selection.named))
    available = [cell.gfx for cell in runnable]
    target = next(gfx for gfx in (*selection.named, *host_targets(gpus), *available) if gfx in available)
    return selection._replace(cells=[cell for cell in runnable if cell.gfx == target], named=(target,))


def _why_none(cells: Sequence[Cell], named: Sequence[str]) -> str:
    gpus = detect_gpus()
    if not gpus:
        return "no AMD GPU was found. See `rocm-matrix doctor`. For the CPU, add --channel reference."
    reason = why_not_here(cells[0], named, gpus) if cells else "the options choose no cell for this host's GPU"
    return f"there is no wheel set to try: {reason}. See `rocm-matrix list` and `rocm-matrix doctor`."


def in_order(cells: Sequence[Cell], job: Job, recent: Sequence[CellResult]) -> list[Cell]:
    """Put the likeliest first: a set that served here before, then releases, and last a set that failed here.

    Sets that rank alike stay in the order of the options or the matrix file.
    """
    last_results = {result.id: result for result in recent if ran(result)}
    standings = standings_beside(recent)
    channels = job.matrix.catalog.channels

    def rank(cell: Cell) -> tuple[bool, bool, bool]:
        last = last_results.get(with_settings_name(cell, _MIOPEN_OFF).id) or last_results.get(cell.id)
        standing = standings.of(last) if last else None
        served = standing is not None and standing.serves(job.checking.uses)
        failed = standing is not None and not standing.passed and not served
        is_release = cell.channel == LOCAL or (cell.channel in channels and channels[cell.channel].stage == "release")
        return not served, failed, not is_release

    wanted = [cell for cell in cells if why_not_by_default(cell, job) is None]
    return sorted(wanted or cells, key=rank)


def check_environment(environment: Environment, target: str, job: Job, folder_name: str) -> CellResult:
    """Run the job's checks on an environment, with the reports in a folder of their own."""
    job = replace(job, mode="check-environment", run=new_run_id(), out=job.out / folder_name, environment=environment)
    job = replace(job, arguments=("--env", str(environment.interpreter), *_choice_of_checks(job)))
    cell = environment_cells(environment, [target], ())[0]
    run = Run(job, local.plan(job, [cell]))
    try:
        with contextlib.closing(RunContext(job)) as context:
            run.record(run_cell(cell, run.pending[0], context))
    finally:
        results = run.save()
    return results.cells[0]


def _choice_of_checks(job: Job) -> list[str]:
    checking = job.checking
    words = ["--skip", ",".join(checking.skip)] if checking.skip else []
    if checking.checks:
        return ["--checks", ",".join(checking.checks), *words]
    words += ["--suite", checking.suite or "default"]
    if checking.uses:
        words += ["--for", ",".join(checking.uses)]
    return words


def without_miopen(job: Job) -> Job:
    """Return the job whose checks run with MIOpen off. Its results record that as a setting, which is handed over."""
    return replace(job, variables=job.variables | MIOPEN_OFF)


class Search:
    """Tests wheel sets in turn, until one will do and no other promises more."""

    def __init__(self, job: Job, recent: Sequence[CellResult], dialog: Dialog, before_download: BeforeDownload) -> None:
        self._job = job
        self._recent = recent
        #: A failure in this host's earlier runs counts against a set, as it does for `best`.
        self._standings = standings_beside(recent)
        self._dialog = dialog
        self._before_download = before_download
        self._tested: list[Standing] = []

    @property
    def best(self) -> Standing | None:
        """The best of what was tested, if any of it will do."""
        return merit.best_of(self._tested, self._job.checking)

    def try_sets(self, cells: Sequence[Cell], present: Standing | None) -> Results:
        """Try the sets, of which one must beat the `present` torch. The untried ones are recorded as skipped."""
        job = self._job
        self._tested = [present] if present else []
        run = Run(job, Plan([planned_result(cell, job, None) for cell in cells], job.named))
        try:
            with tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as locks:
                self._try_each(run, cells, Path(locks))
            unreached = {planned.id for planned in run.pending}
            for cell in cells:
                if cell.id in unreached:
                    run.record(planned_result(cell, job, "an earlier set served"))
        finally:
            results = run.save()
        return results

    def _try_each(self, run: Run, cells: Sequence[Cell], locks: Path) -> None:
        job = self._job
        # The trial installs the very files whose size the user has agreed to.
        trial = replace(job, locks=locks, no_build=True)
        tried: list[tuple[Cell, CellResult]] = []
        with contextlib.closing(RunContext(replace(job, mode="lock", out=locks))) as locking:
            for cell, locked in self._locked_in_turn(run, cells, locking):
                if any(same_wheels(locked, result) and cell.env == other.env for other, result in tried):
                    run.record(planned_result(cell, job, "the same files were tried as another cell"))
                    continue
                if not self._promises_more(locked):
                    run.record(planned_result(cell, job, "it would probably fail as an earlier set did"))
                    continue
                tried.append((cell, locked))
                self._before_download(locked, len(run.pending) - 1)
                found = self._test(run, cell, planned_result(cell, job, None), trial)
                if merit.is_better_without_miopen(found, job.checking):
                    self._test_without_miopen(run, cell, found, trial)
                if self.best and not merit.shortcomings(self.best, job.checking):
                    return

    def _locked_in_turn(
        self, run: Run, cells: Sequence[Cell], locking: RunContext
    ) -> Iterator[tuple[Cell, CellResult]]:
        """Lock each set when its turn comes. One with reported bugs waits until last, unless it has served here."""
        job = self._job
        postponed = []
        for cell in cells:
            locked = run_cell(cell, replace(planned_result(cell, job, None), action="lock"), locking)
            if locked.status != "resolved" or locked.lock is None:
                run.record(replace(locked, action=job.action))
                self._dialog.say(f"{cell.id}: {describe_outcome(self._standings.of(locked), job.checking)}")
                continue
            bugs = merit.bugs_in_the_way(locked, job.checking)
            earlier = [self._standings.of(result) for result in self._recent if same_wheels(result, locked)]
            if bugs and not any(each.serves(job.checking.uses) for each in earlier):
                postponed.append((cell, locked, bugs))
            else:
                yield cell, locked
        for cell, locked, _ in sorted(postponed, key=lambda entry: len(entry[2])):
            yield cell, locked

    def _promises_more(self, locked: CellResult) -> bool:
        best = self.best
        if best is None:
            return True
        results = [*self._recent, *(each.result for each in self._tested)]
        known = [result for result in results if result.gfx == locked.gfx]
        return any(merit.may_pass(check.name, locked, known) for check in merit.shortcomings(best, self._job.checking))

    def _test(self, run: Run, cell: Cell, planned: CellResult, job: Job) -> Standing:
        with contextlib.closing(RunContext(job)) as context:
            result = run_cell(cell, planned, context)
        run.record(result)
        found = self._standings.of(result)
        self._tested.append(found)
        self._dialog.say(describe_outcome(found, job.checking), indent=2)
        return found

    def _test_without_miopen(self, run: Run, cell: Cell, found: Standing, trial: Job) -> None:
        """Test the same files as a cell of its own, since what is handed over must have passed as a whole."""
        assert trial.locks
        assert found.result.lock
        self._dialog.say(describe_retest(found))
        variant = with_settings_name(cell, _MIOPEN_OFF)
        lock = replace(found.result.lock, cell=variant.id)
        storage.write_json(storage.cell_folder(trial.locks, variant.id) / storage.LOCK, lock)
        planned = replace(planned_result(variant, trial, None), rerun=())  # No matrix file has this cell.
        run.add(planned)
        self._test(run, variant, planned, without_miopen(trial))
