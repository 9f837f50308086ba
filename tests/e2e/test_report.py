import json
from pathlib import Path

import pytest

from rocm_matrix.results.storage import REPORT_FILES
from support import cli
from support.results import LATER, cell, every_status, hostile, save

MATRIX = """
[matrix]
rocm = "7.2"
channel = "stable"
gfx = ["gfx1151", "gfx942"]
os = "linux"
[runners]
gfx1151 = "strix"
"""


def files(out):
    return {name: Path(out, name).read_text(encoding="utf-8") for name in REPORT_FILES}


def outcomes(out):
    return [(each["gfx"], each["status"]) for each in json.loads(files(out)["results.json"])["cells"]]


@pytest.mark.parametrize("out", ["merged", "all", "all/merged", "all/b"])
def test_merging_can_be_repeated_wherever_it_is_written(out):
    save(Path("all/a"), cell())
    save(Path("all/b"), cell("failed", host="beta"))
    assert cli("report", "all", "--out", out).returncode == 1
    first = files(out)
    assert outcomes(out) == [("gfx1151", "passed"), ("gfx1151", "failed")]
    assert cli("report", "all", "--out", out).returncode == 1
    assert cli("report", out, "--out", "again").returncode == 1
    assert files(out) == files("again") == first


def test_an_earlier_merge_inside_the_input_does_not_stand_in_for_a_silent_host():
    save(Path("all/a"), cell())
    save(Path("all/b"), cell(gfx="gfx942"))
    cli("report", "all", "--out", "all/merged")
    Path("all/b/results.json").unlink()
    save(Path("all/a"), cell("failed", run=LATER))
    cli("report", "all", "--out", "all/merged")
    assert outcomes("all/merged") == [("gfx1151", "failed")]


@pytest.mark.parametrize("given", ["all", "all/a"])
def test_a_damaged_file_in_the_way_is_reported_and_kept(given):
    (save(Path("all/a")) / "results.json").write_text("{ half", encoding="utf-8")
    for _ in range(2):
        ended = cli("report", given, "--out", "all/a")
        assert ended.returncode == 3
        assert "unreadable result" in ended.stdout
    assert Path("all/a/results.own.json").read_text(encoding="utf-8") == "{ half"


def test_warnings_and_capabilities_are_in_every_report():
    ended = cli("report", save(Path("a"), *every_status().cells))
    for text in (ended.stdout, *files("reports").values()):
        assert "triton went wrong" in text
        assert "fp8" in text


def test_no_report_holds_a_control_character_or_a_password():
    ended = cli("report", save(Path("a"), hostile()))
    for text in (ended.stdout, *files("reports").values()):
        assert not any(raw in text for raw in ("\x00", "\x07", "\x1b", "hunter2"))


def test_expect_shows_the_runner_that_never_reported():
    Path("m.toml").write_text(MATRIX, encoding="utf-8")
    arguments = ("report", "artifacts", "--expect", "--matrix", "m.toml")
    ended = cli(*arguments)
    assert ended.returncode == 3
    assert "missing: never reported" in ended.stdout
    assert outcomes("reports") == [("gfx1151", "error"), ("gfx942", "error")]
    save(Path("artifacts/plan"), cell("resolved"), cell("resolved", gfx="gfx942", action="audit"))
    assert cli(*arguments).returncode == 3
    assert outcomes("reports") == [("gfx1151", "error"), ("gfx942", "resolved")]
    save(Path("artifacts/strix"), cell(run=LATER))
    assert cli(*arguments).returncode == 0
    assert outcomes("reports") == [("gfx1151", "passed"), ("gfx942", "resolved")]


@pytest.mark.parametrize(
    ("arguments", "message"), [(["typo"], "typo: no such file"), (["--out", "a/results.json"], "is a file")]
)
def test_bad_paths_are_refused_before_anything_is_written(arguments, message):
    ended = cli("report", save(Path("a"), cell()), *arguments)
    assert ended.returncode == 2
    assert message in ended.stderr
    assert not Path("reports").exists()
