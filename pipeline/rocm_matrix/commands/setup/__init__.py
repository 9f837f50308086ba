"""Find a wheel set that does your work on this GPU, install it with its pins and settings, and verify it.

Without --for, it takes the best set that passes the basic checks, and says what is limited or broken in it.
A venv is made if PATH is new. An environment that already works is left alone, and so is one for which no set works.
`rocm-matrix use --undo --env PATH` takes the change back.

examples:
  rocm-matrix setup --env .venv
  rocm-matrix setup --env ComfyUI/venv --for image,video --yes
  rocm-matrix setup --env .venv --channel reference
"""

from __future__ import annotations

import argparse
import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell import cifar
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.plain_start import PlainStart, start_plainly
from rocm_matrix.cell.stages.host import emulator_findings
from rocm_matrix.cli import options
from rocm_matrix.cli.dialog import (
    Dialog,
    describe_download,
    describe_start,
    tell_pins,
    tell_recovery,
    tell_settings,
    tell_shell_commands,
    tell_way_back,
    warn,
)
from rocm_matrix.commands.setup import merit, output, recheck, trials
from rocm_matrix.environment.find import existing_environment, new_venv, require_changeable
from rocm_matrix.environment.handover import hand_over
from rocm_matrix.environment.journal import Journal, open_journal
from rocm_matrix.environment.plan import package_cautions, plan_switch, uv_variable_caution
from rocm_matrix.environment.settings import read_settings, settings_in_effect
from rocm_matrix.environment.startup_hook import CUDNN_SWITCH
from rocm_matrix.environment.switch import AS_IT_WAS, switched, with_settings
from rocm_matrix.host.facts import describe_host
from rocm_matrix.matrix.cell import Cell, is_amd
from rocm_matrix.report.wording import known_bug
from rocm_matrix.results import storage
from rocm_matrix.results.best import best_per_gpu, exit_code
from rocm_matrix.results.evidence import ran
from rocm_matrix.results.reading import recent_cells, standings_beside
from rocm_matrix.results.standing import Standing, standing, with_earlier
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.run.execute import make_job
from rocm_matrix.util.errors import BadWheels, NoVerdict
from rocm_matrix.util.files import user_path
from rocm_matrix.util.interrupt import in_use
from rocm_matrix.util.text import short_path
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.installed import Environment, describe_python

PARAMETERS = (
    options.ENV.but(help="a new folder, or a venv, conda environment or embedded Python", required=True),
    options.FOR.but(help="what it must be able to do, such as image,video (default: as much as it can)", group=None),
    options.YES,
    *options.CHOOSING_CELLS,
    options.SUITE,
    options.CHECKS,
    options.SKIP,
    options.TIMEOUT,
    options.OUT,
    options.CACHE,
    options.VERBOSE,
)


def main(args: argparse.Namespace) -> int:
    path = user_path(args.env)
    dialog = Dialog(assume_yes=args.yes)
    environment = existing_environment(path)
    selection = trials.select_for(options.cell_options(args), environment)
    run_options = replace(options.run_options(args), data=cifar.GENERATED)
    job = replace(make_job("test-set", run_options, selection), quiet=not args.verbose, retests_without_miopen=True)
    if environment is None:
        return _Setup(path, selection.cells, job, dialog, None).run()

    require_changeable(environment)
    job = replace(job, spare_interpreter=environment.interpreter)
    with open_journal(environment) as journal:
        tell_recovery(dialog, journal)
        return _Setup(path, selection.cells, job, dialog, journal).run()


