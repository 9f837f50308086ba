"""What an owner meets after a first command: the answers of `best`, and the commands that the output offers."""

import shlex
from pathlib import Path

import pytest

from rocm_matrix.environment.journal import COMMITTED, PENDING, STATE_FOLDER, UNDO
from rocm_matrix.results.storage import EARLIER_RUNS
from support import PYTHON, hosts, on_linux
from support.environments import InProcess, installed, make_venv
from support.results import RUN, cell, save
from support.scenario import SELECTED, publish


def checked_environment():
    return cell(rocm="env", channel="env", python=PYTHON, action="check", lock=None, uses={"text": "works"})


def test_best_on_a_passing_check_says_that_there_is_nothing_to_install():
    ended = InProcess("best", save(Path("reports"), checked_environment()))
    assert ended.code == 0
    assert "Your own environment passed on gfx1151" in ended.text
    assert "There is nothing to install" in ended.text
    assert "pip install" not in ended.text


def test_best_marks_a_set_that_was_only_locked_for_windows_and_names_its_driver():
    locked = cell("resolved", rocm="7.14", channel="multi-arch", os="windows", release="7.14.0")
    folder = save(Path("reports"), locked)
    ended = InProcess("best", folder)
    assert ended.code == 3
    assert "NOT TESTED" in ended.text
    assert "goes with ROCm 7.14.0" in ended.text
    assert "(powershell)" in ended.text
    assert "Best for" not in ended.text
    assert InProcess("best", folder, "--format", "pip").output.startswith("# NOT TESTED")


@on_linux
def test_after_a_check_replaced_a_run_its_commands_lead_to_that_run():
    save(Path("reports"), checked_environment())
    earlier = save(Path("reports", EARLIER_RUNS, RUN), cell("failed"))
    assert str(earlier) in InProcess("bug-report", "reports").text
    assert InProcess("bug-report", earlier).code == 0

    used = InProcess("use", "best", "--from", "reports", "--env", make_venv())
    assert used.code == 3
    assert "Leave out --from" in used.text


@pytest.mark.parametrize("journal", [[PENDING], [UNDO, COMMITTED]])
def test_an_environment_that_a_kill_left_half_changed_gets_no_verdict(journal):
    venv = make_venv()
    for name in journal:
        hosts.put(venv / STATE_FOLDER / "1", name, "{}")
    for command in ("check", "tune", "audit"):
        ended = InProcess(command, "--env", venv)
        assert ended.code == 3
        assert "rocm-matrix use --undo --env env" in ended.text


@on_linux
@pytest.mark.slow
def test_the_offered_command_works_where_the_best_set_fails_some_uses(replica, gpus):
    gpus("gfx1151")
    publish(replica, code="FAULTS['train'] = 'raise Wrong(\"did not learn\")'")
    ended = InProcess("run", *SELECTED, "--gfx", "gfx1151")
    assert "Note: no set passed every check" in ended.text
    offered = ended.output.partition("To install it anyway: rocm-matrix ")[2].splitlines()[0]

    used = InProcess(*shlex.split(offered.replace("PATH", str(make_venv()))), "--yes")
    assert used.code == 0, used.output
    assert "has NOT passed" in used.text
    assert installed()["torch"] == "2.12.0+rocm7.14.0"


def test_best_refuses_a_results_file_that_it_cannot_read():
    hosts.put("reports", "results.json", "{")
    ended = InProcess("best", "reports")
    assert ended.code == 2
    assert "results.json: damaged" in ended.text
