"""The steps of `setup`, in order."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.analysis.best import best_per_gpu, exit_code
from rocm_matrix.analysis.evidence import serves, standing
from rocm_matrix.cell import cifar
from rocm_matrix.cell.job import Job
from rocm_matrix.errors import BadWheels, NoVerdict
from rocm_matrix.host.facts import describe_host
from rocm_matrix.matrix.cell import Cell, is_amd
from rocm_matrix.records import storage
from rocm_matrix.records.evidence import ran
from rocm_matrix.records.handover import file_settings, settings_to_hand_over
from rocm_matrix.records.results import CellResult, Results
from rocm_matrix.run.jobs import RunOptions, make_job
from rocm_matrix.run.selection import CellOptions
from rocm_matrix.tasks.handover import cautions, messages
from rocm_matrix.tasks.handover.history import History, open_history
from rocm_matrix.tasks.handover.messages import Dialog, short_path
from rocm_matrix.tasks.handover.plain_start import PlainStart, start_plainly
from rocm_matrix.tasks.handover.plan import plan_switch, require_changeable
from rocm_matrix.tasks.handover.transaction import AS_IT_WAS, require_import, switched, with_settings
from rocm_matrix.tasks.setup import candidates, trials, wording
from rocm_matrix.tasks.setup.new_venv import existing_environment, new_venv
from rocm_matrix.wheels.cache_lock import in_use
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.environment import read_environment
from rocm_matrix.wheels.settings_file import read_settings, settings_in_effect


def set_up(path: Path, chosen: CellOptions, options: RunOptions, dialog: Dialog) -> int:
    """Make the environment at `path` serve the user's uses, and give the exit code."""
    environment = existing_environment(path)
    selection = candidates.select_for(chosen, environment)
    job = replace(make_job("run", replace(options, data=cifar.GENERATED), selection), quiet=not options.verbose)
    cells = candidates.in_order(selection.cells, job)
    if environment is None:
        return _Setup(path, cells, job, dialog, None).run()
    require_changeable(environment)
    job = replace(job, spare_interpreter=environment.interpreter)
    with open_history(environment) as history:
        messages.tell_recovery(dialog, history)
        return _Setup(path, cells, job, dialog, history).run()


