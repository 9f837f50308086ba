"""Work that never ran must not count as passed: in the gate, a comparison, the night's news or a bisection."""

import datetime
from pathlib import Path

import pytest

from rocm_matrix.cell.project.outcomes import without_tests
from rocm_matrix.commands.bisect.judges import ByChecks
from rocm_matrix.commands.compare import compare
from rocm_matrix.commands.qualify import make_gate
from rocm_matrix.report.night import description
from rocm_matrix.results.history import NightHistory
from rocm_matrix.results.news import news_of
from rocm_matrix.results.types import Device, GpuCount, ProjectVersion
from rocm_matrix.results.upgrade import upgrade_cell
from rocm_matrix.run.selection import CellOptions
from support.results import bench, cell, check, qualify, results, save

NOW = datetime.datetime(2026, 1, 10, tzinfo=datetime.timezone.utc)
GRID = '[matrix]\nrocm = "7.2"\nchannel = "stable"\ngfx = "gfx1151"\nos = "linux"\n'
ONE_GPU = GpuCount(on_host=1, expected=1, seen=1)
TWO_GPUS = GpuCount(on_host=2, expected=2, seen=2)
PYTEST = check("project[pytest]")
LACKED_GPUS = check("project[torchrun]", "skipped", skip_reason="missing-hardware")
BOTH_COMMANDS = ProjectVersion(commands=(("pytest",), ("torchrun",)), gpus=(1, 2))
TORCHRUN = '[project]\ncommands = [{ run = ["torchrun"], gpus = 2 }]\n'
BOTH_IN_FILE = '[project]\ncommands = [["pytest"], { run = ["torchrun"], gpus = 2 }]\n'
SOME_TESTS = (PYTEST, check("project[pytest:a]"))
SKIPPED_TESTS = (check("project[pytest]", "warning"), check("project[pytest:a]", "skipped"))
NO_TESTS = (without_tests(PYTEST),)


def signed(matrix, *cells, narrowed_by="", **options):
    if matrix:
        Path("gate.toml").write_text(matrix, encoding="utf-8")
    gate = make_gate(CellOptions(matrix="gate.toml" if matrix else None, **options), narrowed_by)
    return qualify(results(*cells), gate, NOW)


def said(signoff, effect="blocks"):
    return " | ".join(remark.text for remark in signoff.remarks if remark.effect == effect)


def with_checks(*checks, **fields):
    return cell(checks=(check("numpy"), check("train"), *checks), **fields)


@pytest.mark.parametrize("matrix", [None, GRID + BOTH_IN_FILE, GRID + TORCHRUN])
def test_a_command_that_lacked_its_gpus_blocks(matrix):
    result = with_checks(PYTEST, LACKED_GPUS, project=BOTH_COMMANDS, gpu_count=ONE_GPU)
    assert "`torchrun` never ran, as it needs 2 GPUs" in said(signed(matrix, result))


def test_another_host_can_supply_the_gpus():
    small = with_checks(PYTEST, LACKED_GPUS, project=BOTH_COMMANDS, gpu_count=ONE_GPU)
    large = with_checks(PYTEST, check("project[torchrun]"), project=BOTH_COMMANDS, gpu_count=TWO_GPUS, host="beta")
    assert said(signed(GRID + BOTH_IN_FILE, small, large)) == ""


def test_the_cpu_cell_need_not_run_a_command_for_several_gpus():
    device = Device(gfx="cpu", name="CPU")
    result = with_checks(PYTEST, LACKED_GPUS, project=BOTH_COMMANDS, gfx="cpu", device=device)
    assert "never ran" not in said(signed(BOTH_IN_FILE, result))


def test_a_command_that_asks_for_more_gpus_since_the_run_blocks():
    project = ProjectVersion(commands=(("torchrun",),), gpus=(1,))
    result = with_checks(check("project[torchrun]"), project=project, gpu_count=TWO_GPUS)
    assert "never ran with gpus = 2" in said(signed(GRID + TORCHRUN, result))


def test_a_requirement_that_was_added_to_a_file_without_a_project_blocks():
    matrix = GRID + '[project]\nrequirements = ["vllm"]\n'
    assert "vllm was never installed" in said(signed(matrix, with_checks()))
    assert signed(matrix, with_checks(check("project[install]", message="vllm"))).passed


def test_a_command_that_reported_no_test_blocks():
    assert "it reported no test" in said(signed(GRID, with_checks(*NO_TESTS)))


@pytest.mark.parametrize(("output", "passes"), [("1 failed", True), ("!!!! stopping after 1 failures !!!!", False)])
def test_a_waived_test_does_not_cover_those_that_pytest_left_out(output, passes):
    command = check("project[pytest]", "failed", output=output, metrics={"exit_status": 1})
    result = upgrade_cell(cell("failed", checks=(command, check("project[pytest:a]", "failed"))))
    waiver = '[[policy.waive]]\ncheck = "project[pytest:a]"\nreason = "Known."\nlink = "1"\nexpires = 2999-01-01\n'
    assert signed(GRID + waiver, result).passed == passes


def test_the_verdict_says_when_an_option_sets_aside_an_override():
    matrix = GRID + '[[override]]\ngfx = "gfx1151"\nenv = { MY_SWITCH = 1 }\n'
    signoff = signed(matrix, cell(), narrowed_by="--rocm 7.2", rocm=("7.2",))
    assert "sets aside the file's pins or variables" in signoff.summary


def test_a_result_that_is_its_own_baseline_is_pointed_out():
    result = with_checks(bench(100))
    save(Path(), result)
    assert "compared with itself" in said(signed(GRID + '[policy]\nbaseline = "results.json"\n', result), "flag")


@pytest.mark.parametrize(
    ("now", "why"),
    [
        (with_checks(*SOME_TESTS, gpu_count=GpuCount(on_host=8, expected=8, seen=5)), "only 5 of its host's 8 GPUs"),
        (with_checks(*SKIPPED_TESTS), "no test of project[pytest]"),
        (with_checks(*NO_TESTS), "no test of project[pytest]"),
        (cell(checks=(check("numpy"),)), "only 1 of the 4 checks"),
    ],
)
def test_a_pass_that_tested_far_less_is_no_verdict(now, why):
    before = results(with_checks(*SOME_TESTS))
    comparison = compare(before, results(now))
    assert comparison.exit_code == 3
    assert why in comparison.summary
    (item,) = news_of(results(now), NightHistory([before]), 10)
    assert item.kind == "no verdict"
    assert why in description(item)


@pytest.mark.parametrize("names", [(), ("numpy", "project")])
@pytest.mark.parametrize(("tests", "judgement"), [(SOME_TESTS, "good"), (SKIPPED_TESTS, "skip"), (NO_TESTS, "skip")])
def test_bisect_does_not_call_a_build_good_on_which_no_test_ran(names, tests, judgement):
    assert ByChecks(names)("2.9.1", with_checks(*tests)).judgement == judgement
