"""Wheelhouses, the disk, and several runs into one folder or one cache."""

import os
import shutil
import types
from pathlib import Path

import pytest

from rocm_matrix.cli.main import main
from support import cells, checks, cli, command, on_linux, only_cell, start, statuses, wait_for
from support.scenario import SELECTED, faults, publish, trace

pytestmark = [on_linux, pytest.mark.slow, pytest.mark.usefixtures("one_gpu")]
HERE = ["--gfx", "gfx1151", "--suite", "smoke"]


def test_the_command_lines_suite_beats_the_files_checks_and_each_settings_cell_gets_its_variables(replica):
    publish(replica)
    text = '[matrix]\nsettings = ["none", "rocblas"]\n[run]\nchecks = "numpy"\n'
    Path("m.toml").write_text(text + "[settings.rocblas]\nTORCH_BLAS_PREFER_HIPBLASLT = 0", encoding="utf-8")
    needs_the_setting = {"train": "if 'TORCH_BLAS_PREFER_HIPBLASLT' not in os.environ: raise Wrong('NaN')"}
    cli("run", "--matrix", "m.toml", *SELECTED, *HERE, env=faults(needs_the_setting))
    plain, rocblas = cells().values()
    assert statuses(plain)["train"] == "failed"
    assert statuses(rocblas)["train"] == "passed"
    assert rocblas["suite"] == "smoke"
    assert rocblas["settings_name"] == "rocblas"
    assert rocblas["settings"]["TORCH_BLAS_PREFER_HIPBLASLT"] == "0"


def test_suite_full_beats_the_files_checks(replica):
    publish(replica)
    Path("m.toml").write_text('[run]\nchecks = "numpy"', encoding="utf-8")
    env = faults({"conv2d[vae]": "raise Wrong('NaN')"})
    assert cli("run", "--matrix", "m.toml", *SELECTED, "--gfx", "gfx1151", "--suite", "full", env=env).returncode == 1
    assert statuses(only_cell())["conv2d[vae]"] == "failed"


def test_a_second_run_says_where_the_first_went_and_cannot_erase_its_failure(replica):
    publish(replica)
    cli("run", *SELECTED, *HERE, env=faults({"train": "raise Wrong('did not learn')"}))
    second = cli("run", *SELECTED, *HERE)
    assert second.returncode == 0
    (first,) = Path("reports/earlier-runs").iterdir()
    assert first.name in "".join(second.stdout.split())
    assert "did not learn" in next(first.glob("cells/*/cell.log")).read_text(encoding="utf-8")
    assert (first / "index.html").exists()
    gate = cli("qualify", "reports")
    assert gate.returncode == 1
    assert "did not learn" in gate.stdout


def test_a_wheelhouse_needs_no_network_and_refuses_an_altered_wheel(replica):
    publish(replica)
    assert cli("lock", *SELECTED, "--gfx", "gfx1151", "--download", "house").returncode == 0
    locked = only_cell()["lock"]["files"]
    replica.close()
    shutil.rmtree("cache")
    Path("house").rename("moved")
    assert cli("run", *SELECTED, *HERE, "--wheelhouse", "moved").returncode == 0
    assert only_cell()["status"] == "passed"
    assert only_cell()["lock"]["files"] == locked
    with next(Path("moved").rglob("torch-*.whl")).open("ab") as wheel:
        wheel.write(b"\0")
    assert cli("run", *SELECTED, *HERE, "--wheelhouse", "moved").returncode == 3
    assert "does not match its sha256" in only_cell()["reason"]
    assert statuses(only_cell())["tag"] == "skipped"


def test_two_runs_at_once_do_not_disturb_each_other_and_clean_keeps_their_files(replica, gpus):
    gpus("gfx1151", "gfx1151")
    publish(replica)
    go = Path("go").absolute()
    waiting = faults({"train": f"os.mkdir({str(go)!r})\nwhile os.path.exists({str(go)!r}): time.sleep(0.05)"})
    with start(command("run", *SELECTED, *HERE), waiting) as first:
        wait_for(go.exists)
        refused = cli("run", *SELECTED, *HERE)
        second = cli("run", *SELECTED, *HERE, "--out", "second", env=faults())
        cleaned = cli("clean")
        stored = list(Path("cache/store").iterdir())
        go.rmdir()
        first.communicate()
    assert refused.returncode == 2
    assert second.returncode == 0
    assert first.returncode == 0
    assert "under way" in cleaned.stdout
    assert len(stored) > 5
    assert len({(line["env"]["VIRTUAL_ENV"], *line["gpus"]) for line in trace()}) == 2


def test_clean_removes_what_this_tool_made_and_nothing_else(replica):
    publish(replica)
    theirs = [
        Path("cache", name) for name in ("notes.txt", "store/mine.whl", "venvs/mine/bin/python", "uv/CACHEDIR.TAG")
    ]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    cli("run", *SELECTED, *HERE, "--keep-venvs")
    cli("audit", *SELECTED, "--gfx", "gfx1151")

    def files():
        return {path for path in Path("cache").rglob("*") if path.is_file() and path.stat().st_size}

    before = files()
    assert "Would remove" in cli("clean", "--dry-run").stdout
    assert cli("clean", "--older-than", "1").returncode == 0
    assert files() == before
    cli("clean")
    assert {path.parent.name for path in files()} == {"history", "locked"}
    assert all(path.exists() for path in theirs)


@pytest.mark.parametrize(("free", "check"), [(5000, "host"), (100, "resolve")], ids=["for the set", "for one file"])
def test_too_little_disk_is_an_error_with_the_fix_before_any_download(replica, monkeypatch, free, check):
    publish(replica)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=free))
    assert main(["run", *SELECTED, *HERE]) == 3
    assert "rocm-matrix clean" in checks(only_cell())[check]["diagnosis"]["fix"]
    assert not list(Path("cache/store").glob("*/*.whl"))


def test_a_disk_that_fills_during_a_download_is_an_error_with_the_fix(replica, monkeypatch):
    publish(replica)
    opened = Path.open

    def full(path, mode="r", *arguments, **options):
        writes_a_piece_of_torch = path.name == "partial" and mode == "r+b" and "torch" in last()
        return opened(Path("/dev/full") if writes_a_piece_of_torch else path, mode, *arguments, **options)

    def last():
        return os.path.basename(replica.requests[-1][1])  # noqa: PTH119

    monkeypatch.setattr(Path, "open", full)
    assert main(["run", *SELECTED, *HERE]) == 3
    assert checks(only_cell())["install"]["diagnosis"]["kind"] == "disk-full"
