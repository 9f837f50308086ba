"""Find a wheel set that does your work on this GPU, install it with its pins and settings, and verify it.

Without --for, it takes the best set that passes the basic checks, and says what is limited or broken in it.
A venv is made if PATH is new. An environment that already works keeps its torch, unless you choose another or pass
--upgrade. One for which no set works is left alone.
Calls that the set gets wrong are computed in another way, as `tune` does it.
`rocm-matrix use --undo --env PATH` takes the change back.

examples:
  rocm-matrix setup --env .venv
  rocm-matrix setup --env ComfyUI/venv --for image,video --yes
  rocm-matrix setup --env .venv --upgrade
  rocm-matrix setup --env .venv -- python main.py --steps 4
  rocm-matrix setup --env .venv --channel reference
"""

from __future__ import annotations

import argparse
import contextlib
import tempfile
from collections.abc import Mapping, Sequence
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
    tell_project_edit,
    tell_recovery,
    tell_setting_changes,
    tell_settings,
    tell_shell_commands,
    tell_way_back,
    warn,
)
from rocm_matrix.cli.parsing import Option, UserCommand
from rocm_matrix.commands.setup import goal, mend, merit, output, recheck, trials
from rocm_matrix.commands.setup.goal import Goal
from rocm_matrix.commands.setup.variables import sort_variables
from rocm_matrix.environment import uv_project
from rocm_matrix.environment.find import existing_environment, new_venv, require_changeable
from rocm_matrix.environment.handover import hand_over
from rocm_matrix.environment.hook_files import read_record
from rocm_matrix.environment.journal import Journal, open_journal
from rocm_matrix.environment.kept_copies import remember_environment
from rocm_matrix.environment.plan import package_cautions, plan_switch, uv_variable_caution
from rocm_matrix.environment.settings import settings_in_effect, unapplied_settings
from rocm_matrix.environment.startup_hook import GPU_CHOICE, SKIP, gpu_choice_in
from rocm_matrix.environment.switch import AS_IT_WAS, files_to_keep, switched, with_files
from rocm_matrix.host.facts import describe_host
from rocm_matrix.matrix.cell import Cell, is_amd
from rocm_matrix.report.wording import known_bug
from rocm_matrix.results import storage
from rocm_matrix.results.best import best_per_gpu, exit_code
from rocm_matrix.results.evidence import ran
from rocm_matrix.results.reading import recent_cells, standings_beside
from rocm_matrix.results.settings import settings_in
from rocm_matrix.results.standing import Standing, standing, with_earlier
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.run.execute import make_job
from rocm_matrix.run.selection import CellOptions
from rocm_matrix.util.errors import BadWheels, NoVerdict
from rocm_matrix.util.files import user_path
from rocm_matrix.util.interrupt import in_use
from rocm_matrix.util.text import short_path
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.installed import Environment, describe_python

PARAMETERS = (
    options.ENV.but(help="a new folder, or a venv, conda environment or embedded Python", required=True),
    options.FOR.but(help="what it must be able to do, such as image,video (default: as much as it can)", group=None),
    Option("--upgrade", "try newer sets, and switch if one is no worse for your uses", kind="switch"),
    options.YES,
    *options.CHOOSING_CELLS,
    options.SUITE,
    options.CHECKS,
    options.SKIP,
    options.TIMEOUT,
    options.OUT,
    options.CACHE,
    options.VERBOSE,
    UserCommand("a Python program of yours, which must also run correctly"),
)


def main(args: argparse.Namespace) -> int:
    path = user_path(args.env)
    dialog = Dialog(assume_yes=args.yes)
    environment = existing_environment(path)
    chosen = options.cell_options(args)
    if environment is None and not chosen.python:
        chosen = replace(chosen, python=uv_project.pinned_python(path.absolute()))
    selection = trials.select_for(chosen, environment)
    run_options = replace(options.run_options(args), data=cifar.GENERATED)
    job = replace(make_job("test-set", run_options, selection), quiet=not args.verbose, retests_without_miopen=True)
    if environment is None:
        return _Setup(path, selection.cells, job, dialog, None).run(chosen, upgrade=args.upgrade)

    require_changeable(environment)
    job = replace(job, spare_interpreter=environment.interpreter)
    with open_journal(environment) as journal:
        tell_recovery(dialog, journal)
        return _Setup(path, selection.cells, job, dialog, journal).run(chosen, upgrade=args.upgrade)


