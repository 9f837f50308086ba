"""The checks in a whole cell on real torch. tests/unit/probe plants a fault for each of them."""

import sys

import pytest
from lxml import etree

from rocm_matrix.cell.suite import select_checks
from support import checks, only_cell, shared, statuses
from support.real_torch import check


def test_the_reference_cell_goes_the_whole_way_on_real_torch(reference_run):
    cell = only_cell(reference_run / "reports")
    assert cell["status"] == "passed"
    assert cell["device"]["gfx"] == "cpu"
    assert set(statuses(cell).values()) == {"passed"}
    names = list(dict.fromkeys(name.partition("[")[0] for name in statuses(cell)))
    assert names == ["resolve", "install", "tag", "device", "gemm", "conv2d", "train"]
    assert checks(cell)["train"]["metrics"]["data"] == "generated"
    assert "No ROCm cell ran" in (reference_run / "reports/summary.md").read_text(encoding="utf-8")


def test_the_reference_cells_junit_file_is_valid(reference_run):
    schema = etree.XMLSchema(file=str(shared("junit-10.xsd")))
    schema.assertValid(etree.parse(reference_run / "reports/junit.xml"))


def modification_times(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def alarms(cell):
    """List the checks that neither passed nor were skipped. A host without a compiler warns about itself."""
    found = {}
    for name, made in checks(cell).items():
        if made["status"] not in ("passed", "skipped") and made["warning_reason"] != "host-fault":
            found[name] = made["message"]
    return found


@pytest.mark.slow
@pytest.mark.exhaustive
def test_sound_torch_raises_no_alarm_in_the_full_suite_and_its_environment_stays_untouched(torch_env):
    before = modification_times(torch_env.parents[1])
    cell = check(torch_env, "--suite", "full")
    assert alarms(cell) == {}
    assert set(statuses(cell)) == {"tag", "device", *(spec.name for spec in select_checks("full", ()))}
    assert set(cell["uses"].values()) == {"works"}
    assert cell["capabilities"]["flash-attention"] == "yes"
    assert cell["capabilities"]["efficient-attention"] == "no"
    assert cell["capabilities"].get("compile") == "yes" or sys.platform == "win32"
    assert modification_times(torch_env.parents[1]) == before

    for name, made in checks(cell).items():
        if "error" in made["metrics"]:
            assert made["metrics"]["error"] <= made["metrics"]["limit"], name
        if made["benchmark"]:
            rate = made["benchmark"]
            assert 0 < min(rate["samples"]) <= rate["median"] <= max(rate["samples"]), name


def test_a_wrong_value_fails_its_check_a_cliff_warns_and_the_later_checks_still_run(torch_env):
    code = """
        spoil("gemm[float16]", torch, "matmul", tile)
        spoil("cliff[new-shapes]", F, "conv1d", slow_on_new_shapes)
    """
    cell = check(torch_env, "--checks", "gemm[float16],gemm[bfloat16],cliff[new-shapes],exit", code=code, exit_code=1)
    wrong = checks(cell)["gemm[float16]"]
    assert wrong["status"] == "failed"
    assert wrong["diagnosis"]["kind"] == "wrong-result"
    assert wrong["metrics"]["error"] > wrong["metrics"]["limit"]
    slow = checks(cell)["cliff[new-shapes]"]
    assert slow["warning_reason"] == "slow"
    assert "MIOPEN_FIND_MODE" in slow["diagnosis"]["fix"]
    assert statuses(cell)["gemm[bfloat16]"] == "passed"
    assert statuses(cell)["exit"] == "passed"
    assert cell["uses"]["text"] == "broken"
    assert cell["uses"]["science"] == "untested"


def test_too_little_memory_and_a_missing_compiler_are_not_the_wheels_fault(torch_env):
    code = "spoil('gemm[float32]', torch, 'matmul', lambda _: fail(torch.OutOfMemoryError('HIP out of memory.')))"
    no_compiler = {"CXX": "no-such-compiler"}
    cell = check(torch_env, "--checks", "gemm[float32],compile", code=code, exit_code=3, env=no_compiler)
    assert cell["status"] == "error"
    assert statuses(cell)["gemm[float32]"] == "error"
    assert checks(cell)["gemm[float32]"]["diagnosis"]["kind"] == "out-of-memory"
    assert statuses(cell)["compile"] == "warning"
    assert checks(cell)["compile"]["diagnosis"]["kind"] == "compiler-missing"
    assert "compile" not in cell["capabilities"]


def test_a_cell_whose_every_check_was_skipped_has_not_passed(torch_env):
    assert check(torch_env, "--checks", "all-reduce", exit_code=3)["status"] == "skipped"
