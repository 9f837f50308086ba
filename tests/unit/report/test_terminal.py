import io
import shlex
import sys
from pathlib import Path

import pytest

from rocm_matrix.probe.registry import USES
from rocm_matrix.report import wording
from rocm_matrix.report.terminal import describe_check, fitted
from rocm_matrix.report.terminal_report import print_results
from rocm_matrix.report.verdict import summary
from rocm_matrix.results.host import Gpu, Host
from rocm_matrix.results.types import Device, Diagnosis
from rocm_matrix.results.verdict import verdict
from support.results import HOSTILE, bench, cell, check, every_status, hostile, lock, many, results


@pytest.fixture
def show(monkeypatch):
    def printed(found, terminal=False, **options):
        stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", newline="\n", write_through=True)
        monkeypatch.setattr(stream, "isatty", lambda: terminal)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            print_results(found, Path("reports"), **options)
        return stream.buffer.getvalue().decode("cp1252")

    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return printed


def test_the_grid_leaves_out_absent_gpus_and_the_verdict_comes_last(show):
    text = show(every_status(), verbose=True)
    rows = [line.split() for line in text.splitlines()]
    assert ["gfx942", "gfx1031", "gfx1100", "gfx1151"] in rows
    assert ["7.2", "stable", "resolved", "unavailable", "error", "passed"] in rows
    assert text.splitlines()[-1] == summary(verdict(every_status()))
    for part in ("kind: planted-kind", "fix: A planted fix.", "1 unavailable: planted", "100 TFLOP/s", "planted note"):
        assert part in text


def test_the_last_screen_has_the_gpus_sets_their_uses_the_winner_and_the_next_command(show):
    working = dict.fromkeys(USES, "works")
    faults = tuple(check(f"model[{number}]", "failed", uses=("image",)) for number in range(40))
    sets = [cell(rocm=rocm, release=rocm, uses=working, lock=lock(sha256=rocm)) for rocm in ("7.2", "7.14", "10.1")]
    sets.append(cell("failed", rocm="10.2", checks=faults, uses=working | {"image": "broken"}, settings={"A": "1"}))
    absent = [cell("skipped", gfx=gfx) for gfx in ("gfx1100", "gfx1201")]
    lines = show(results(*sets, *absent)).splitlines()
    screen = "\n".join(lines[-24:])
    assert len(lines) < 45
    assert screen.count("works: every use") == 3
    assert "broken: image" in screen
    assert "with A=1" in screen
    assert f"Best for gfx1151 on alpha: {sets[2].id}" in screen
    assert "rocm-matrix use best --from reports --env PATH" in screen
    assert "3 passed" in lines[-1]
    assert "gfx1100" not in screen


def test_a_red_cell_shows_the_line_to_search_for_and_one_cause(show):
    other = Diagnosis(kind="other-kind", cause="Another cause.", fix="Another fix.")
    crashed = check(status="failed", key_line="Memory access fault by GPU node-1", alternatives=(other,))
    text = show(results(cell("failed", checks=(crashed,))))
    assert "printed: Memory access fault by GPU node-1" in text
    assert "Another cause." not in text
    assert "less likely: other-kind" in text


def test_a_flaky_pass_does_not_look_clean(show):
    text = show(results(cell(checks=(check(flaky=True, message="flaky: it crashed once"),))))
    assert "passed, flaky" in text
    assert "it crashed once" in text


def test_a_projects_own_failure_does_not_blame_the_wheels():
    failed = cell("failed", checks=(check(), check("project[pytest]", "failed")))
    assert "at fault" not in wording.meaning(failed)


def test_28_targets_fit_80_columns(show):
    lines = show(many(56, checks=6)).splitlines()
    assert max(len(line) for line in lines if "rocm-matrix" not in line) <= 80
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


def test_the_lines_of_a_message_are_not_run_together(show):
    wrong = check("model[language]", "failed", message="wrong values: mm\nwrong values: cos")
    lines = show(results(cell("failed", checks=(wrong,)))).splitlines()
    assert "  wrong values: cos" in lines


def test_a_winner_whose_uses_were_not_tested_says_so(show):
    assert "These checks test no use in full." in show(results(cell(suite="smoke")))


@pytest.mark.parametrize(("terminal", "lines"), [(True, 3), (False, 1)])
def test_long_advice_is_wrapped_for_a_terminal_alone(monkeypatch, terminal, lines):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    assert len(fitted("  Fix:" + " word" * 40).splitlines()) == lines
