import io
import shlex
import sys

import pytest

from rocm_matrix.analysis.verdict import verdict
from rocm_matrix.records.host import Gpu, Host
from rocm_matrix.records.results import Device
from rocm_matrix.report import wording
from rocm_matrix.report.terminal import describe_check, print_results
from support.results import HOSTILE, bench, cell, check, every_status, hostile, many, results


@pytest.fixture
def show(monkeypatch):
    def printed(found, terminal=False):
        stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", newline="\n", write_through=True)
        monkeypatch.setattr(stream, "isatty", lambda: terminal)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            print_results(found)
        return stream.buffer.getvalue().decode("cp1252")

    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return printed


def test_the_grid_comes_first_and_the_verdict_last(show):
    text = show(every_status())
    lines = text.strip().splitlines()
    assert lines[0].split() == ["gfx942", "gfx1031", "gfx1100", "gfx1151", "gfx1201"]
    assert lines[3].split() == ["7.2", "stable", "resolved", "unavailable", "error", "passed", "skipped"]
    assert lines[-1] == verdict(every_status()).summary
    for part in ("kind: planted-kind", "fix: A planted fix.", "1 unavailable: planted", "100 TFLOP/s", "planted note"):
        assert part in text


def test_28_targets_fit_80_columns(show):
    lines = show(many(56, checks=6)).splitlines()
    assert max(len(line) for line in lines if "rerun:" not in line) <= 80
    assert next(line for line in lines if line.startswith("7.0 stable")).split()[2:] == list("PPPFPPPPPP" * 3)[:28]


def test_skipped_cells_are_summed_up(show):
    skipped = [cell("skipped", gfx=f"gfx{1000 + number}") for number in range(27)]
    text = show(results(cell(), *skipped))
    assert "27 skipped: planted skipped" in text
    assert "gfx1000" not in text


def test_rows_name_what_tells_them_apart(show):
    text = show(results(cell(), cell("failed", os="windows", python="3.13", torch="2.9", runs_as="gfx1100")))
    assert "7.2 stable linux py3.12 " in text
    assert "7.2 stable windows py3.13 torch2.9 " in text
    assert "gfx1151 as gfx1100" in text


def test_one_hosts_pass_does_not_cover_anothers_failure(show):
    assert "passed/failed" in show(results(cell(), cell("failed", host="beta")))


def test_a_gpu_of_another_maker_is_named_as_such(show):
    assert "Other (not an AMD GPU)" in show(results(cell(gfx="cuda", device=Device(gfx="cuda", name="Other"))))


@pytest.mark.parametrize("terminal", [False, True])
def test_outside_text_stays_text_on_a_cp1252_console(show, terminal):
    text = show(results(hostile()), terminal)
    assert "[bold]x[/]" in text
    assert r"\x00\x07\u202e \u6f22" in text
    assert not any(raw in text for raw in ("\x00", "\x07", "hunter2"))
    assert terminal or "\x1b" not in text


def test_a_progress_line_is_one_line():
    assert describe_check(bench(1234.5)) == "bench[gemm-float16] passed: 1,234 TFLOP/s (spread 1.0%)"
    line = describe_check(check("gemm", "failed", message=f"a\n{HOSTILE}" * 50, seconds=2))
    assert line.startswith("gemm failed in 2.0 s: a <script>")
    assert line.isprintable()
    assert len(line) <= 200


def test_a_rerun_command_is_quoted_for_its_host():
    arguments = ("rocm-matrix", "run", "--rocm", "7.10", "--wheels", "it's $(here)")
    assert shlex.split(wording.rerun(cell(rerun=arguments))) == list(arguments)
    on_windows = cell(rerun=arguments, os="windows", host=None)
    assert wording.rerun(on_windows) == "rocm-matrix run --rocm '7.10' --wheels 'it''s $(here)'"


def test_any_field_of_a_host_can_be_shown():
    shown = dict(wording.flatten(Host(name="a", os="linux", gpus=(Gpu(gfx="gfx942", memory_bytes=2 * 10**9),))))
    assert shown.items() >= {"name": "a", "gpus.0.gfx": "gfx942", "gpus.0.memory": "2.0 GB"}.items()
