"""What the host does to a check, or the shell to an import, is an error and never the wheels' failure."""

from pathlib import Path

import pytest

from support import checks, on_linux, only_cell
from support.gpu_runs import ONE_CHECK, run
from support.scenario import SELECTED, publish

pytestmark = [on_linux, pytest.mark.slow, pytest.mark.usefixtures("one_gpu")]
ONE_CELL = [*SELECTED, "--gfx", "host", *ONE_CHECK]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("raise OSError(28, 'No space left on device')", "disk-full"),
        ("print('filesystem error: Disk quota exceeded', flush=True); os.abort()", "disk-full"),
        ("raise OSError(24, 'Too many open files')", "host-limit"),
        ("raise PermissionError(13, 'Permission denied', '/home/me/.cache/miopen')", "host-limit"),
        ("raise RuntimeError('MIOpen Error: stoul')", "miopen-compile"),
        ("print('MIOpen: type_traits file not found'); raise RuntimeError('no kernel')", "miopen-compile"),
        ("os.kill(os.getpid(), 15)", "killed"),
    ],
)
def test_a_check_that_the_host_stops_is_an_error(replica, fault, kind):
    publish(replica)
    run(*ONE_CELL, planted={"train": fault}, exit_code=3)
    train = checks(only_cell())["train"]
    assert train["status"] == "error"
    assert train["diagnosis"]["kind"] == kind


@pytest.mark.parametrize(
    "fault",
    [
        "raise PermissionError(13, 'Permission denied', '/venv/lib/site-packages/triton/bin/ld.lld')",
        "print('cannot cache a kernel: No space left on device'); raise Wrong('wrong values')",
    ],
)
def test_a_fault_of_the_wheels_in_the_same_words_still_fails(replica, fault):
    publish(replica)
    run(*ONE_CELL, planted={"train": fault}, exit_code=1)
    assert checks(only_cell())["train"]["status"] == "failed"


def test_a_project_command_that_is_killed_from_outside_is_an_error(replica):
    publish(replica)
    project = '[project]\ncommands = [["python", "-c", "import os; os.kill(os.getpid(), 9)"]]\n'
    Path("m.toml").write_text(f'[matrix]\nrocm = "7.14"\n{project}', encoding="utf-8")
    run("--matrix", "m.toml", *SELECTED, "--checks", "project", exit_code=3)
    assert "killed from outside" in only_cell()["reason"]


@pytest.mark.parametrize(
    ("needs", "status"),
    [("'TORCH_LOGS' not in os.environ", "error"), ("False", "failed")],
)
def test_an_import_is_an_error_only_if_it_works_without_the_shells_variable(replica, needs, status):
    publish(replica, code=f"assert {needs}")
    shell = {"TORCH_LOGS": "typo", "MIOPEN_FIND_MODE": "FAST", "HSA_ENABLE_SDMA": "0"}
    run(*ONE_CELL, env=shell, exit_code=3 if status == "error" else 1)
    tag = checks(only_cell())["tag"]
    assert tag["status"] == status
    assert (tag["diagnosis"]["fix"] == "Correct or unset TORCH_LOGS, and run again.") == (status == "error")
