"""Runs that are killed or interrupted, and resuming them."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from support import cells, cli, command, is_gone, on_linux, only_cell, start, statuses, wait_for
from support.scenario import SELECTED, faults, hang, publish, two_releases

pytestmark = [on_linux, pytest.mark.slow, pytest.mark.usefixtures("one_gpu")]
HERE = ["--gfx", "gfx1151", "--suite", "smoke"]
# Files that appear as a run goes on. It is killed as soon as one does.
MOMENTS = ["reports/cells/rocm7_14-*/lock.json", "reports/cells/rocm7_14_1-*/pylock.toml"]
MORE_MOMENTS = [
    "reports/run.json",
    "reports/cells/rocm7_14-*/result.json",
    "cache/store/*/torch-*",
    "reports/cells/rocm7_14-*/pylock.toml",
    "cache/venvs/*/rocm-matrix.txt",
    "trace.jsonl",
    "reports/cells/rocm7_14_1-*/result.json",
]
# The second cell fails, and waits for the test before it does. So no kill can come after the end of the run.
SECOND_CELL_FAILS = """
if '7.14.1' in sys.modules['torch'].__version__:
    while not os.path.exists(os.environ['GO_ON']):
        time.sleep(0.05)
    raise Wrong('did not learn')
"""


def finished_results():
    """Read the cells' finished results, after checking that no JSON file is half written."""
    finished = {}
    for path in Path("reports").rglob("*.json"):
        content = json.loads(path.read_text(encoding="utf-8"))
        if path.name == "result.json" and content["finished"]:
            finished[path] = content
    return finished


@pytest.mark.parametrize("moment", [*MOMENTS, *(pytest.param(m, marks=pytest.mark.exhaustive) for m in MORE_MOMENTS)])
def test_a_run_that_is_killed_outright_resumes_to_the_same_statuses(replica, moment):
    options = [*two_releases(replica), *HERE]
    env = faults({"train": SECOND_CELL_FAILS}) | {"GO_ON": Path("go-on").absolute()}
    with start(command("run", *options), env) as process:
        wait_for(lambda: list(Path().glob(moment)))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not Path("reports/results.json").exists()
    before = finished_results()

    Path("go-on").touch()
    assert cli("run", *options, "--resume", env=env).returncode == 1
    assert [cell["status"] for cell in cells().values()] == ["passed", "failed"]
    assert [statuses(cell)["gemm[float16]"] for cell in cells().values()] == ["passed", "passed"]
    assert {path: finished_results()[path] for path in before} == before
    assert not list(Path("reports").rglob("*.partial"))


def test_ctrl_c_ends_parallel_cells(replica):
    with start(command("run", *two_releases(replica), *HERE, "-j", "2"), faults({"train": hang()})) as process:
        wait_for(Path("hanging").is_symlink)
        process.send_signal(signal.SIGINT)
        output = process.communicate()[0]
    assert process.returncode == 3, output
    assert {cell["status"] for cell in cells().values()} == {"error"}
    assert is_gone(Path("hanging").readlink().name)


def test_a_projects_command_dies_with_the_run_and_a_changed_project_runs_again(replica):
    publish(replica)
    Path("project").mkdir()
    Path("project/m.toml").write_text('[project]\ncommands = [["python", "test.py"]]', encoding="utf-8")
    script = Path("project/test.py")
    options = ["--matrix", "project/m.toml", *SELECTED, "--gfx", "gfx1151", "--checks", "project", "--resume"]

    script.write_text(f"import os, time; {hang()}", encoding="utf-8")
    with start(command("run", *options), stdin=subprocess.DEVNULL) as process:
        wait_for(Path("hanging").is_symlink)
        process.kill()
    assert wait_for(lambda: is_gone(Path("hanging").readlink().name), seconds=20)

    script.write_text("", encoding="utf-8")
    assert cli("run", *options).returncode == 0
    assert "gemm[float16]" not in statuses(only_cell())
    assert "Keeping 1 results" in cli("run", *options).stderr

    script.write_text("raise SystemExit(1)", encoding="utf-8")
    changed = cli("run", *options)
    assert "the project has changed" in changed.stderr
    assert changed.returncode == 1
