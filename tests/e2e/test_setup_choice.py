"""Which sets `setup` tries and where it stops, what it repeats, `--skip`, and the emulator."""

import collections

import pytest

from rocm_matrix.diagnosis import known_bugs
from support import cells, checks, on_linux, only_cell, standins
from support.environments import InProcess, installed, make_venv, site_packages
from support.replica import MULTI_ARCH
from support.scenario import SELECTED, faults, publish, trace

pytestmark = [on_linux, pytest.mark.slow, pytest.mark.usefixtures("one_gpu")]
RELEASES = ("7.14.2", "7.14.1", "7.14.0")
WRONG = "raise Wrong('planted')"
BREAKS_SCIENCE = {"float64": WRONG}


def publish_releases(replica, *planted):
    """Publish a release for each table of faults, newest first, and return the options that choose them."""
    for release, table in zip(RELEASES, planted, strict=False):
        replica.publish(MULTI_ARCH, standins.multi_arch_set(release, code=f"FAULTS.update({table!r})"))
    return ["--rocm", ",".join(RELEASES[: len(planted)]), "--channel", "multi-arch"]


def report_bug(monkeypatch, releases, check):
    builds = (known_bugs.BuildRange(releases=releases),)
    about = {"summary": "A planted bug.", "sources": ("https://bugs.invalid/1",), "kinds": ()}
    bug = known_bugs.KnownBug(builds=builds, spoils="ordinary", checks=(check,), **about)
    monkeypatch.setattr(known_bugs, "load_known_bugs", lambda: (bug,))


def setup(*options, exit_code=0):
    ended = InProcess("setup", "--env", "env", "--yes", *options)
    assert ended.code == exit_code, ended.output
    return ended


def releases_tested():
    return sorted((cell["release"] for cell in cells().values() if cell["device"]), reverse=True)


def test_a_limit_is_no_reason_for_another_download_and_the_suite_runs_once(replica, monkeypatch):
    monkeypatch.setenv("STANDIN_TRACE", str(faults()["STANDIN_TRACE"]))
    chosen = publish_releases(replica, {"float8[casts]": WRONG}, {})
    last_screen = setup(*chosen).text.partition("Ready: ")[2]
    assert releases_tested() == ["7.14.2"]
    assert "limited: text" in last_screen
    assert "Avoid: weights that are stored in float8" in last_screen
    repeated = {name for name, runs in collections.Counter(line["check"] for line in trace()).items() if runs > 1}
    assert repeated == {"device", "gemm[float32]"}

    make_venv("other")
    used = InProcess("use", "best", "--env", "other", "--yes")
    assert used.code == 0, used.output
    assert "Avoid: weights that are stored in float8" in used.text


def test_a_broken_use_leads_on_to_a_better_set(replica):
    setup(*publish_releases(replica, BREAKS_SCIENCE, {}, {}))
    assert releases_tested() == ["7.14.2", "7.14.1"]
    assert installed()["torch"].endswith("7.14.1")


def test_a_fault_of_two_builds_ends_the_search_with_the_better_of_them_now_and_later(replica):
    chosen = publish_releases(replica, BREAKS_SCIENCE, BREAKS_SCIENCE | {"train": WRONG}, BREAKS_SCIENCE)
    assert "Broken for science: float64" in setup(*chosen).text.partition("Ready: ")[2]
    assert releases_tested() == ["7.14.2", "7.14.1"]
    assert installed()["torch"].endswith("7.14.2")
    assert "keeps its torch" in setup(*chosen).text
    assert releases_tested() == []


def test_a_fault_that_is_reported_of_the_other_sets_too_costs_one_download(replica, monkeypatch):
    report_bug(monkeypatch, "==7.14.*", "float64")
    setup(*publish_releases(replica, BREAKS_SCIENCE, BREAKS_SCIENCE))
    assert releases_tested() == ["7.14.2"]


@pytest.mark.parametrize(("named", "first"), [("train", "7.14.1"), ("float64", "7.14.2")])
def test_a_set_with_a_reported_bug_in_the_wanted_work_waits_until_last(replica, monkeypatch, named, first):
    report_bug(monkeypatch, "==7.14.2", "train")
    setup(*publish_releases(replica, {}, {}), "--checks", named)
    assert releases_tested() == [first]


def test_a_failed_basic_check_is_never_installed(replica):
    setup(*publish_releases(replica, {"gemm[float32]": WRONG}), "--suite", "smoke", exit_code=1)


def test_a_check_that_hangs_the_machine_can_be_left_out(replica, monkeypatch):
    monkeypatch.setenv("STANDIN_TRACE", str(faults()["STANDIN_TRACE"]))
    publish(replica)
    last_screen = setup(*SELECTED, "--for", "science", "--skip", "float64,exit").text.partition("Ready: ")[2]
    assert not [line for line in trace() if line["check"].startswith(("float64", "exit"))]
    assert "not known to work: float64, exit" in last_screen
    assert only_cell()["uses"]["science"] == "untested"
    assert checks(only_cell())["float64"]["skip_reason"] == "left-out"
    assert "--skip" in only_cell()["rerun"]


@pytest.mark.parametrize("name", ["gem", "device", "project", "gemm[gpu1]"])
def test_a_name_that_would_leave_nothing_out_is_refused(name):
    assert "--skip: " in setup(*SELECTED, "--skip", name, exit_code=2).text


@pytest.mark.parametrize("variable", ["ROCJITSU_RUNTIME_DIR", "MIRAGE_SESSION"])
def test_the_emulator_gets_no_verdict_and_no_download(replica, monkeypatch, variable):
    publish(replica)
    monkeypatch.setenv(variable, "emulated")
    assert "emulator" in setup(*SELECTED, exit_code=3).text
    assert InProcess("run", *SELECTED, "--gfx", "gfx1151").code == 3
    assert checks(only_cell())["host"]["diagnosis"]["kind"] == "emulated-gpu"
    assert InProcess("best").code == 3
    assert replica.requests == []


def test_an_environment_that_starts_the_emulator_by_itself_gets_no_verdict():
    make_venv("env", [standins.torch("2.12.0+rocm7.14.0")])
    (site_packages() / "emulate.pth").write_text("import os; os.environ['MIRAGE_SESSION'] = '1'\n", encoding="utf-8")
    assert InProcess("check", "--env", "env", "--suite", "smoke").code == 3
    assert "emulator" in only_cell()["reason"]