class _Setup:
    """One run of `setup`. `history` is None if there is no environment yet."""

    def __init__(self, path: Path, cells: list[Cell], job: Job, dialog: Dialog, history: History | None) -> None:
        self._path = path.absolute()
        self._cells = cells
        self._job = job
        self._dialog = dialog
        self._history = history
        self._uses = job.settings.uses
        self._target = cells[0].gfx
        self._has_agreed = False
        self._cautions_given: set[str] = set()

    def run(self) -> int:
        before = self._check_what_is_there()
        if self._history and before and serves(before, self._uses):
            self._keep_what_is_there(self._history, before)
            return 0
        self._warn_of_host()
        results = trials.try_sets(self._cells, self._job, self._dialog, self._announce)
        winner = next((result for result in results.cells if serves(result, self._uses)), None)
        if winner is None:
            return self._explain_failure(results)
        self._install(winner, before)
        return 0

    def _check_what_is_there(self) -> CellResult | None:
        if self._history is None:
            return None
        environment = read_environment(self._history.environment.interpreter)
        version = environment.packages().get("torch")
        if version is None:
            return None
        self._dialog.say(f"Checking torch {version} in {short_path(self._history.top)} on {self._target}:")
        result = trials.check_environment(environment, self._target, self._job, storage.BEFORE)
        self._dialog.say(wording.describe_outcome(result, self._uses), indent=2)
        return result

    def _keep_what_is_there(self, history: History, result: CellResult) -> None:
        """Leave a working torch alone. If only our hiding of another GPU made it work, keep that as a setting."""
        dialog = self._dialog
        environment = history.environment
        at_start = {**os.environ, **settings_in_effect(environment, os.environ)}
        needs_gpu_choice = any(at_start.get(name) != value for name, value in result.gpu_choice.items())
        if needs_gpu_choice:
            dialog.say(f"Its programs would get another GPU as device 0. A setting can give them the {self._target}.")
            dialog.confirm()
            settings = read_settings(environment) | result.gpu_choice
            with with_settings(history, settings):
                start = start_plainly(environment, result)
                require_import(start)
                _require_tested_gpu(start)
            messages.tell_settings(dialog, history, settings)
            messages.tell_way_back(dialog, history)
        dialog.say(f"{short_path(history.top)} already works. Nothing was downloaded.")
        dialog.say(wording.describe_uses(result, self._uses))

    def _warn_of_host(self) -> None:
        """Tell of the host's known faults, and stop at one that no wheel set can get past."""
        if not is_amd(self._target):
            return
        findings = describe_host(self._job.cache).findings
        for finding in findings:
            if finding.kind != "igpu-selected":  # The settings will see to that one.
                self._dialog.say(f"{finding.severity.capitalize()}: {finding.message} {finding.fix}")
        if any(finding.severity == "error" for finding in findings):
            raise NoVerdict("this host cannot run any wheel set until that is fixed. Nothing was changed.")

    def _announce(self, locked: CellResult, later_sets: int) -> None:
        """Say what is tried next and what it costs. Before the first download, ask."""
        assert locked.lock
        download = messages.describe_download(locked.lock.files)
        self._dialog.say(f"Trying torch {locked.packages['torch']} on {self._target} ({download}).")
        if self._has_agreed:
            return
        if later_sets:
            self._dialog.say(f"If it fails, up to {later_sets} more will be tried, each a download of its own.")
        if self._history:
            plan = plan_switch(locked, self._history, self._job.matrix.catalog)
            self._caution(cautions.package_cautions(plan, self._history.environment))
        self._dialog.confirm()
        self._has_agreed = True

    def _caution(self, texts: list[str]) -> None:
        messages.warn(self._dialog, [text for text in texts if text not in self._cautions_given])
        self._cautions_given.update(texts)

    def _explain_failure(self, results: Results) -> int:
        dialog = self._dialog
        closest = wording.closest(results.cells, self._uses)
        state = "is unchanged" if self._history else "was not made"
        outcome = "works" if any(map(ran, results.cells)) else "could be tested"
        dialog.say(f"No wheel set {outcome}, so {short_path(self._path)} {state}.")
        dialog.say(f"Closest: {closest.id}")
        wording.tell_why(dialog, closest, self._uses)
        served = standing(closest).served()
        if served:
            dialog.say(f"It does work for {', '.join(served)}. To install it for those, add --for {','.join(served)}.")
        dialog.say(f"Details: {short_path(self._job.out / 'index.html')}")
        return exit_code(best_per_gpu(results, self._uses)) or 3

    def _install(self, winner: CellResult, before: CellResult | None) -> None:
        """Install the set with its pins and settings, and keep it only if the environment itself then serves."""
        dialog = self._dialog
        job = self._job
        settings, setting_cautions = file_settings(settings_to_hand_over(winner))
        dialog.say(f"Installing it in {short_path(self._path)}, and checking it there:")
        with contextlib.ExitStack() as stack:
            stack.enter_context(in_use(job.cache))
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=job.cache, ignore_cleanup_errors=True))
            clients = Clients(job.matrix.catalog, job.cache, Path(scratch))
            history = self._history
            if history is None:
                environment = stack.enter_context(new_venv(self._path, winner.python, clients.uv, dialog))
                history = stack.enter_context(open_history(environment))
            plan = plan_switch(winner, history, job.matrix.catalog)
            self._caution([*setting_cautions, *cautions.package_cautions(plan, history.environment)])
            with switched(history, plan, settings, clients, dialog.progress) as start:
                _require_tested_gpu(start)
                after = self._verify(history)
        self._tell_success(history, start, settings, before, after)

    def _verify(self, history: History) -> CellResult:
        environment = read_environment(history.environment.interpreter)
        result = trials.check_environment(environment, self._target, self._job, storage.AFTER)
        if serves(result, self._uses):
            self._dialog.say(wording.describe_outcome(result, self._uses), indent=2)
            return result
        wording.tell_why(self._dialog, result, self._uses)
        error = BadWheels if result.status == "failed" else NoVerdict
        details = short_path(self._job.out / storage.AFTER / "index.html")
        raise error(f"the set works in a fresh venv, but not in this one. {AS_IT_WAS} Details: {details}")

    def _tell_success(
        self,
        history: History,
        start: PlainStart,
        settings: Mapping[str, str],
        before: CellResult | None,
        after: CellResult,
    ) -> None:
        dialog = self._dialog
        dialog.say(f"Ready: {short_path(history.top)} has {messages.describe_start(start)}.")
        dialog.say(wording.describe_uses(after, self._uses))
        dialog.say(wording.compare_speed(before, after))
        messages.warn(dialog, [*start.setting_problems, cautions.uv_variable_caution(history.environment)])
        messages.tell_settings(dialog, history, settings)
        messages.tell_pins(dialog, history)
        messages.tell_shell_commands(dialog, settings)
        if self._history:
            messages.tell_way_back(dialog, history)


def _require_tested_gpu(start: PlainStart) -> None:
    if start.device_problem:
        raise NoVerdict(f"{start.device_problem} {AS_IT_WAS}")
