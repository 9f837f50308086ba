"""Turning what a user's program recorded into checks."""

import signal
from types import SimpleNamespace

import pytest

from rocm_matrix.cell.device_run import FoundDevices
from rocm_matrix.cell.program_checks import (
    Coverage,
    ProgramExit,
    collect,
    operator_at_fault,
    operator_checks,
    program_check,
)
from rocm_matrix.cell.stages.program import _record_devices
from rocm_matrix.probe.comparison.ledger import Entry
from rocm_matrix.probe.comparison.running import Running
from rocm_matrix.probe.shadow.children import through_launcher
from rocm_matrix.probe.shadow.coverage import Count
from rocm_matrix.probe.shadow.log import ProcessLog, ProgramLog
from rocm_matrix.results.types import Device

COMPARED = Entry("compared", "mm", "mm(self=float32[2, 2])", error=1e-7, limit=2e-4)
RUNNING = Running("mm(self=float32[2, 2])", serial=1, comparing=False)
DISCRETE = Device(gfx="gfx1100", name="discrete", index=1, identity="00:03:00")
INTEGRATED = Device(gfx="gfx1036", name="integrated", index=0, identity="00:0e:00")


def recorded_after_using(used, named):
    """Return what is recorded for a program that used one GPU, after `device` confirmed the discrete one."""
    result = SimpleNamespace(device=DISCRETE, gfx=DISCRETE.gfx, checks=[])
    run = SimpleNamespace(draft=result, cell=SimpleNamespace(gfx=named), add=result.checks.append)
    _record_devices(run, [used], FoundDevices(matching=(DISCRETE,), listed=(INTEGRATED, DISCRETE), env={}))
    return result


def checks_of(*entries, program_failed=False):
    return {check.name: check for check in operator_checks(collect(entries), program_failed=program_failed)}


def test_wrong_operators_keep_the_order_of_their_faults():
    checks = checks_of(Entry("wrong", "sin"), COMPARED, Entry("wrong", "cos"))
    assert [name for name, check in checks.items() if check.status == "failed"] == ["shadow[sin]", "shadow[cos]"]


@pytest.mark.parametrize(
    ("kernel", "way_around"),
    [("torch.compile", "TORCHDYNAMO_DISABLE=1"), ("triton.product", "Switch off"), ("CUDAGraph.replay", "capturing")],
)
def test_a_wrong_kernel_without_a_repro_says_what_to_do(kernel, way_around):
    checks = checks_of(Entry("wrong", kernel), Entry("wrong", "mm"))
    diagnosis = checks[f"shadow[{kernel}]"].diagnosis
    assert diagnosis.kind == "wrong-result"
    assert way_around in diagnosis.fix
    assert "bug-report" in diagnosis.fix
    assert checks["shadow[mm]"].diagnosis is None  # The catalog has the advice for operators.


def test_an_operator_with_no_compared_call_is_never_passed():
    check = checks_of(Entry("not-compared", "sum", detail="too large"))["shadow[sum]"]
    assert check.status == "skipped"
    assert check.message == "not compared: too large"


def test_calls_that_were_not_compared_are_shown_beside_those_that_were():
    check = checks_of(COMPARED, Entry("not-compared", "mm", detail="too large"))["shadow[mm]"]
    assert check.message == "1 distinct call compared; 1 not compared: too large"


@pytest.mark.parametrize(("program_failed", "status"), [(True, "failed"), (False, "warning")])
def test_a_library_error_fails_only_if_the_program_did(program_failed, status):
    assert checks_of(Entry("refused", "mm"), program_failed=program_failed)["shadow[mm]"].status == status


@pytest.mark.parametrize("status", [-signal.SIGSEGV, 0xC0000005])
def test_a_crash_inside_an_operator_is_its_fault(status):
    check = operator_at_fault(ProgramExit(exit_code=status), [RUNNING], 60, on_gpu=True)
    assert check.name == "shadow[mm]"
    assert check.status == "failed"


@pytest.mark.parametrize("status", [-9, -signal.SIGTERM, 0xC000013A, 1])
def test_an_end_from_outside_is_not_the_running_operators_fault(status):
    assert operator_at_fault(ProgramExit(exit_code=status), [RUNNING], 60, on_gpu=True) is None


def test_a_crash_in_the_comparison_itself_is_not_the_wheels_fault():
    comparing = Running("the comparison of mm()", serial=1, comparing=True)
    assert operator_at_fault(ProgramExit(exit_code=-signal.SIGSEGV), [comparing], 60, on_gpu=True) is None


