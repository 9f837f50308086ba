"""Asking before a set is downloaded, and installing and verifying the one that was chosen."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.plain_start import PlainStart, start_plainly
from rocm_matrix.cli.dialog import (
    describe_download,
    describe_start,
    tell_pins,
    tell_project_edit,
    tell_setting_changes,
    tell_settings,
    tell_shell_commands,
    tell_way_back,
    warn,
)
from rocm_matrix.commands.setup import merit, output, recheck, trials
from rocm_matrix.commands.setup.state import Setup, require_tested_gpu
from rocm_matrix.environment.find import new_venv
from rocm_matrix.environment.handover import hand_over
from rocm_matrix.environment.journal import Journal, open_journal
from rocm_matrix.environment.kept_copies import remember_environment
from rocm_matrix.environment.plan import package_cautions, plan_switch, uv_variable_caution
from rocm_matrix.environment.startup_hook import gpu_choice_in
from rocm_matrix.environment.switch import AS_IT_WAS, switched
from rocm_matrix.report.wording import known_bug
from rocm_matrix.results import storage
from rocm_matrix.results.settings import settings_in
from rocm_matrix.results.standing import Standing, standing
from rocm_matrix.results.types import CellResult
from rocm_matrix.util.errors import BadWheels, NoVerdict
from rocm_matrix.util.interrupt import in_use
from rocm_matrix.util.text import short_path
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.installed import describe_python


class Installer:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._has_agreed = False
        self._shown_settings: Mapping[str, str] | None = None
        self._shown_pins: list[str] = []

    def announce(self, locked: CellResult, later_sets: int) -> None:
        """Say what is tried next and what it costs. Before the first download, ask."""
        setup = self._setup
        assert locked.lock
        download = describe_download(locked.lock.files)
        setup.dialog.say(f"Trying torch {locked.packages['torch']} on {setup.target} ({download}).")
        for bug in merit.bugs_in_the_way(locked, setup.asked):
            setup.dialog.say(f"Reported of this build: {known_bug(bug.link)}", indent=2)
        if self._has_agreed:
            return
        if later_sets:
            setup.dialog.say(f"If it fails, up to {later_sets} more will be tried, each a download of its own.")
        if setup.journal:
            plan = plan_switch(locked, setup.journal, setup.job.matrix.catalog)
            setup.caution(package_cautions(plan, setup.journal.environment))
        expected = replace(
            locked, settings=settings_in(setup.job.variables), gpu_choice=gpu_choice_in(setup.job.variables)
        )
        self._tell_edits(expected, hand_over(expected, setup.other_targets, setup.variables.users).stored)
        setup.dialog.confirm()
        self._has_agreed = True

    def _tell_edits(self, result: CellResult, settings: Mapping[str, str]) -> None:
        """Show what a set would change in the settings and in the project, unless the user has seen just that."""
        setup = self._setup
        assert result.lock
        if settings != self._shown_settings:
            tell_setting_changes(setup.dialog, setup.journal.environment if setup.journal else None, settings)
        if result.lock.pins != self._shown_pins:
            tell_project_edit(
                setup.dialog, setup.journal.top if setup.journal else setup.path, result.lock, result.python
            )
        self._shown_settings, self._shown_pins = settings, result.lock.pins

    def install(
        self,
        tested: Standing,
        on_other_gpus: Sequence[Standing],
        before: CellResult | None,
        must_cure: Sequence[str] = (),
    ) -> None:
        """Install the set with its pins and settings, and keep it only if the environment itself then serves."""
        setup = self._setup
        dialog = setup.dialog
        job = setup.job
        winner = tested.result
        for other in on_other_gpus:
            assert winner.lock
            assert other.result.lock
            winner = replace(winner, lock=winner.lock.joined_with(other.result.lock))
        other_targets = tuple(other.result.gfx for other in on_other_gpus)
        _, settings, setting_cautions = hand_over(winner, other_targets, setup.variables.users)
        self._tell_edits(winner, settings)
        dialog.say(f"Installing it in {short_path(setup.path)}, and checking it there:")
        with contextlib.ExitStack() as stack:
            stack.enter_context(in_use(job.cache))
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=job.cache, ignore_cleanup_errors=True))
            clients = Clients(job.matrix.catalog, job.cache, Path(scratch))
            journal = setup.journal
            if journal is None:
                environment = stack.enter_context(new_venv(setup.path, winner.python, clients.uv, dialog.say))
                journal = stack.enter_context(open_journal(environment))
            remember_environment(job.cache, journal.top)
            plan = replace(plan_switch(winner, journal, job.matrix.catalog), other_targets=other_targets)
            setup.caution([*setting_cautions, *package_cautions(plan, journal.environment)])
            with switched(journal, plan, settings, clients, dialog.progress) as change:
                start = start_plainly(journal.environment, winner)
                require_tested_gpu(start)
                tested = setup.mender.mend(journal.environment, change, tested, must_cure)
                after = self._verify(journal, tested, before, start, storage.AFTER)
                on_others = [
                    self._verify(journal, other, None, start, f"{storage.AFTER}/{other.result.gfx}")
                    for other in on_other_gpus
                ]
        self._tell_success(journal, start, settings, before, after)
        for other in on_others:
            dialog.say(f"It also serves this host's {other.result.gfx}:")
            output.tell_fitness(dialog, other, setup.asked)

    def _verify(
        self, journal: Journal, tested: Standing, before: CellResult | None, start: PlainStart, folder: str
    ) -> Standing:
        """Check the environment, and return what is known of it. The suite runs again only if it differs."""
        setup = self._setup
        environment = describe_python(journal.environment.interpreter)
        job = replace(setup.job, retests_without_miopen=False)
        is_as_tested = not start.setting_problems and recheck.holds_tested_files(environment, tested.result, job)
        if is_as_tested:
            names = recheck.short_list(environment, tested.result, before, job)
            with_addons = not setup.asked.checks
            job = replace(job, checking=replace(setup.asked, checks=names, uses=()), with_addons=with_addons)
        found = standing(trials.check_environment(environment, tested.result.gfx, job, folder))
        if merit.will_do(found, job.checking):
            outcome = output.describe_outcome(found, job.checking)
            setup.dialog.say(f"it holds the tested files; {outcome}" if is_as_tested else outcome, indent=2)
            return tested if is_as_tested else found
        output.tell_why(setup.dialog, found, job.checking)
        error = BadWheels if found.result.status == "failed" else NoVerdict
        details = short_path(setup.job.out / folder / "index.html")
        raise error(f"the set works in a fresh venv, but not in this one. {AS_IT_WAS} Details: {details}")

    def _tell_success(
        self,
        journal: Journal,
        start: PlainStart,
        settings: Mapping[str, str],
        before: CellResult | None,
        after: Standing,
    ) -> None:
        setup = self._setup
        dialog = setup.dialog
        dialog.say(f"Ready: {short_path(journal.top)} has {describe_start(start)}.")
        output.tell_fitness(dialog, after, setup.asked)
        dialog.say(output.compare_speed(before, after.result))
        warn(dialog, [*start.setting_problems, uv_variable_caution(journal.environment)])
        tell_settings(dialog, journal, settings)
        tell_pins(dialog, journal)
        tell_shell_commands(dialog, settings)
        if setup.journal:
            tell_way_back(dialog, journal)
