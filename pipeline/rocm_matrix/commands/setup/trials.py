"""Which wheel sets `setup` tries and in what order, and running their cells."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.pipeline import run_cell
from rocm_matrix.cell.state import RunContext
from rocm_matrix.cli.dialog import Dialog
from rocm_matrix.commands.setup import merit
from rocm_matrix.commands.setup.goal import MIOPEN_OFF_TRIAL, VARIABLES_TRIAL, Goal, age_of, is_nightly
from rocm_matrix.commands.setup.output import describe_needed, describe_outcome, describe_retest
from rocm_matrix.commands.setup.variables import find_needed
from rocm_matrix.host.detect import detect_gpus, host_targets
from rocm_matrix.host.visibility import visible_gpus
from rocm_matrix.matrix.cell import CPU, LOCAL, REFERENCE, Cell, with_settings_name
from rocm_matrix.probe.process import MIOPEN_OFF
from rocm_matrix.results import storage
from rocm_matrix.results.evidence import ran, same_wheels, torch_version
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.reading import standings_beside
from rocm_matrix.results.standing import Standing
from rocm_matrix.results.storage import new_run_id
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.run.executors import local
from rocm_matrix.run.output import Run
from rocm_matrix.run.plan import Plan, environment_cells, planned_result, why_not_by_default, why_not_here
from rocm_matrix.run.selection import CellOptions, Selection, select
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.util.files import remove_tree
from rocm_matrix.util.text import some
from rocm_matrix.wheels.installed import Environment

#: Called with a set's locked result and the number of sets after it, before anything of the set is downloaded.
BeforeDownload = Callable[[CellResult, int], None]


def select_for(chosen: CellOptions, environment: Environment | None) -> Selection:
    """Choose the cells that this host can run, for the environment's Python if there is one.

    `named` has the targets to serve: that of device 0, and then those of the host's other discrete GPUs.
    """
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
    shown = host_targets(visible_gpus(gpus, os.environ) or gpus)
    targets = [gfx for gfx in selection.named or shown if gfx in available] or available[:1]
    return selection._replace(cells=[cell for cell in runnable if cell.gfx in targets], named=tuple(targets))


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
        last = last_results.get(with_settings_name(cell, MIOPEN_OFF_TRIAL).id) or last_results.get(cell.id)
        standing = standings.of(last) if last else None
        served = standing is not None and standing.serves(job.checking.uses)
        failed = standing is not None and not standing.passed and not served
        is_release = cell.channel == LOCAL or (cell.channel in channels and channels[cell.channel].stage == "release")
        return not served, failed, not is_release

    wanted = [cell for cell in cells if why_not_by_default(cell, job) is None]
    return sorted(wanted or cells, key=rank)


def check_environment(
    environment: Environment, target: str, job: Job, folder_name: str, needed: Mapping[str, str] | None = None
) -> CellResult:
    """Run the job's checks on an environment with the `needed` variables, with the reports in a folder of their own."""
    job = replace(job, variables={**job.variables, **(needed or {})}, named=(target,))
    job = replace(job, mode="check-environment", run=new_run_id(), out=job.out / folder_name, environment=environment)
    job = replace(job, arguments=("--env", str(environment.interpreter), *_choice_of_checks(job)))
    cell = replace(environment_cells(environment, [target], ())[0], env=dict(needed or {}))
    run = Run(job, local.plan(job, [cell]))
    try:
        with contextlib.closing(RunContext(job)) as context:
            run.record(run_cell(cell, run.pending[0], context))
    finally:
        results = run.save()
    return results.cells[0]


def needed_by_environment(
    environment: Environment, result: CellResult, optional: Mapping[str, str], job: Job
) -> dict[str, str]:
    """Return those of the optional variables that cure checks which went wrong in an environment."""
    cell = environment_cells(environment, [result.gfx], ())[0]
    return _needed(cell, result, optional, replace(job, mode="check-environment", environment=environment))


