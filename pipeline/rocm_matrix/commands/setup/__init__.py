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
import functools
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from rocm_matrix.cell import cifar
from rocm_matrix.cell.stages.host import emulator_findings
from rocm_matrix.cli import options
from rocm_matrix.cli.dialog import Dialog, tell_recovery
from rocm_matrix.cli.parsing import Option, UserCommand
from rocm_matrix.commands.setup import goal, mend, merit, output, trials
from rocm_matrix.commands.setup.goal import Goal
from rocm_matrix.commands.setup.install import Installer
from rocm_matrix.commands.setup.present import MENDED, PresentTorch
from rocm_matrix.commands.setup.state import Setup
from rocm_matrix.environment import uv_project
from rocm_matrix.environment.find import existing_environment, require_changeable
from rocm_matrix.environment.hook_files import read_record
from rocm_matrix.environment.journal import open_journal
from rocm_matrix.host.facts import describe_host
from rocm_matrix.matrix.cell import Cell, is_amd
from rocm_matrix.results.best import best_per_gpu, exit_code
from rocm_matrix.results.evidence import ran
from rocm_matrix.results.standing import Standing, with_earlier
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.run.execute import make_job
from rocm_matrix.run.selection import CellOptions
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.files import user_path
from rocm_matrix.util.text import short_path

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
        return _Choice(Setup(path, job, dialog, None), selection.cells).run(chosen, upgrade=args.upgrade)

    require_changeable(environment)
    job = replace(job, spare_interpreter=environment.interpreter)
    with open_journal(environment) as journal:
        tell_recovery(dialog, journal)
        return _Choice(Setup(path, job, dialog, journal), selection.cells).run(chosen, upgrade=args.upgrade)


