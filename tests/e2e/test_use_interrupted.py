"""However `use` is cut off, the environment ends up wholly old or wholly new."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import child_env, command, on_linux, only_cell, standins
from support.environments import InProcess, make_venv, snapshot
from support.scenario import SELECTED, publish

pytestmark = on_linux
STATE = (".rocm-matrix", "__pycache__")

#: Runs the command, which sends itself a signal at the Nth audit event whose name and arguments hold a text.
SIGNALLING = """
import os, sys
from rocm_matrix.cli.main import main
number, event, text, count = int(sys.argv[1]), sys.argv[2], sys.argv[3], [int(sys.argv[4])]
def watch(name, arguments):
    if name == event and text in str(arguments):
        count[0] -= 1
        if count[0] == 0:
            open("signalled", "w").close()
            os.kill(os.getpid(), number)
sys.addaudithook(watch)
sys.exit(main(sys.argv[5:]))
"""
MOMENTS = {
    "before the staging folder": ("os.mkdir", "/1/new", 1),
    "as uv starts": ("subprocess.Popen", "--prefix", 1),
    "before the journal": ("os.rename", "pending.json", 1),
    "before the first rename": ("os.rename", "/old/", 1),
    "with some old files out": ("os.rename", "/old/", 9),
    "with all old files out": ("os.rename", "/new/", 1),
    "with some new files in": ("os.rename", "/new/", 15),
    "with some files edited": ("os.rename", "rocm-settings.env", 1),
    "as torch is verified": ("subprocess.Popen", "worker", 1),
    "before the commit": ("os.rename", "change.json", 1),
    "after the commit": ("os.rmdir", "/1/new", 1),
}


@pytest.fixture
def use(gpus, replica):
    """The arguments that switch a venv with an older set."""
    gpus("gfx1151")
    publish(replica)
    make_venv("env", [*standins.family_set("7.13.0"), standins.wheel("setuptools", "80")])
    assert InProcess("lock", *SELECTED, "--gfx", "host").code == 0
    return ["use", only_cell()["id"], "--env", "env", "--yes"]


def old_and_new(use):
    old = snapshot()
    assert InProcess(*use).code == 0
    new = snapshot(without=STATE)
    assert InProcess("use", "--undo", "--env", "env").code == 0
    return old, new


def interrupt(arguments, number, moment):
    Path("signalled").unlink(missing_ok=True)
    program = [sys.executable, "-c", SIGNALLING, str(int(number)), *map(str, MOMENTS[moment]), *arguments]
    ended = subprocess.run(program, env=child_env(), capture_output=True, timeout=120, check=False)
    assert Path("signalled").exists(), moment
    return ended.returncode


@pytest.mark.slow
@pytest.mark.exhaustive
def test_after_a_signal_at_any_moment_it_is_old_or_new_at_once(use):
    old, new = old_and_new(use)
    signals = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP] * 4
    for moment, number in zip(MOMENTS, signals, strict=False):
        exit_code = interrupt(use, number, moment)
        if moment == "after the commit":
            assert snapshot(without=STATE) == new
        else:
            assert exit_code == 3, moment
            assert snapshot() == old, moment


@pytest.mark.slow
def test_after_sigkill_at_any_moment_the_next_call_finishes_or_rolls_back(use):
    old, new = old_and_new(use)
    for position, moment in enumerate(MOMENTS):
        assert interrupt(use, signal.SIGKILL, moment) == -signal.SIGKILL
        if position % 2 == 0:
            assert InProcess(*use).code == 0, moment
            assert snapshot(without=STATE) == new, moment
        assert InProcess("use", "--undo", "--env", "env").code == 0
        assert snapshot() == old, moment


@pytest.mark.slow
def test_on_a_disk_that_fills_up_at_any_point(use):
    """The venv is on a small disk of its own, in a mount namespace that ends with the test."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("needs `unshare`, to mount a small disk")
    old, new = old_and_new(use)
    Path("env").rename("original")
    Path("env").mkdir()
    script = """
        mount -t tmpfs -o size=8m small env && cp -a original/. env/ || exit 99
        free=$(df -k --output=avail env | tail -1)
        head -c $((free - $0))K /dev/zero > env/filler
        "$@"; code=$?
        rm env/filler; rm -rf result; cp -a env result; exit $code
    """
    exit_codes = set()
    for free_kib in (0, 40, 300, 400, 4000):
        shell = ["unshare", "-rm", "sh", "-c", script, str(free_kib), *command(*use)]
        ended = subprocess.run(shell, env=child_env(), capture_output=True, encoding="utf-8", check=False)
        if ended.returncode == 99:
            pytest.skip("no small disk can be mounted here")
        exit_codes.add(ended.returncode)
        if ended.returncode == 0:
            assert snapshot("result", without=STATE) == new
        else:
            assert "No space left" in ended.stderr
            assert snapshot("result") == old
    assert exit_codes == {0, 3}
