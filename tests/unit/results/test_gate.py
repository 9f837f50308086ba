import datetime
from pathlib import Path

import pytest
from msgspec.structs import replace

from rocm_matrix.matrix.expand import expand
from rocm_matrix.matrix.load import load_matrix, no_matrix
from rocm_matrix.matrix.schema import Axes
from rocm_matrix.results.gate import Gate
from rocm_matrix.results.host import Gpu, Host
from rocm_matrix.results.types import Device, Diagnosis, GpuCount, ProjectVersion, Scope
from rocm_matrix.results.upgrade import upgrade_cell
from support.results import bench, cell, check, lock, qualify, results

NOW = datetime.datetime(2026, 1, 10, 12, tzinfo=datetime.timezone.utc)
GRID = '[matrix]\nrocm = "7.2"\nchannel = "stable"\ngfx = "gfx1151"\nos = "linux"\n'
AUDIT = 'require = { level = "audit" }'
AUDITED = cell("resolved", action="audit")
UNKNOWN = check("device-code", "warning", diagnosis=Diagnosis(kind="audit-unknown", cause="", fix=""))


def gate(policy, *cells, grid=GRID, baseline=None):
    Path("gate.toml").write_text(f"{grid}[policy]\n{policy}\n", encoding="utf-8")
    matrix = load_matrix("gate.toml")
    earlier = results(baseline) if baseline else None
    return qualify(results(*cells), Gate(matrix=matrix, cells=expand(matrix, Axes(), list), baseline=earlier), NOW)


def without_a_file(*cells, **fields):
    return qualify(results(*cells, **fields), Gate(matrix=no_matrix()), NOW)


def waiver(name="gemm", expires="2026-01-10", more=""):
    return f'waive = {{ check = "{name}", reason = "Known.", link = "ticket-1", expires = {expires}{more} }}\n'


def said(signoff, effect):
    return " | ".join(remark.text for remark in signoff.remarks if remark.effect == effect)


def failing(*checks, **fields):
    return cell("failed", checks=(check(status="failed"), *checks), **fields)


@pytest.mark.parametrize(
    ("policy", "cells"),
    [
        ("", [cell()]),
        ("", [cell(), AUDITED]),
        ("", [cell(checks=(check("triton", "warning"),))]),
        ("", [cell(), cell("failed", gfx="gfx942")]),
        (AUDIT, [AUDITED]),
        (AUDIT, [cell()]),
        (AUDIT, [AUDITED, cell("error")]),
        ('require = { checks = ["gemm", "gemm[float16]", "device-code"] }', [cell(), AUDITED]),
        ("max-age-days = 10", [cell()]),
        (waiver(), [failing()]),
        (waiver("gemm[float16]", more=', gfx = "gfx1151"'), [failing(check("fp8", "skipped"))]),
        (waiver() + 'require = { checks = "gemm" }', [cell(checks=(check(status="warning"),))]),
    ],
)
def test_qualifies(policy, cells):
    signoff = gate(policy, *cells)
    assert signoff.passed, signoff.remarks