def _needed(cell: Cell, result: CellResult, optional: Mapping[str, str], job: Job) -> dict[str, str]:
    def retry(checks: tuple[str, ...], variables: dict[str, str]) -> CellResult:
        with tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as out:
            short = replace(job, checking=replace(job.checking, checks=checks, uses=()), retests_without_miopen=False)
            short = replace(short, run=new_run_id(), out=Path(out), variables=job.variables | variables)
            try:
                with contextlib.closing(RunContext(short)) as context:
                    return run_cell(cell, planned_result(cell, short, None), context)
            finally:
                remove_tree(short.scratch)

    return find_needed(result, optional, retry)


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

    def __init__(
        self,
        job: Job,
        recent: Sequence[CellResult],
        optional: Mapping[str, str],
        dialog: Dialog,
        before_download: BeforeDownload,
    ) -> None:
        """`optional` are the variables that a set is given only if it needs them."""
        self._job = job
        self._recent = recent
        self._optional = optional
        #: A failure in this host's earlier runs counts against a set, as it does for `best`.
        self._standings = standings_beside(recent)
        self._dialog = dialog
        self._before_download = before_download
        self._goal = Goal()
        self._tested: list[Standing] = []
        #: The cell and the job of each trial, by its id.
        self._trials: dict[str, tuple[Cell, Job]] = {}
        #: The best set's results on the host's other GPUs, where it will do there too.
        self.on_other_gpus: list[Standing] = []

    @property
    def tested(self) -> list[Standing]:
        return list(self._tested)

    @property
    def best(self) -> Standing | None:
        """The best of what was tested, if any of it will do."""
        return merit.best_of((each for each in self._tested if not self._losses(each)), self._job.checking)

    def try_sets(
        self, cells: Sequence[Cell], goal: Goal, earlier: tuple[Cell, Lock] | None, other_targets: Sequence[str]
    ) -> Results:
        """Try the set that served `earlier`, and then the cells. The untried ones are recorded as skipped."""
        job = self._job
        self._goal = goal
        self._tested = [goal.to_beat] if goal.to_beat else []
        planned = {cell.id: cell for cell in (*(earlier[:1] if earlier else ()), *cells)}
        run = Run(job, Plan([planned_result(cell, job, None) for cell in planned.values()], job.named))
        try:
            with tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as locks:
                # The trial installs the very files whose size the user has agreed to.
                trial = replace(job, locks=Path(locks), no_build=True)
                with contextlib.closing(RunContext(replace(job, mode="lock", out=Path(locks)))) as locking:
                    self._try_each(run, self._locked_in_turn(run, cells, earlier, locking), trial)
                    self._try_on_other_gpus(run, other_targets, locking)
            for unreached in run.pending:
                run.record(planned_result(planned[unreached.id], job, "an earlier set served"))
        finally:
            results = run.save()
        return results

    def _try_each(self, run: Run, sets: Iterator[tuple[Cell, CellResult]], trial: Job) -> None:
        job = self._job
        present = self._goal.if_chosen
        tried: list[tuple[Cell, CellResult]] = []
        for cell, locked in sets:
            if present and torch_version(present.result) == torch_version(locked):
                self._tested.append(present)
                present = None
                self._skip(run, cell, "the environment already has its torch")
            elif any(same_wheels(locked, result) and cell.env == other.env for other, result in tried):
                self._skip(run, cell, "the same files were tried as another cell")
            elif not self._promises_more(locked):
                self._skip(run, cell, "it would probably fail as an earlier set did")
            else:
                tried.append((cell, locked))
                self._before_download(locked, max(len(run.pending) - 1, 0))
                self._test_with_remedies(run, cell, trial)
            if self.best and not merit.shortcomings(self.best, job.checking):
                return

    def _skip(self, run: Run, cell: Cell, reason: str) -> None:
        if cell.id not in self._trials:
            run.record(planned_result(cell, self._job, reason))

    def _lock(self, cell: Cell, locking: RunContext) -> CellResult:
        return run_cell(cell, replace(planned_result(cell, self._job, None), action="lock"), locking)

    def _lock_as_before(self, cell: Cell, lock: Lock, locking: RunContext) -> CellResult:
        storage.write_json(storage.cell_folder(locking.job.out, cell.id) / storage.LOCK, lock)
        return replace(planned_result(cell, self._job, None), lock=lock, packages=lock.packages, release=lock.release)

    def _locked_in_turn(
        self, run: Run, cells: Sequence[Cell], earlier: tuple[Cell, Lock] | None, locking: RunContext
    ) -> Iterator[tuple[Cell, CellResult]]:
        """Lock each set when its turn comes. One with reported bugs waits until last, unless it has served here."""
        job = self._job
        if earlier:
            yield earlier[0], self._lock_as_before(*earlier, locking)
        sets = self._resolved(run, cells, locking)
        if self._goal.newer_than:
            sets = self._newest_first(run, list(sets), self._goal.newer_than)
        postponed = []
        for cell, locked in sets:
            bugs = merit.bugs_in_the_way(locked, job.checking)
            known = [self._standings.of(result) for result in self._recent if same_wheels(result, locked)]
            if bugs and not any(each.serves(job.checking.uses) for each in known):
                postponed.append((cell, locked, bugs))
            else:
                yield cell, locked
        for cell, locked, _ in sorted(postponed, key=lambda entry: len(entry[2])):
            yield cell, locked

    def _resolved(self, run: Run, cells: Sequence[Cell], locking: RunContext) -> Iterator[tuple[Cell, CellResult]]:
        for cell in cells:
            locked = self._lock(cell, locking)
            if locked.status == "resolved" and locked.lock:
                yield cell, locked
            elif cell.id not in self._trials:
                run.record(replace(locked, action=self._job.action))
                self._dialog.say(f"{cell.id}: {describe_outcome(self._standings.of(locked), self._job.checking)}")

    def _newest_first(
        self, run: Run, sets: list[tuple[Cell, CellResult]], present: CellResult
    ) -> Iterator[tuple[Cell, CellResult]]:
        """Yield the sets that are newer than the present one. Only one who has or names a nightly gets one."""
        for cell, locked in sorted(sets, key=lambda entry: (not is_nightly(entry[1]), age_of(entry[1])), reverse=True):
            if age_of(locked) <= age_of(present):
                self._skip(run, cell, "it is not newer than the environment's torch")
            elif is_nightly(locked) and not (is_nightly(present) or self._goal.takes_nightlies):
                self._skip(run, cell, "it is no release")
            else:
                yield cell, locked

    def _promises_more(self, locked: CellResult) -> bool:
        best = self.best
        if best is None:
            return True
        results = [*self._recent, *(each.result for each in self._tested)]
        known = [result for result in results if result.gfx == locked.gfx]
        return any(merit.may_pass(check.name, locked, known) for check in merit.shortcomings(best, self._job.checking))

    def _losses(self, found: Standing) -> list[str]:
        present = self._goal.to_equal
        return merit.losses(found, present, self._job.checking) if present else []

    def _test_with_remedies(self, run: Run, cell: Cell, trial: Job) -> None:
        """Test a set and, where that would help, test it again with some of the variables, or with MIOpen off."""
        found = self._test(run, cell, planned_result(cell, trial, None), trial)
        self._tested.append(found)
        needed = _needed(cell, found.result, self._optional, trial)
        if needed:
            self._dialog.say(describe_needed(needed))
            cell = replace(with_settings_name(cell, VARIABLES_TRIAL), env=needed | cell.env)
            found = self._test_again(run, cell, found, trial)
        if merit.is_better_without_miopen(found, trial.checking):
            self._dialog.say(describe_retest(found))
            found = self._test_again(run, with_settings_name(cell, MIOPEN_OFF_TRIAL), found, without_miopen(trial))
        if merit.will_do(found, trial.checking) and self._losses(found):
            self._dialog.say(f"It is worse than the present torch in: {some(self._losses(found))}.", indent=2)

    def _test(self, run: Run, cell: Cell, planned: CellResult, job: Job) -> Standing:
        self._trials[cell.id] = cell, job
        with contextlib.closing(RunContext(job)) as context:
            result = run_cell(cell, planned, context)
        run.record(result)
        found = self._standings.of(result)
        self._dialog.say(describe_outcome(found, job.checking), indent=2)
        return found

    def _test_again(self, run: Run, variant: Cell, found: Standing, trial: Job) -> Standing:
        """Test the same files as a cell of its own, since what is handed over must have passed as a whole."""
        assert trial.locks
        assert found.result.lock
        lock = replace(found.result.lock, cell=variant.id)
        storage.write_json(storage.cell_folder(trial.locks, variant.id) / storage.LOCK, lock)
        planned = replace(planned_result(variant, trial, None), rerun=())  # No matrix file has this cell.
        if variant.id not in self._trials:
            run.add(planned)
        self._tested.append(self._test(run, variant, planned, trial))
        return self._tested[-1]

    def _try_on_other_gpus(self, run: Run, targets: Sequence[str], locking: RunContext) -> None:
        """Test the best set on each further target, if it has kernels for that which fit into the same environment."""
        best = self.best.result if self.best else None
        if best is None or best.lock is None or best.runs_as:
            return
        winner, trial = self._trials[best.id]
        for target in targets:
            cell = replace(winner, gfx=target, pins=winner.pins | {"torch": best.packages["torch"]})
            cell = replace(cell, id=winner.id.replace(winner.gfx, target))
            locked = self._lock(cell, locking)
            if locked.lock is None or not best.lock.fits_with(locked.lock):
                self._dialog.say(f"No kernels for {target} fit into one environment with this set.")
                continue
            self._before_download(locked, 0)
            planned = planned_result(cell, trial, None)
            run.add(planned)
            found = self._test(run, cell, planned, trial)
            if merit.will_do(found, trial.checking):
                self.on_other_gpus.append(found)
