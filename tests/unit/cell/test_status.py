import pytest
from msgspec.structs import replace

from rocm_matrix.cell.status import capabilities, conclude, judge_uses, status_after_last_stage
from rocm_matrix.cell.suite import select_checks
from rocm_matrix.probe.registry import USES
from support.results import cell, check


def passes(suite="default", uses=()):
    return [check(spec.name, uses=spec.uses) for spec in select_checks(suite, (), uses=uses)]


def test_every_use_works_after_a_clean_default_suite():
    assert judge_uses(passes()) == dict.fromkeys(USES, "works")


def test_the_smoke_suite_tests_no_use():
    assert judge_uses(passes("smoke")) == dict.fromkeys(USES, "untested")


def test_a_run_for_one_use_says_nothing_of_another():
    uses = judge_uses(passes(uses=["audio"]))
    assert uses["audio"] == "works"
    assert uses["science"] == "untested"


def test_a_failed_basic_check_breaks_every_use():
    assert judge_uses([*passes(), check("planted", "failed")]) == dict.fromkeys(USES, "broken")


@pytest.mark.parametrize(
    ("planted", "expected"),
    [
        (check("planted", "failed"), "broken"),
        (check("planted", "error"), "untested"),
        (check("planted", "skipped", skip_reason="cut-off"), "untested"),
        (check("planted", "warning", warning_reason="slow"), "slow"),
        (check("planted", "warning", warning_reason="slow", settings={"A": "1"}), "works"),
        (check("project[pytest]", "failed"), "works"),
        (check("shadow[mm]", "failed"), "works"),
    ],
)
def test_a_check_of_one_use_bears_on_that_use_alone(planted, expected):
    uses = judge_uses([*passes(), replace(planted, uses=("video",))])
    assert uses["video"] == expected
    assert uses["text"] == "works"


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        (check("compile"), {"compile": "yes"}),
        (check("compile[gpu1]", "warning"), {"compile": "broken"}),
        (check("compile", "skipped", skip_reason="not-claimed"), {"compile": "no"}),
        (check("compile", "skipped", skip_reason="cut-off"), {}),
        (check("compile", "warning", warning_reason="host-fault"), {}),
    ],
)
def test_a_capability_comes_only_from_a_check_that_judged_the_build(recorded, expected):
    assert capabilities([recorded]) == expected


def test_a_failure_overrules_an_earlier_error_and_the_given_status():
    result = cell(checks=(check("a", "error"), check("b", "failed")))
    concluded = conclude(result, [], "passed", "")
    assert concluded.status == "failed"
    assert concluded.reason == "b: b went wrong"


def test_planned_checks_that_were_not_reached_are_recorded_once():
    planned = [check(name, "skipped", skip_reason="cut-off") for name in ("tag", "train")]
    concluded = conclude(cell(checks=(check("tag", "failed"),)), planned, "error", "")
    assert [each.name for each in concluded.checks] == ["tag", "train"]
    assert concluded.checks[1].skip_reason == "cut-off"


def test_a_cell_whose_device_never_answered_does_not_pass():
    status, _ = status_after_last_stage(cell(checks=(check("tag"), check("train"))))
    assert status == "error"


def test_a_cell_whose_checks_were_all_skipped_does_not_pass():
    status, _ = status_after_last_stage(cell(checks=(check("device"), check("triton", "skipped"))))
    assert status == "skipped"
