"""Checking the torch that an environment has, and keeping it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.plain_start import start_plainly
from rocm_matrix.cli.dialog import tell_pins, tell_setting_changes, tell_settings, tell_way_back
from rocm_matrix.commands.setup import merit, output, trials
from rocm_matrix.commands.setup.state import Setup, require_tested_gpu
from rocm_matrix.environment.handover import hand_over
from rocm_matrix.environment.hook_files import read_record
from rocm_matrix.environment.journal import Journal
from rocm_matrix.environment.settings import settings_in_effect, unapplied_settings
from rocm_matrix.environment.startup_hook import GPU_CHOICE, SKIP, gpu_choice_in
from rocm_matrix.environment.switch import files_to_keep, with_files
from rocm_matrix.results import storage
from rocm_matrix.results.standing import Standing, standing
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.text import short_path
from rocm_matrix.wheels.installed import Environment, describe_python

MENDED = "keeps its torch, which works with these workarounds"


class PresentTorch:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def check(self) -> list[Standing]:
        """Check it as it is and, where that may help, with some variables or with MIOpen off."""
        setup = self._setup
        if setup.journal is None:
            return []
        environment = describe_python(setup.journal.environment.interpreter)
        version = environment.packages().get("torch")
        if version is None:
            return []
        setup.dialog.say(f"Checking torch {version} in {short_path(setup.journal.top)} on {setup.target}:")
        found = [self._check_with(environment, setup.job, {})]
        optional = setup.variables.optional
        if unapplied_settings(environment):  # The hook is missing, and is about to be written again.
            optional = optional | setup.variables.users
        needed = trials.needed_by_environment(environment, found[0].result, optional, setup.job)
        if needed:
            setup.dialog.say(output.describe_needed(needed))
            found.append(self._check_with(environment, setup.job, needed))
        if merit.is_better_without_miopen(found[-1], setup.asked):
            setup.dialog.say(output.describe_retest(found[-1]))
            found.append(self._check_with(environment, trials.without_miopen(setup.job), needed))
        return found

    def _check_with(self, environment: Environment, job: Job, needed: Mapping[str, str]) -> Standing:
        setup = self._setup
        found = setup.standings.of(trials.check_environment(environment, setup.target, job, storage.BEFORE, needed))
        setup.dialog.say(output.describe_outcome(found, setup.asked), indent=2)
        return found

    def other_gpus_served(self, present: Standing) -> list[str]:
        """Check the present torch on the host's other discrete GPUs, and name the targets on which it will do."""
        setup = self._setup
        assert setup.journal
        environment = describe_python(setup.journal.environment.interpreter)
        job = trials.without_miopen(setup.job) if output.has_miopen_off(present.result) else setup.job
        if not gpu_choice_in(job.variables):  # The stored choice may hide them.
            job = replace(job, variables=job.variables | {SKIP: ",".join(GPU_CHOICE)})
        needed = {
            name: setup.variables.optional[name]
            for name in present.result.named_settings
            if name in setup.variables.optional
        }
        served = []
        for target in setup.other_targets:
            setup.dialog.say(f"Checking it on {target}:")
            found = standing(trials.check_environment(environment, target, job, f"{storage.BEFORE}/{target}", needed))
            setup.dialog.say(output.describe_outcome(found, setup.asked), indent=2)
            if merit.will_do(found, setup.asked):
                served.append(target)
        return served

    def keep(self, found: Standing, other_targets: Sequence[str], verdict: str, must_cure: Sequence[str] = ()) -> None:
        """Leave a working torch in place, pin it, and store the settings that it passed with."""
        setup = self._setup
        dialog = setup.dialog
        journal = setup.journal
        assert journal
        environment = journal.environment
        targets = [setup.target, *other_targets]
        # It was checked with the settings that it came with, so those stay.
        written = {name: value for name, value in read_record(environment).settings.items() if name not in GPU_CHOICE}
        result = replace(found.result, named_settings=(*found.result.named_settings, *written))
        _, needed, cautions = hand_over(result, other_targets, setup.variables.users)
        needed = written | needed
        setup.caution(cautions)
        if setup.project_would_replace(found):
            setup.caution(["this project's lock has another torch, which `uv run` will put in its place."])
        may_mend = setup.mender.has_work(environment, found) or bool(must_cure)
        had = found.result.workarounds
        if (may_mend or files_to_keep(environment, targets, needed)) and self._agrees_to_pin(journal, needed, found):
            changed = "its pins, settings and workarounds" if may_mend else "its pins and settings"
            with with_files(journal, changed, files_to_keep(environment, targets, needed)) as change:
                require_tested_gpu(start_plainly(environment, found.result))
                found = setup.mender.mend(environment, change, found, must_cure)
            tell_settings(dialog, journal, needed)
            tell_pins(dialog, journal)
            tell_way_back(dialog, journal)
        dialog.say(f"{short_path(journal.top)} {verdict if found.result.workarounds == had else MENDED}.")
        output.tell_fitness(dialog, found, setup.asked)

    def _agrees_to_pin(self, journal: Journal, needed: Mapping[str, str], found: Standing) -> bool:
        """Ask. A no is an error only where the environment would not work as it was tested."""
        setup = self._setup
        environment = journal.environment
        setup.dialog.say("Its settings will be stored, and its pins, which keep a later install from replacing torch.")
        if setup.mender.has_work(environment, found):
            setup.dialog.say("If another way to compute a faulty call proves right, that will be installed too.")
        tell_setting_changes(setup.dialog, environment, needed)
        try:
            setup.dialog.confirm()
        except NoVerdict:
            if setup.mender.command or not merit.will_do(found, setup.asked):
                raise
            if not needed.items() <= settings_in_effect(environment, {}).items() or unapplied_settings(environment):
                raise
            setup.dialog.say("Nothing was changed. To pin it, answer yes or pass --yes.")
            return False
        return True
