"""What `best`, `qualify` and `compare` make of real runs."""

import os
from pathlib import Path

import pytest

from support import cells, cli, on_linux, only_cell, standins
from support.replica import MULTI_ARCH
from support.scenario import SELECTED, faults, publish

pytestmark = [on_linux, pytest.mark.slow]


@pytest.fixture(autouse=True)
def one_gpu(gpus, replica, monkeypatch, tmp_path):
    gpus("gfx1151")
    monkeypatch.setenv("UV_DEFAULT_INDEX", os.environ["PIP_INDEX_URL"])
    for name in ("UV_CACHE_DIR", "PIP_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))


def test_best_names_nothing_that_did_not_pass(replica):
    publish(replica, hip=None)
    cli("run", *SELECTED, "--gfx", "host")
    ended = cli("best")
    assert ended.returncode == 1
    assert "No wheel set passed" in ended.stdout
    assert "pip install" not in ended.stdout
    cli("lock", *SELECTED, "--gfx", "host")
    assert cli("best", "reports").returncode == 3


def test_a_rerun_command_costs_neither_the_report_nor_the_other_cells_standing(replica):
    publish(replica)
    replica.publish(MULTI_ARCH, standins.multi_arch_set("7.14.1", hip=None))
    cli("run", "--rocm", "7.14,7.14.1", "--channel", "stable", "--gfx", "host", "--suite", "smoke")
    _, failed = cells().values()
    assert cli(*failed["rerun"][1:]).returncode == 1
    assert only_cell("rerun")["id"] == failed["id"]
    assert len(cells()) == 2
    assert "Best for gfx1151" in cli("best").stdout


def test_a_gate_and_a_comparison_do_not_take_less_for_more(replica):
    publish(replica)
    cli("run", *SELECTED, "--gfx", "host", "--checks", "tag", "--out", "gpu")
    assert cli("qualify", "gpu", "--gfx", "gfx1151", "--channel", "stable").returncode == 0
    assert "no result has gfx gfx942" in cli("qualify", "gpu", "--gfx", "gfx942").stdout
    Path("m.toml").write_text('[matrix]\nrocm = 7.14\n[run]\nsuite = "full"\n[policy]', encoding="utf-8")
    ended = cli("qualify", "gpu", "--matrix", "m.toml")
    assert ended.returncode == 1
    assert "only tag ran" in " ".join(ended.stdout.split())
    cli("run", "--channel", "reference", "--suite", "smoke", "--out", "cpu")
    cli("report", "cpu", "gpu", "--out", "both")
    assert cli("compare", "both", "cpu").returncode == 3


def test_a_pass_of_fewer_checks_does_not_make_a_failed_set_the_best(replica):
    publish(replica)
    fault = faults({"train": "raise RuntimeError('a planted error')"})
    exit_codes = []
    for names, env in (("train", fault), ("numpy", fault), ("train", None)):
        cli("run", *SELECTED, "--gfx", "host", "--checks", names, env=env)
        exit_codes.append(cli("best").returncode)
    assert exit_codes == [1, 1, 0]


def test_a_folders_own_reports_do_not_recommend_a_set_after_a_pass_of_fewer_checks(replica):
    publish(replica)
    fault = faults({"train": "raise Wrong('did not learn')"})
    cli("run", *SELECTED, "--gfx", "host", "--checks", "train", env=fault)
    narrow = cli("run", *SELECTED, "--gfx", "host", "--checks", "numpy", env=fault)
    assert narrow.returncode == 0
    assert "the same wheels have failed train" in " ".join(narrow.stdout.split())
    assert "To install it" not in narrow.stdout
    assert "no wheel set passed" in Path("reports/index.html").read_text(encoding="utf-8")
    assert cli("best", "reports").returncode == 1


def test_best_finds_a_lock_whatever_its_folder_was(replica):
    publish(replica)
    cli("lock", *SELECTED, "--gfx", "host", "--out", "first/lock")
    assert "NOT TESTED" in cli("best").stdout