def test_a_gpu_abort_in_an_operator_that_takes_indices_is_no_verdict():
    lookup = Running("embedding(weight=float32[4, 2])", serial=1, comparing=False)
    assert operator_at_fault(ProgramExit(exit_code=-signal.SIGABRT), [lookup], 60, on_gpu=True).status == "error"


def test_a_program_that_never_used_the_device_does_not_pass_even_after_ctrl_c():
    check = program_check(
        ProgramExit(exit_code=-2, interrupted=True), [], collect([]).total, Coverage(), 60, "it never used the GPU"
    )
    assert check.status == "error"


def test_half_a_line_from_a_killed_process_is_ignored(tmp_path):
    ProcessLog(tmp_path).add(COMPARED)
    (path,) = tmp_path.glob("*.entries")
    path.write_bytes(path.read_bytes() + b'[1.5, {"kind": "wr')
    assert list(ProgramLog(tmp_path).entries()) == [COMPARED]


def test_the_result_names_the_gpu_that_the_program_chose():
    result = recorded_after_using(INTEGRATED, named="any")
    assert result.device == INTEGRATED
    assert result.gfx == "gfx1036"


def test_a_program_that_avoids_the_named_target_is_no_verdict():
    (check,) = recorded_after_using(INTEGRATED, named="gfx1100").checks
    assert check.status == "error"


def test_a_gpu_that_the_program_numbered_anew_is_still_the_same():
    renumbered = Device(gfx="gfx1100", name="discrete", index=0, identity="00:03:00")
    assert recorded_after_using(renumbered, named="gfx1100").checks == []


def test_a_program_that_raises_is_not_called_a_crash_of_the_runtime():
    total = collect([]).total
    assert program_check(ProgramExit(exit_code=1), [], total, Coverage(), 60, "").diagnosis.kind == "command-failed"
    assert program_check(ProgramExit(exit_code=139), [], total, Coverage(), 60, "").diagnosis is None


@pytest.mark.parametrize("status", [0, 1, 128 + signal.SIGSEGV])
def test_a_crash_in_a_child_process_is_its_operators_fault_however_the_program_ends(status):
    crashed = Running("tan(self=float32[5])", 1, comparing=False, site="main.py:7 in net.act", crash="Aborted")
    check = operator_at_fault(ProgramExit(exit_code=status), [RUNNING, crashed], 60, on_gpu=True)
    assert (check.name, check.status) == ("shadow[tan]", "failed")
    assert check.metrics == {"place": "main.py:7", "module": "net.act"}


def verdict_with(*counts, unseen=()):
    checked = Count("operator", "mm", calls=48_000, checked=3_100, work=1000)
    return program_check(
        ProgramExit(exit_code=0), [], collect([COMPARED]).total, Coverage([checked, *counts], unseen), 60, ""
    )


def unchecked(kind, name, work):
    return Count(kind, name, calls=1, uncheckable=1, work=work, uncheckable_work=work)


def test_the_verdict_says_how_much_it_saw():
    check = verdict_with(
        unchecked("triton", "a", 1), unchecked("operator", "mylib::rms", 9), unchecked("triton", "b", 1)
    )
    assert check.status == "passed"
    assert check.message == "exit status 0; checked 3,100 of 48,003 calls; not checked: mylib::rms, 2 Triton kernels"
    assert (check.metrics["calls"], check.metrics["calls_checked"]) == (48_003, 3_100)


def test_there_is_no_verdict_if_most_of_the_work_or_a_whole_process_was_not_checked():
    assert verdict_with(unchecked("operator", "mylib::rms", 1001)).diagnosis.kind == "mostly-unchecked"
    assert verdict_with(unchecked("compiled", "torch.compile", 1001)).status == "error"
    assert verdict_with(unseen=["python -I train.py"]).status == "error"


@pytest.mark.parametrize(
    ("words", "options", "program"),
    [
        ("-I main.py -c", "-I", "main.py -c"),
        ("-X dev -sEm tool x", "-Xdev -sE", "-m tool x"),
        ("-W ignore -S -cpass", "-Wignore -S", "-c pass"),
    ],
)
def test_a_python_that_ignores_pythonpath_is_started_through_the_launcher(tmp_path, words, options, program):
    python = str(tmp_path / "python")
    command = through_launcher([python, *words.split()], python, "hook")
    start = command.index("-c")
    assert (command[1:start], command[start + 2 :]) == (options.split(), program.split())


def test_any_other_command_is_started_as_it_is(tmp_path):
    python = str(tmp_path / "python")
    for command in ([python, "-u", "-WError", "main.py", "-I"], ["sh", "-E", "run.sh"], [python, "-I", "--version"]):
        assert through_launcher(command, python, "hook") == command