class _Setup:
    """One run of `setup`. `journal` is None if there is no environment yet."""

    def __init__(self, path: Path, cells: list[Cell], job: Job, dialog: Dialog, journal: Journal | None) -> None:
        self._path = path.absolute()
        self._recent = recent_cells(job.cache)
        #: A failure in this host's earlier runs counts against a set, as it does for `best`.
        self._standings = standings_beside(self._recent)
        self._cells = trials.in_order(cells, job, self._recent)
        self._job = job
        self._dialog = dialog
        self._journal = journal
        self._asked = job.checking
        self._target = cells[0].gfx
        self._has_agreed = False
        self._cautions_given: set[str] = set()

    def run(self) -> int:
        before = self._check_what_is_there()
        best = before
        if before is None or not merit.will_do(before, self._asked) or merit.shortcomings(before, self._asked):
            self._warn_of_host()
            search = trials.Search(self._job, self._recent, self._dialog, self._announce)
            results = search.try_sets(self._cells, before)
            best = search.best
            if best is None:
                return self._explain_failure(results)
        assert best
        if self._journal and best is before:
            self._keep_what_is_there(self._journal, best)
        else:
            self._install(best, before.result if before else None)
        return 0

    def _check_what_is_there(self) -> Standing | None:
        if self._journal is None:
            return None
        environment = describe_python(self._journal.environment.interpreter)
        version = environment.packages().get("torch")
        if version is None:
            return None
        self._dialog.say(f"Checking torch {version} in {short_path(self._journal.top)} on {self._target}:")
        found = self._check_before(environment, self._job)
        if not merit.is_better_without_miopen(found, self._asked):
            return found
        self._dialog.say(output.describe_retest(found))
        retested = self._check_before(environment, trials.without_miopen(self._job))
        return merit.best_of([found, retested], self._asked) or found

    def _check_before(self, environment: Environment, job: Job) -> Standing:
        found = self._standings.of(trials.check_environment(environment, self._target, job, storage.BEFORE))
        self._dialog.say(output.describe_outcome(found, self._asked), indent=2)
        return found

    def _keep_what_is_there(self, journal: Journal, found: Standing) -> None:
        """Leave a working torch alone. If it needed another GPU hidden or MIOpen off, keep that as a setting."""
        dialog = self._dialog
        environment = journal.environment
        result = found.result
        at_start = self._job.variables | settings_in_effect(environment, self._job.variables)
        needed: dict[str, str] = {}
        if any(at_start.get(name) != value for name, value in result.gpu_choice.items()):
            dialog.say(f"Its programs would get another GPU as device 0. A setting can give them the {self._target}.")
            needed |= result.gpu_choice
        if output.has_miopen_off(result) and at_start.get(CUDNN_SWITCH, "").lower() not in ("false", "0"):
            dialog.say("It was tested with MIOpen off. A setting can turn that off for its programs too.")
            needed[CUDNN_SWITCH] = "False"
        if needed:
            dialog.confirm()
            settings = read_settings(environment) | needed
            with with_settings(journal, settings):
                _require_tested_gpu(start_plainly(environment, result))
            tell_settings(dialog, journal, settings)
            tell_way_back(dialog, journal)
        if merit.shortcomings(found, self._asked):
            dialog.say(f"{short_path(journal.top)} keeps its torch, since no set was found to do better.")
        else:
            dialog.say(f"{short_path(journal.top)} already works. Nothing was downloaded.")
        output.tell_fitness(dialog, found, self._asked)

    def _warn_of_host(self) -> None:
        """Tell of the host's known faults, and stop at one that no wheel set can get past."""
        if not is_amd(self._target):
            return
        findings = [
            *describe_host(self._job.cache, self._job.variables).findings,
            *emulator_findings(self._job.variables),
        ]
        for finding in findings:
            if finding.kind != "igpu-selected":  # The settings will see to that one.
                self._dialog.say(f"{finding.severity.capitalize()}: {finding.message} {finding.fix}")
        if any(finding.severity == "error" for finding in findings):
            raise NoVerdict("this host cannot run any wheel set until that is fixed. Nothing was changed.")

    def _announce(self, locked: CellResult, later_sets: int) -> None:
        """Say what is tried next and what it costs. Before the first download, ask."""
        assert locked.lock
        download = describe_download(locked.lock.files)
        self._dialog.say(f"Trying torch {locked.packages['torch']} on {self._target} ({download}).")
        for bug in merit.bugs_in_the_way(locked, self._asked):
            self._dialog.say(f"Reported of this build: {known_bug(bug.link)}", indent=2)
        if self._has_agreed:
            return
        if later_sets:
            self._dialog.say(f"If it fails, up to {later_sets} more will be tried, each a download of its own.")
        if self._journal:
            plan = plan_switch(locked, self._journal, self._job.matrix.catalog)
            self._caution(package_cautions(plan, self._journal.environment))
        self._dialog.confirm()
        self._has_agreed = True

    def _caution(self, texts: list[str]) -> None:
        warn(self._dialog, [text for text in texts if text not in self._cautions_given])
        self._cautions_given.update(texts)

    def _explain_failure(self, results: Results) -> int:
        dialog = self._dialog
        closest = output.closest(map(self._standings.of, results.cells), self._asked.uses)
        state = "is unchanged" if self._journal else "was not made"
        outcome = "works" if any(map(ran, results.cells)) else "could be tested"
        dialog.say(f"No wheel set {outcome}, so {short_path(self._path)} {state}.")
        dialog.say(f"Closest: {closest.result.id}")
        output.tell_why(dialog, closest, self._asked)
        output.tell_ways_on(dialog, closest, self._asked)
        dialog.say(f"Details: {short_path(self._job.out / 'index.html')}")
        return exit_code(best_per_gpu(with_earlier(results, self._recent), self._asked.uses)) or 3

    def _install(self, tested: Standing, before: CellResult | None) -> None:
        """Install the set with its pins and settings, and keep it only if the environment itself then serves."""
        dialog = self._dialog
        job = self._job
        winner = tested.result
        _, settings, setting_cautions = hand_over(winner)
        dialog.say(f"Installing it in {short_path(self._path)}, and checking it there:")
        with contextlib.ExitStack() as stack:
            stack.enter_context(in_use(job.cache))
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=job.cache, ignore_cleanup_errors=True))
            clients = Clients(job.matrix.catalog, job.cache, Path(scratch))
            journal = self._journal
            if journal is None:
                environment = stack.enter_context(new_venv(self._path, winner.python, clients.uv, dialog.say))
                journal = stack.enter_context(open_journal(environment))
            plan = plan_switch(winner, journal, job.matrix.catalog)
            self._caution([*setting_cautions, *package_cautions(plan, journal.environment)])
            with switched(journal, plan, settings, clients, dialog.progress):
                start = start_plainly(journal.environment, winner)
                _require_tested_gpu(start)
                after = self._verify(journal, tested, before, start)
        self._tell_success(journal, start, settings, before, after)

    def _verify(self, journal: Journal, tested: Standing, before: CellResult | None, start: PlainStart) -> Standing:
        """Check the environment, and return what is known of it. The suite runs again only if it differs."""
        environment = describe_python(journal.environment.interpreter)
        job = replace(self._job, retests_without_miopen=False)
        is_as_tested = not start.setting_problems and recheck.holds_tested_files(environment, tested.result, job)
        if is_as_tested:
            names = recheck.short_list(environment, tested.result, before, job)
            with_addons = not self._asked.checks
            job = replace(job, checking=replace(self._asked, checks=names, uses=()), with_addons=with_addons)
        found = standing(trials.check_environment(environment, self._target, job, storage.AFTER))
        if merit.will_do(found, job.checking):
            outcome = output.describe_outcome(found, job.checking)
            self._dialog.say(f"it holds the tested files; {outcome}" if is_as_tested else outcome, indent=2)
            return tested if is_as_tested else found
        output.tell_why(self._dialog, found, job.checking)
        error = BadWheels if found.result.status == "failed" else NoVerdict
        details = short_path(self._job.out / storage.AFTER / "index.html")
        raise error(f"the set works in a fresh venv, but not in this one. {AS_IT_WAS} Details: {details}")

    def _tell_success(
        self,
        journal: Journal,
        start: PlainStart,
        settings: Mapping[str, str],
        before: CellResult | None,
        after: Standing,
    ) -> None:
        dialog = self._dialog
        dialog.say(f"Ready: {short_path(journal.top)} has {describe_start(start)}.")
        output.tell_fitness(dialog, after, self._asked)
        dialog.say(output.compare_speed(before, after.result))
        warn(dialog, [*start.setting_problems, uv_variable_caution(journal.environment)])
        tell_settings(dialog, journal, settings)
        tell_pins(dialog, journal)
        tell_shell_commands(dialog, settings)
        if self._journal:
            tell_way_back(dialog, journal)


def _require_tested_gpu(start: PlainStart) -> None:
    if start.device_problem:
        raise NoVerdict(f"{start.device_problem} {AS_IT_WAS}")