@pytest.mark.parametrize(
    ("policy", "cells", "why"),
    [
        ("", [], "never reported"),
        *(("", [cell(status)], status) for status in ("failed", "error", "skipped", "unavailable", "resolved")),
        ("", [AUDITED], "needs a run"),
        ("", [cell(), cell("failed", host="beta")], "on beta"),
        ("", [cell(), cell("error", host="beta")], "on beta"),
        ("", [cell(), cell("failed", action="audit")], "failed"),
        ("", [cell(device=Device(gfx="cpu", name="CPU"))], "ran on cpu"),
        ("", [cell(finished=False)], "did not finish"),
        ("", [cell(), cell("error", channel="unreadable", reason="unreadable result")], "unreadable"),
        (AUDIT, [cell("resolved")], "needs an audit"),
        (AUDIT, [AUDITED, cell("failed")], "failed"),
        (AUDIT, [cell("resolved", action="audit", checks=(check("device-code", "skipped"),))], "no device code"),
        (AUDIT, [cell("resolved", action="audit", checks=(UNKNOWN,))], "no device code"),
        (AUDIT, [cell("resolved", action="audit", checks=(check("device-code", "warning"),))], "device-code warning"),
        ('require = [{ level = "audit" }, { gfx = "gfx1151" }]', [AUDITED], "needs a run"),
        ('require = { gfx = "gfx942" }', [cell()], "matches no cell"),
        ('require = { gfx = ["gfx1151", "gfx942"] }', [cell()], "no cell with gfx gfx942"),
        ('require = { checks = "train" }', [cell()], "train did not run"),
        ('require = { checks = "gemm" }', [cell(checks=(check(status="warning"),))], "a required check"),
        ('require = { checks = "gemm" }', [cell(checks=(check("gemm[x]"), check(status="skipped")))], "skipped"),
        ('require = { checks = "gemm" }', [cell(), cell(host="beta", checks=())], "on beta"),
        ('require = { checks = "device-code" }', [cell(lock=lock(sha256="b" * 64)), AUDITED], "did not run"),
        ("max-age-days = 9", [cell()], "9.5 days old"),
        ("max-age-days = 9", [cell(started=None)], "no date"),
        ("max-age-days = 9", [cell(started="2027-01-01T00:00:00+00:00")], "in the future"),
        (waiver(expires="2026-01-09"), [cell()], "expired"),
        (waiver(expires="2026-01-09"), [failing()], "gemm[float16] failed"),
        (waiver("gemm[float32]"), [failing()], "gemm[float16] failed"),
        (waiver("gem"), [failing()], "gemm[float16] failed"),
        (waiver(more=', gfx = "gfx942"'), [failing()], "gemm[float16] failed"),
        (waiver(), [failing(check("conv2d", "failed"))], "conv2d failed"),
        (waiver(), [failing(check("conv2d", "error"))], "no outcome for conv2d"),
        (waiver(), [failing(check("conv2d", "skipped", skip_reason="cut-off"))], "no outcome for conv2d"),
        (waiver(), [failing(device=None)], "no outcome"),
        (waiver(), [failing(finished=False)], "no outcome"),
        (waiver(), [failing(device=Device(gfx="cpu", name="CPU"))], "no outcome"),
        ("", [cell(), cell(host="beta", lock=lock(sha256="b" * 64))], "different bytes"),
        ("", [cell(), cell(host="beta", lock=lock(torch="2.8.0+rocm7.2.0"))], "one build"),
        ("require = { min-rates = { bench = 5 } }", [cell()], "was not measured"),
        ('require = { level = "audit", gpus = 2 }', [AUDITED], "needs a run"),
        (waiver(), [cell("failed", checks=())], "failed"),
        (waiver(), [cell("skipped")], "skipped"),
        (waiver(), [], "never reported"),
        (waiver("tag"), [cell("failed", checks=(check("tag", "failed"),))], "cannot be waived"),
        (waiver("train") + 'require = { checks = "train" }', [cell()], "train did not run"),
    ],
)
def test_blocks(policy, cells, why):
    signoff = gate(policy, *cells)
    assert not signoff.passed
    assert why in said(signoff, "blocks")


@pytest.mark.parametrize(
    ("policy", "result", "why"),
    [
        (waiver(), cell(), "now passes"),
        (waiver("gmem"), cell(), "no result has"),
        ("", cell(runs_as="gfx1100"), "ran as gfx1100"),
        ("", cell(lock=None), "hash"),
        ("", cell(matrix_sha256="0" * 64), "another matrix file"),
        ("threshold = 5", cell(), "no baseline"),
    ],
)
def test_flags(policy, result, why):
    signoff = gate(policy, result)
    assert signoff.passed
    assert why in said(signoff, "flag")


def test_evidence_of_other_wheels_than_the_pinned_ones_blocks():
    assert gate("", cell(), grid=GRID + 'pins = { torch = "2.9.1" }\n').passed
    assert "pins 2.8.0" in said(gate("", cell(), grid=GRID + 'pins = { torch = "2.8.0" }\n'), "blocks")


def test_stable_names_the_multi_arch_cell_that_it_stands_for():
    result = cell(rocm="7.14", channel="multi-arch")
    assert gate('require = { channel = "stable" }', result, grid=GRID.replace("7.2", "7.14")).passed


def test_a_policy_over_no_cells_blocks():
    assert not gate("", cell(), grid=GRID.replace("gfx1151", "host")).passed


def measured(median, **fields):
    return cell(checks=(bench(median),), **fields)


@pytest.mark.parametrize(
    ("policy", "result", "passes"),
    [
        ("", measured(85), False),
        ("threshold = 20", measured(85), True),
        ("", measured(120), True),
        ("", measured(100, host="beta"), True),
        ("", measured(100, device=Device(gfx="gfx1151", name="Another")), False),
        (waiver("bench"), measured(85), False),
        (waiver("bench[gemm-float16]"), measured(85), True),
        (waiver("bench"), cell(), True),
    ],
)
def test_baseline(policy, result, passes):
    assert gate(policy, result, baseline=measured(100)).passed is passes


def test_a_waived_benchmark_is_not_said_to_pass():
    assert "now passes" not in said(gate(waiver("bench[gemm-float16]"), measured(85), baseline=measured(100)), "flag")


WITH_VARIABLE = GRID + "env = { MY_SWITCH = 1 }\n"


def test_a_run_after_an_edit_makes_up_for_one_before_it():
    before = cell(settings={})
    after = cell(settings={"MY_SWITCH": "1"}, run="later")
    assert gate("", before, after, grid=WITH_VARIABLE).passed