class _Setup:
    """One run of `setup`. `journal` is None if there is no environment yet."""

    def __init__(self, path: Path, cells: list[Cell], job: Job, dialog: Dialog, journal: Journal | None) -> None:
        self._path = path.absolute()
        self._recent = recent_cells(job.cache)
        #: A failure in this host's earlier runs counts against a set, as it does for `best`.
        self._standings = standings_beside(self._recent)
        self._target, *self._other_targets = job.named
        self._cells = [cell for cell in cells if cell.gfx == self._target]
        command = job.command
        job = replace(job, command=())
        self._variables = sort_variables(job.variables, journal.environment if journal else None)
        self._job = self._variables.for_environment(replace(job, named=(self._target,)))
        #: This shell's variables may say where the host's own ROCm is.
        self._shell_job = job
        self._dialog = dialog
        self._mender = mend.Mender(self._job, command, dialog)
        self._journal = journal
        self._asked = job.checking
        self._has_agreed = False
        self._cautions_given: set[str] = set()
        self._shown_settings: Mapping[str, str] | None = None
        self._shown_pins: list[str] = []

    def run(self, chosen: CellOptions, *, upgrade: bool) -> int:
        if self._variables.set_aside:
            self._dialog.say(output.describe_set_aside(self._variables.set_aside))
        before = self._check_what_is_there()
        working = before if before and merit.will_do(before, self._asked) else None
        also_served = self._other_gpus_served(working) if working else []
        wanted = self._goal(working, also_served, chosen, upgrade=upgrade) if working else Goal(to_beat=before)
        if wanted is None:
            assert working
            self._keep_what_is_there(working, also_served, "already works. Nothing was downloaded")
            return 0

        self._warn_of_host()
        job = self._variables.for_fresh_venv(self._job)
        cells = trials.in_order(self._cells, self._shell_job, [] if upgrade else self._recent)
        pinned = read_record(self._journal.environment).pins.get("torch") if self._journal else None
        earlier = None
        if not upgrade:
            earlier = goal.served_before(cells, job, self._recent, pinned, among_these=goal.names_sets(chosen))
        search = trials.Search(job, self._recent, self._variables.optional, self._dialog, self._announce)
        results = search.try_sets(cells, wanted, earlier, self._other_targets)
        best = search.best
        if best and best is not before and len(search.on_other_gpus) >= wanted.other_gpus:
            self._install(best, search.on_other_gpus, before.result if before else None)
        elif working and best and wanted.if_chosen:
            self._keep_what_is_there(working, also_served, "already works, and has the chosen torch")
        elif working and (wanted.to_beat or wanted.to_equal):
            reason = "no newer set was found that does as well" if upgrade else "no set was found to do better"
            self._keep_what_is_there(working, also_served, f"keeps its torch, since {reason}")
        elif working or not self._settles_for_workarounds(search.tested, before):
            return self._explain_failure(results)
        return 0

    def _settles_for_workarounds(self, tested: Sequence[Standing], before: Standing | None) -> bool:
        """No set will do as it is. Tell whether the likeliest does with workarounds; if so, it has been installed."""
        hopeful = mend.most_hopeful(tested, self._asked)
        try:
            if hopeful and hopeful is before:
                assert self._journal
                if not self._mender.has_work(self._journal.environment, hopeful):
                    return False
                self._keep_what_is_there(hopeful, [], "keeps its torch, which works with these workarounds")
            elif hopeful:
                self._install(hopeful, [], before.result if before else None)
        except mend.Unmended as unmended:
            self._dialog.say(str(unmended), indent=2)
            return False
        return hopeful is not None

    def _goal(
        self, present: Standing, also_served: Sequence[str], chosen: CellOptions, *, upgrade: bool
    ) -> Goal | None:
        """Say what to look for although the present torch will do. None if there is no need to look."""
        is_named = goal.names_sets(chosen)
        if upgrade:
            return Goal(
                to_equal=present, newer_than=present.result, takes_nightlies=is_named, other_gpus=len(also_served)
            )
        is_as_chosen = not is_named or goal.is_known_to_be_chosen(present.result, chosen, self._cells, self._recent)
        if self._project_would_replace(present):
            return Goal(to_equal=present if is_as_chosen else None)
        if not is_as_chosen:
            return Goal(if_chosen=present)
        if len(also_served) < len(self._other_targets):
            return Goal(to_equal=present, other_gpus=len(also_served) + 1)
        return Goal(to_beat=present) if merit.shortcomings(present, self._asked) else None

    def _project_would_replace(self, present: Standing) -> bool:
        return self._journal is not None and uv_project.would_replace(
            self._journal.top, present.result.packages["torch"]
        )

    def _check_what_is_there(self) -> Standing | None:
        if self._journal is None:
            return None
        environment = describe_python(self._journal.environment.interpreter)
        version = environment.packages().get("torch")
        if version is None:
            return None
        self._dialog.say(f"Checking torch {version} in {short_path(self._journal.top)} on {self._target}:")
        found = [self._check_before(environment, self._job, {})]
        optional = self._variables.optional
        if unapplied_settings(environment):  # The hook is missing, and is about to be written again.
            optional = optional | self._variables.users
        needed = trials.needed_by_environment(environment, found[0].result, optional, self._job)
        if needed:
            self._dialog.say(output.describe_needed(needed))
            found.append(self._check_before(environment, self._job, needed))
        if merit.is_better_without_miopen(found[-1], self._asked):
            self._dialog.say(output.describe_retest(found[-1]))
            found.append(self._check_before(environment, trials.without_miopen(self._job), needed))
        return merit.best_of(found, self._asked) or found[0]

    def _check_before(self, environment: Environment, job: Job, needed: Mapping[str, str]) -> Standing:
        found = self._standings.of(trials.check_environment(environment, self._target, job, storage.BEFORE, needed))
        self._dialog.say(output.describe_outcome(found, self._asked), indent=2)
        return found

    def _other_gpus_served(self, present: Standing) -> list[str]:
        """Check the present torch on the host's other discrete GPUs, and name the targets on which it will do."""
        assert self._journal
        environment = describe_python(self._journal.environment.interpreter)
        job = trials.without_miopen(self._job) if output.has_miopen_off(present.result) else self._job
        if not gpu_choice_in(job.variables):  # The stored choice may hide them.
            job = replace(job, variables=job.variables | {SKIP: ",".join(GPU_CHOICE)})
        needed = {
            name: self._variables.optional[name]
            for name in present.result.named_settings
            if name in self._variables.optional
        }
        served = []
        for target in self._other_targets:
            self._dialog.say(f"Checking it on {target}:")
            found = standing(trials.check_environment(environment, target, job, f"{storage.BEFORE}/{target}", needed))
            self._dialog.say(output.describe_outcome(found, self._asked), indent=2)
            if merit.will_do(found, self._asked):
                served.append(target)
        return served

    def _keep_what_is_there(self, found: Standing, other_targets: Sequence[str], verdict: str) -> None:
        """Leave a working torch in place, pin it, and store the settings that it passed with."""
        dialog = self._dialog
        journal = self._journal
        assert journal
        environment = journal.environment
        targets = [self._target, *other_targets]
        # It was checked with the settings that it came with, so those stay.
        written = {name: value for name, value in read_record(environment).settings.items() if name not in GPU_CHOICE}
        result = replace(found.result, named_settings=(*found.result.named_settings, *written))
        _, needed, cautions = hand_over(result, other_targets, self._variables.users)
        needed = written | needed
        self._caution(cautions)
        if self._project_would_replace(found):
            self._caution(["this project's lock has another torch, which `uv run` will put in its place."])
        may_change = files_to_keep(environment, targets, needed) or self._mender.has_work(environment, found)
        if may_change and self._agrees_to_pin(journal, needed, found):
            with with_files(journal, "its pins and settings", files_to_keep(environment, targets, needed)) as change:
                _require_tested_gpu(start_plainly(environment, found.result))
                found = self._mender.mend(environment, change, found)
            tell_settings(dialog, journal, needed)
            tell_pins(dialog, journal)
            tell_way_back(dialog, journal)
        dialog.say(f"{short_path(journal.top)} {verdict}.")
        output.tell_fitness(dialog, found, self._asked)

    def _agrees_to_pin(self, journal: Journal, needed: Mapping[str, str], found: Standing) -> bool:
        """Ask. A no is an error only where the environment would not work as it was tested."""
        environment = journal.environment
        self._dialog.say("Its settings will be stored, and its pins, which keep a later install from replacing torch.")
        if self._mender.has_work(environment, found):
            self._dialog.say("If another way to compute a faulty call proves right, that will be installed too.")
        tell_setting_changes(self._dialog, environment, needed)
        try:
            self._dialog.confirm()
        except NoVerdict:
            if self._mender.command or not merit.will_do(found, self._asked):
                raise
            if not needed.items() <= settings_in_effect(environment, {}).items() or unapplied_settings(environment):
                raise
            self._dialog.say("Nothing was changed. To pin it, answer yes or pass --yes.")
            return False
        return True

    def _warn_of_host(self) -> None:
        """Tell of the host's known faults, and stop at one that no wheel set can get past."""
        if not is_amd(self._target):
            return
        findings = [
            *describe_host(self._job.cache, self._shell_job.variables).findings,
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
        expected = replace(
            locked, settings=settings_in(self._job.variables), gpu_choice=gpu_choice_in(self._job.variables)
        )
        self._tell_edits(expected, hand_over(expected, self._other_targets, self._variables.users).stored)
        self._dialog.confirm()
        self._has_agreed = True

    def _tell_edits(self, result: CellResult, settings: Mapping[str, str]) -> None:
        """Show what a set would change in the settings and in the project, unless the user has seen just that."""
        assert result.lock
        if settings != self._shown_settings:
            tell_setting_changes(self._dialog, self._journal.environment if self._journal else None, settings)
        if result.lock.pins != self._shown_pins:
            tell_project_edit(
                self._dialog, self._journal.top if self._journal else self._path, result.lock, result.python
            )
        self._shown_settings, self._shown_pins = settings, result.lock.pins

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

    def _install(self, tested: Standing, on_other_gpus: Sequence[Standing], before: CellResult | None) -> None:
        """Install the set with its pins and settings, and keep it only if the environment itself then serves."""
        dialog = self._dialog
        job = self._job
        winner = tested.result
        for other in on_other_gpus:
            assert winner.lock
            assert other.result.lock
            winner = replace(winner, lock=winner.lock.joined_with(other.result.lock))
        other_targets = tuple(other.result.gfx for other in on_other_gpus)
        _, settings, setting_cautions = hand_over(winner, other_targets, self._variables.users)
        self._tell_edits(winner, settings)
        dialog.say(f"Installing it in {short_path(self._path)}, and checking it there:")
        with contextlib.ExitStack() as stack:
            stack.enter_context(in_use(job.cache))
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=job.cache, ignore_cleanup_errors=True))
            clients = Clients(job.matrix.catalog, job.cache, Path(scratch))
            journal = self._journal
            if journal is None:
                environment = stack.enter_context(new_venv(self._path, winner.python, clients.uv, dialog.say))
                journal = stack.enter_context(open_journal(environment))
            remember_environment(job.cache, journal.top)
            plan = replace(plan_switch(winner, journal, job.matrix.catalog), other_targets=other_targets)
            self._caution([*setting_cautions, *package_cautions(plan, journal.environment)])
            with switched(journal, plan, settings, clients, dialog.progress) as change:
                start = start_plainly(journal.environment, winner)
                _require_tested_gpu(start)
                tested = self._mender.mend(journal.environment, change, tested)
                after = self._verify(journal, tested, before, start, storage.AFTER)
                on_others = [
                    self._verify(journal, other, None, start, f"{storage.AFTER}/{other.result.gfx}")
                    for other in on_other_gpus
                ]
        self._tell_success(journal, start, settings, before, after)
        for other in on_others:
            dialog.say(f"It also serves this host's {other.result.gfx}:")
            output.tell_fitness(dialog, other, self._asked)

    def _verify(
        self, journal: Journal, tested: Standing, before: CellResult | None, start: PlainStart, folder: str
    ) -> Standing:
        """Check the environment, and return what is known of it. The suite runs again only if it differs."""
        environment = describe_python(journal.environment.interpreter)
        job = replace(self._job, retests_without_miopen=False)
        is_as_tested = not start.setting_problems and recheck.holds_tested_files(environment, tested.result, job)
        if is_as_tested:
            names = recheck.short_list(environment, tested.result, before, job)
            with_addons = not self._asked.checks
            job = replace(job, checking=replace(self._asked, checks=names, uses=()), with_addons=with_addons)
        found = standing(trials.check_environment(environment, tested.result.gfx, job, folder))
        if merit.will_do(found, job.checking):
            outcome = output.describe_outcome(found, job.checking)
            self._dialog.say(f"it holds the tested files; {outcome}" if is_as_tested else outcome, indent=2)
            return tested if is_as_tested else found
        output.tell_why(self._dialog, found, job.checking)
        error = BadWheels if found.result.status == "failed" else NoVerdict
        details = short_path(self._job.out / folder / "index.html")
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
