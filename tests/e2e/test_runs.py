"""Resuming, wheelhouses, the disk, and two runs at once."""

import json
import os
import shutil
import signal
import types
from pathlib import Path

import pytest

from rocm_matrix.cli.main import main
from support import cells, checks, cli, command, is_gone, on_linux, only_cell, start, statuses, wait_for
from support.scenario import SELECTED, faults, hang, publish, trace, two_releases

pytestmark = on_linux
HERE = ["--gfx", "gfx1151", "--suite", "smoke"]
MOMENTS = [
    "reports/run.json",
    "reports/cells/rocm7_14-*/result.json",
    "reports/cells/rocm7_14-*/lock.json",
    "cache/store/*/torch-*",
    "reports/cells/rocm7_14-*/pylock.toml",
    "cache/venvs/*/rocm-matrix.txt",
    "trace.jsonl",
    "reports/cells/rocm7_14_1-*/result.json",
    "reports/cells/rocm7_14_1-*/pylock.toml",
    "reports/results.json",
]


@pytest.fixture(autouse=True)
def one_gpu(gpus):
    gpus("gfx1151")


@pytest.mark.parametrize("moment", [*MOMENTS[::2], *(pytest.param(m, marks=pytest.mark.slow) for m in MOMENTS[1::2])])
def test_a_run_that_is_killed_outright_resumes_to_the_same_statuses(replica, moment):
    options = [*two_releases(replica), *HERE]
    env = faults({"train": "if '7.14.1' in sys.modules['torch'].__version__: raise Wrong('did not learn')"})
    with start(command("run", *options), env) as process:
        wait_for(lambda: list(Path().glob(moment)))
        process.kill()
    for path in Path("reports").rglob("*.json"):
        json.loads(path.read_text(encoding="utf-8"))
    finished = [
        p for p in Path("reports").rglob("result.json") if json.loads(p.read_text(encoding="utf-8"))["finished"]
    ]
    kept = [path.read_bytes() for path in finished]
    assert cli("run", *options, "--resume", env=env).returncode == 1
    assert [(cell["status"], statuses(cell)["gemm[float16]"]) for cell in cells().values()] == [
        *(("passed", "passed"), ("failed", "passed"))
    ]
    assert ([path.read_bytes() for path in finished], list(Path("reports").rglob("*.partial"))) == (kept, [])


def test_another_command_cannot_resume_a_run_or_cost_its_results(replica):
    publish(replica)
    cli("run", *SELECTED, *HERE)
    ended = cli("run", *SELECTED, "--gfx", "gfx1151", "--resume")
    assert (ended.returncode, "--resume" in ended.stderr, only_cell()["status"]) == (2, True, "passed")


def test_ctrl_c_ends_parallel_cells(replica):
    with start(command("run", *two_releases(replica), *HERE, "-j", "2"), faults({"train": hang()})) as process:
        wait_for(Path("hanging").is_symlink)
        process.send_signal(signal.SIGINT)
        output = process.communicate()[0]
    assert (process.returncode, {cell["status"] for cell in cells().values()}) == (3, {"error"}), output
    assert is_gone(Path("hanging").readlink().name)


def test_a_wheelhouse_needs_no_network_and_refuses_an_altered_wheel(replica):
    publish(replica)
    assert cli("lock", *SELECTED, "--gfx", "gfx1151", "--download", "house").returncode == 0
    locked = only_cell()["lock"]["files"]
    replica.close()
    shutil.rmtree("cache")
    Path("house").rename("moved")
    assert cli("run", *SELECTED, *HERE, "--wheelhouse", "moved").returncode == 0
    assert (only_cell()["status"], only_cell()["lock"]["files"]) == ("passed", locked)
    with next(Path("moved").rglob("torch-*.whl")).open("ab") as wheel:
        wheel.write(b"\0")
    assert cli("run", *SELECTED, *HERE, "--wheelhouse", "moved").returncode == 3
    assert ("does not match its sha256" in only_cell()["reason"], statuses(only_cell())["tag"]) == (True, "skipped")


def test_two_runs_at_once_do_not_disturb_each_other_and_clean_spares_them(replica, gpus):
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
    assert (refused.returncode, second.returncode, first.returncode) == (2, 0, 0)
    assert ("under way" in cleaned.stdout, len(stored) > 5) == (True, True)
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
    assert ("Would remove" in cli("clean", "--dry-run").stdout, cli("clean", "--older-than", "1").returncode) == (
        True,
        0,
    )
    assert files() == before
    cli("clean")
    assert ({path.parent.name for path in files()}, all(path.exists() for path in theirs)) == ({"history"}, True)


def test_too_little_disk_is_an_error_with_the_fix_before_any_download(replica, monkeypatch):
    publish(replica)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1000))
    assert main(["run", *SELECTED, *HERE]) == 3
    assert "rocm-matrix clean" in checks(only_cell())["host"]["diagnosis"]["fix"]
    assert not list(Path("cache/store").glob("*/*.whl"))


def test_a_disk_that_fills_during_a_download_is_an_error_with_the_fix(replica, monkeypatch):
    publish(replica)
    opened = Path.open

    def full(path, *arguments, **options):
        return opened(
            Path("/dev/full") if path.name == "partial" and "torch" in last() else path, *arguments, **options
        )

    def last():
        return os.path.basename(replica.requests[-1][1])  # noqa: PTH119

    monkeypatch.setattr(Path, "open", full)
    assert main(["run", *SELECTED, *HERE]) == 3
    assert checks(only_cell())["install"]["diagnosis"]["kind"] == "disk-full"