def test_a_run_before_an_edit_does_not_supply_the_suite():
    before = cell(settings={}, suite="full")
    after = cell(settings={"MY_SWITCH": "1"}, suite="smoke")
    assert not gate("", before, after, grid=WITH_VARIABLE + '[run]\nsuite = "full"\n').passed


def test_an_older_result_vouches_for_variables_only_if_it_comes_from_the_same_file():
    signoff = gate("", cell(matrix_sha256="0" * 64), grid=WITH_VARIABLE)
    assert "does not record whether MY_SWITCH" in said(signoff, "blocks")
    assert gate("", cell(matrix_sha256=signoff.matrix_sha256), grid=WITH_VARIABLE).passed


@pytest.mark.parametrize(("variables", "passes"), [({}, False), ({"HIP_VISIBLE_DEVICES": "0,1"}, True)])
def test_an_older_run_on_each_gpu_shows_how_many_torch_saw(variables, passes):
    node = Host(name="alpha", os="linux", gpus=(Gpu(gfx="gfx1151"),) * 3, env=variables)
    result = upgrade_cell(replace(cell(checks=(check("train[gpu0]"), check("train[gpu1]"))), host=node, gpu_count=None))
    assert gate("", result).passed is passes


@pytest.mark.parametrize(("collective", "passes"), [("passed", True), ("warning", False)])
def test_gpus_count_as_tested_if_they_passed_a_check_together(collective, passes):
    result = cell(checks=(check("all-reduce", collective, metrics={"ranks": 8}),))
    assert gate("require = { gpus = 8 }", result).passed is passes


def test_each_gpu_in_the_file_is_required():
    result = cell(gpu_count=GpuCount(on_host=2, expected=2, seen=2))
    assert "not on each" in said(gate("", result, grid=GRID + "[run]\neach-gpu = true\n"), "blocks")


@pytest.mark.parametrize(("command", "passes"), [(("pytest",), True), (("pytest", "-x"), False)])
def test_a_waived_test_must_not_stop_the_others(command, passes):
    checks = (check("project[pytest]", "failed", metrics={"exit_status": 1}), check("project[pytest:a]", "failed"))
    result = cell("failed", checks=checks, project=ProjectVersion(commands=(command,)))
    assert gate(waiver("project[pytest:a]"), result).passed is passes


def test_without_a_file_a_pass_qualifies():
    assert without_a_file(cell()).passed


@pytest.mark.parametrize("status", ["failed", "error", "skipped", "unavailable", "resolved"])
def test_without_a_file_every_cell_is_required(status):
    assert not without_a_file(cell(), cell(status, gfx="gfx942")).passed


def test_without_a_file_no_results_do_not_qualify():
    assert not without_a_file().passed


def test_without_a_file_a_gpu_on_which_nothing_ran_blocks():
    assert not without_a_file(cell(), wanted=("gfx942",)).passed


def test_a_sign_off_without_a_gpu_says_so():
    assert "No ROCm cell ran on a GPU" in gate(AUDIT, AUDITED).summary
    assert "No ROCm cell" not in gate(AUDIT, cell()).summary


@pytest.mark.parametrize(
    ("targets", "qualifies"),
    [(["gfx1151"], False), (["gfx1151", "gfx1100"], True), ([], True)],
    ids=["its own target", "every target", "a layout without device wheels"],
)
def test_device_all_added_after_the_run(targets, qualifies):
    packages = lock().packages | {f"rocm-sdk-device-{gfx}": "7.2.0" for gfx in targets}
    signoff = gate("", cell(packages=packages), grid=f"{GRID}device-all = true\n")
    assert signoff.passed is qualifies
    assert ("sets device-all" in said(signoff, "blocks")) is not qualifies


@pytest.mark.parametrize(
    ("table", "policy", "passes"),
    [
        ("", "", True),
        ('[run]\nsuite = "default"\nskip = "fft"\n', "", True),
        ('[run]\nsuite = "default"\n', "", False),
        ('[run]\nchecks = ["fft", "gemm"]\n', "", False),
        ('[run]\nskip = "fft"\n', 'require = { checks = "fft" }', False),
    ],
)
def test_a_skipped_check_is_named_and_blocks_where_the_file_asks_for_it(table, policy, passes):
    checks = (check(), check("fft[1d]", "skipped", skip_reason="left-out"))
    scope = Scope(skip=("fft",))
    signoff = gate(policy, cell(checks=checks, scope=scope, suite=str(scope)), grid=GRID + table)
    assert signoff.passed == passes
    assert signoff.evidence[0].skipped == ("fft[1d]",)
    assert "--skip left out fft[1d]" in said(signoff, "flag")


def test_a_stored_pass_under_the_emulator_signs_nothing_off():
    signoff = gate("", cell(settings={"LD_PRELOAD": "/sdk/lib/librocjitsu.so"}))
    assert not signoff.passed
    assert "emulator" in said(signoff, "blocks")
