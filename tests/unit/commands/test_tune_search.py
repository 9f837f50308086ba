"""The decisions of `tune`, on a made-up workload whose behaviour under each setting is known."""

import math
import random

import pytest

from rocm_matrix.cell.program_checks import Coverage, ProgramExit, collect, program_check
from rocm_matrix.commands.tune import candidates
from rocm_matrix.commands.tune.judge import Measurement, SettingsChange
from rocm_matrix.commands.tune.search import TuningSearch
from rocm_matrix.commands.tune.workload import measurement_of_program
from rocm_matrix.probe.comparison.ledger import Entry
from rocm_matrix.probe.shadow.coverage import Count
from rocm_matrix.util.errors import UsageError
from support.results import check, rate


class MadeUp:
    """`rates` and `fails` get the names of the settings that a change sets or removes."""

    def __init__(self, rates=lambda names: {"gemm": 100}, fails=lambda names: False):
        self.rates = rates
        self.fails = fails
        self.order = []

    def verify(self, change):
        return Measurement(checks=(check("train", "failed" if self.fails(change.names) else "passed"),))

    def measure(self, change, watched):
        self.order.append(change.label)
        rates = {name: rate(median) for name, median in self.rates(change.names).items()}
        return Measurement(checks=self.verify(change).checks if watched else (), rates=rates)


def tune(workload, *names, deadline=math.inf):
    changes = [SettingsChange(settings={name: "1"}) for name in names]
    return TuningSearch(workload, workload.verify(SettingsChange()), deadline, lambda line: None).run(changes)


def doubles_with(*helpful):
    return lambda names: {"gemm": 100 * 2 ** len(names.intersection(helpful))}


def test_a_faster_setting_is_kept_after_taking_turns_with_the_baseline():
    workload = MadeUp(doubles_with("A"))
    tuned = tune(workload, "A", "B")
    assert tuned.settings == {"A": "1"}
    assert tuned.trials[0].faster == {"gemm": 100}
    assert workload.order == ["", "A=1"] * 4 + ["B=1"]


def test_a_setting_that_is_faster_and_wrong_is_refused():
    tuned = tune(MadeUp(doubles_with("A"), fails=lambda names: "A" in names), "A")
    assert tuned.settings == {}
    assert tuned.trials[0].reason.startswith("refused: train")


def test_a_setting_that_makes_a_failing_check_pass_is_kept_though_it_is_slower():
    workload = MadeUp(lambda names: {"gemm": 50 if names else 100}, fails=lambda names: "A" not in names)
    tuned = tune(workload, "B", "A")
    assert tuned.settings == {"A": "1"}
    assert tuned.trials[1].slower == {"gemm": -50}
    assert tuned.failing == ()


def test_a_failure_that_nothing_fixes_is_named():
    assert tune(MadeUp(fails=lambda names: True), "A").failing == ("train",)


def test_a_gain_that_costs_more_elsewhere_is_shown_and_not_kept():
    tuned = tune(MadeUp(lambda names: {"half": 360, "single": 8} if names else {"half": 100, "single": 100}), "A")
    assert tuned.settings == {}
    assert tuned.trials[0].faster == {"half": 260}
    assert tuned.trials[0].slower == {"single": -92}


def test_kept_settings_are_verified_together():
    assert tune(MadeUp(doubles_with("A", "B")), "A", "B").settings == {"A": "1", "B": "1"}
    wrong_together = MadeUp(doubles_with("A", "B"), fails=lambda names: len(names) == 2)
    tuned = tune(wrong_together, "A", "B")
    assert tuned.settings == {"A": "1"}
    assert [trial.kept for trial in tuned.trials] == [True, False, False]


def test_noise_of_five_percent_keeps_nothing():
    noise = random.Random(0)
    workload = MadeUp(lambda names: {f"bench{number}": noise.gauss(100, 5) for number in range(15)})
    assert tune(workload, *(f"S{number}" for number in range(200))).settings == {}


def test_what_the_budget_did_not_cover_is_said_and_not_kept():
    tuned = tune(MadeUp(doubles_with("A")), "A", deadline=0)
    assert tuned.settings == {}
    assert not tuned.trials[0].finished


def test_the_catalog_offers_only_what_applies():
    def offered(gfx, os="linux", uses=()):
        return {name for change in candidates.from_catalog(gfx, os, uses) for name in change.settings}

    assert "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL" in offered("gfx1151")
    assert "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL" not in offered("gfx942")
    assert "HSA_USE_SVM" not in offered("gfx1151", os="windows")
    assert "MIOPEN_FIND_MODE" not in offered("gfx1151", uses=["text"])
    assert "MIOPEN_FIND_MODE" not in offered("cuda")
    assert offered("cpu") == set()


def test_removing_the_choice_of_gpu_or_a_location_is_not_tried():
    in_effect = {"CUDA_LAUNCH_BLOCKING": "1", "HIP_VISIBLE_DEVICES": "1", "ROCM_PATH": "/opt/rocm"}
    assert candidates.removals(in_effect) == [SettingsChange(remove=("CUDA_LAUNCH_BLOCKING",))]


@pytest.mark.parametrize("typed", ["MIOPEN_FIND_MODE", "A B=1", "=1", "HIP_VISIBLE_DEVICES=1"])
def test_a_bad_try_is_refused(typed):
    with pytest.raises(UsageError, match="--try"):
        candidates.from_option([typed])


@pytest.mark.parametrize(
    ("calls", "uncheckable", "exit_code", "is_kept"),
    [(10, 4, 0, True), (10, 6, 0, False), (10, 10, 0, False), (10, 0, 1, False), (0, 0, 0, True)],
)
def test_a_setting_is_not_kept_on_a_verdict_that_saw_too_little(calls, uncheckable, exit_code, is_kept):
    count = Count("operator", "mm", calls, calls - uncheckable, uncheckable, calls, uncheckable)
    total = collect([Entry("compared", "mm")] * count.checked).total
    whole = program_check(ProgramExit(exit_code=exit_code), [], total, Coverage([count]), 60, "")
    workload = MadeUp(doubles_with("A"))
    workload.verify = lambda _: measurement_of_program([whole])
    assert bool(tune(workload, "A").settings) == is_kept