class _Choice:
    """Decides between the present torch and the sets that could replace it."""

    def __init__(self, setup: Setup, cells: Sequence[Cell]) -> None:
        self._setup = setup
        self._cells = [cell for cell in cells if cell.gfx == setup.target]
        self._present = PresentTorch(setup)
        self._installer = Installer(setup)

    def run(self, chosen: CellOptions, *, upgrade: bool) -> int:
        setup = self._setup
        if setup.variables.set_aside:
            setup.dialog.say(output.describe_set_aside(setup.variables.set_aside))
        checked = self._present.check()
        working = merit.best_of(checked, setup.asked)
        before = working or next(iter(checked), None)
        also_served = self._present.other_gpus_served(working) if working else []
        wanted = self._goal(working, also_served, chosen, upgrade=upgrade) if working else Goal(to_beat=before)
        if wanted is None:
            self._keep(checked, also_served, "already works. Nothing was downloaded")
            return 0

        self._warn_of_host()
        search, results = self._search(wanted, chosen, upgrade=upgrade)
        best = search.best
        if best and best is not before and len(search.on_other_gpus) >= wanted.other_gpus:
            self._install(best, search, before.result if before else None)
        elif working and best and wanted.if_chosen:
            self._keep(checked, also_served, "already works, and has the chosen torch")
        elif working and (wanted.to_beat or wanted.to_equal):
            reason = "no newer set was found that does as well" if upgrade else "no set was found to do better"
            self._keep(checked, also_served, f"keeps its torch, since {reason}")
        elif working or not self._settles_for_workarounds(search.tested, before):
            return self._explain_failure(results)
        return 0

    def _search(self, wanted: Goal, chosen: CellOptions, *, upgrade: bool) -> tuple[trials.Search, Results]:
        setup = self._setup
        job = setup.variables.for_fresh_venv(setup.job)
        cells = trials.in_order(self._cells, setup.shell_job, [] if upgrade else setup.recent)
        pinned = read_record(setup.journal.environment).pins.get("torch") if setup.journal else None
        earlier = None
        if not upgrade:
            earlier = goal.served_before(cells, job, setup.recent, pinned, among_these=goal.names_sets(chosen))
        search = trials.Search(job, setup.recent, setup.variables.optional, setup.dialog, self._installer.announce)
        return search, search.try_sets(cells, wanted, earlier, setup.other_targets)

    def _keep(self, checked: Sequence[Standing], also_served: Sequence[str], verdict: str) -> None:
        working = merit.best_of(checked, self._setup.asked)
        assert working
        keep = functools.partial(self._present.keep, other_targets=also_served, verdict=verdict)
        if also_served or not self._spares_miopen(working, checked, keep):
            keep(working)

    def _install(self, best: Standing, search: trials.Search, before: CellResult | None) -> None:
        install = functools.partial(self._installer.install, on_other_gpus=search.on_other_gpus, before=before)
        if search.on_other_gpus or not self._spares_miopen(best, search.tested, install):
            install(best)

    def _spares_miopen(self, best: Standing, tested: Sequence[Standing], settle_for: Callable[..., None]) -> bool:
        """Try workarounds in place of turning MIOpen off, which slows every convolution. They serve only one GPU."""
        with_miopen = mend.with_miopen_on(best, tested)
        if with_miopen is None:
            return False
        self._setup.dialog.say("MIOpen can stay on if workarounds cure its wrong values.")
        try:
            settle_for(with_miopen, must_cure=[each.name for each in with_miopen.checks if each.passes_without_miopen])
        except mend.Unmended as unmended:
            self._setup.dialog.say(str(unmended), indent=2)
            return False
        return True

    def _settles_for_workarounds(self, tested: Sequence[Standing], before: Standing | None) -> bool:
        """No set will do as it is. Tell whether the likeliest does with workarounds; if so, it has been installed."""
        setup = self._setup
        hopeful = mend.most_hopeful(tested, setup.asked)
        try:
            if hopeful and hopeful is before:
                assert setup.journal
                if not setup.mender.has_work(setup.journal.environment, hopeful):
                    return False
                self._present.keep(hopeful, [], MENDED)
            elif hopeful:
                self._installer.install(hopeful, [], before.result if before else None)
        except mend.Unmended as unmended:
            setup.dialog.say(str(unmended), indent=2)
            return False
        return hopeful is not None

    def _goal(
        self, present: Standing, also_served: Sequence[str], chosen: CellOptions, *, upgrade: bool
    ) -> Goal | None:
        """Say what to look for although the present torch will do. None if there is no need to look."""
        setup = self._setup
        is_named = goal.names_sets(chosen)
        if upgrade:
            return Goal(
                to_equal=present, newer_than=present.result, takes_nightlies=is_named, other_gpus=len(also_served)
            )
        is_as_chosen = not is_named or goal.is_known_to_be_chosen(present.result, chosen, self._cells, setup.recent)
        if setup.project_would_replace(present):
            return Goal(to_equal=present if is_as_chosen else None)
        if not is_as_chosen:
            return Goal(if_chosen=present)
        if len(also_served) < len(setup.other_targets):
            return Goal(to_equal=present, other_gpus=len(also_served) + 1)
        return Goal(to_beat=present) if merit.shortcomings(present, setup.asked) else None

    def _warn_of_host(self) -> None:
        """Tell of the host's known faults, and stop at one that no wheel set can get past."""
        setup = self._setup
        if not is_amd(setup.target):
            return
        findings = [
            *describe_host(setup.job.cache, setup.shell_job.variables).findings,
            *emulator_findings(setup.job.variables),
        ]
        for finding in findings:
            if finding.kind != "igpu-selected":  # The settings will see to that one.
                setup.dialog.say(f"{finding.severity.capitalize()}: {finding.message} {finding.fix}")
        if any(finding.severity == "error" for finding in findings):
            raise NoVerdict("this host cannot run any wheel set until that is fixed. Nothing was changed.")

    def _explain_failure(self, results: Results) -> int:
        setup = self._setup
        dialog = setup.dialog
        closest = output.closest(map(setup.standings.of, results.cells), setup.asked.uses)
        state = "is unchanged" if setup.journal else "was not made"
        outcome = "works" if any(map(ran, results.cells)) else "could be tested"
        dialog.say(f"No wheel set {outcome}, so {short_path(setup.path)} {state}.")
        dialog.say(f"Closest: {closest.result.id}")
        output.tell_why(dialog, closest, setup.asked)
        output.tell_ways_on(dialog, closest, setup.asked)
        dialog.say(f"Details: {short_path(setup.job.out / 'index.html')}")
        return exit_code(best_per_gpu(with_earlier(results, setup.recent), setup.asked.uses)) or 3
