import datetime
from pathlib import Path

import pytest

from rocm_matrix.analysis.gate import qualify
from rocm_matrix.matrix.expand import expand
from rocm_matrix.matrix.load import load_matrix
from rocm_matrix.matrix.schema import Axes
from rocm_matrix.records.results import Device, Diagnosis
from support.results import bench, cell, check, lock, results

NOW = datetime.datetime(2026, 1, 10, 12, tzinfo=datetime.timezone.utc)
GRID = '[matrix]\nrocm = "7.2"\nchannel = "stable"\ngfx = "gfx1151"\nos = "linux"\n'
AUDIT = 'require = { level = "audit" }'
AUDITED = cell("resolved", action="audit")
UNKNOWN = check("device-code", "warning", diagnosis=Diagnosis(kind="audit-unknown", cause="", fix=""))


def gate(policy, *cells, grid=GRID, baseline=None):
    Path("gate.toml").write_text(f"{grid}[policy]\n{policy}\n", encoding="utf-8")
    matrix = load_matrix("gate.toml")
    return qualify(results(*cells), NOW, matrix, expand(matrix, Axes(), list), baseline and results(baseline))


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
        (waiver(), [failing(check("conv2d", "skipped", message="not run: gemm hung"))], "no outcome for conv2d"),
        (waiver(), [failing(device=None)], "no outcome"),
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


def test_baseline():
    old, new = cell(checks=(bench(100),)), cell(checks=(bench(85),))
    assert "slower than the baseline" in said(gate("", new, baseline=old), "blocks")
    assert gate("threshold = 20", new, baseline=old).passed
    assert gate("", old, baseline=new).passed
    waived = gate(waiver("bench"), new, baseline=old)
    assert waived.passed
    assert "now passes" not in said(waived, "flag")
    assert "no benchmark" in said(gate("", cell(checks=(bench(100),), host="beta"), baseline=old), "blocks")


def test_without_a_policy_every_cell_is_required():
    assert qualify(results(cell()), NOW).passed
    for status in ("failed", "error", "skipped", "unavailable", "resolved"):
        assert not qualify(results(cell(), cell(status, gfx="gfx942")), NOW).passed
    assert not qualify(results(), NOW).passed
    assert not qualify(results(cell(), wanted=("gfx942",)), NOW).passed


def test_a_sign_off_without_a_gpu_says_so():
    assert "No ROCm cell ran on a GPU" in gate(AUDIT, AUDITED).summary
    assert "No ROCm cell" not in gate(AUDIT, cell()).summary
