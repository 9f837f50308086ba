"""Runs whose output is lost, whose user has no home, or whose paths are unusual."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import child_env, cli, command, on_linux, only_cell, standins, statuses
from support.scenario import faults

pytestmark = [on_linux, pytest.mark.slow]
RUN = ["run", "--wheels", "dist", "--gfx", "gfx1151", "--checks", "train"]
WHEELS = standins.plain_set("2.7.0a0+gitbfd8155", "0.22.0+9eb57cd", None)
# As in a container that was started with a user id of its own.
WITHOUT_ACCOUNT = """
import pwd, sys

def unknown(user):
    raise KeyError(user)

pwd.getpwuid = unknown
from rocm_matrix.cli.main import main
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def one_gpu(gpus, replica):
    gpus("gfx1151")
    standins.write("dist", WHEELS)


def in_shell(arguments, redirection, env=None):
    line = f"set -o pipefail; {shlex.join(command(*arguments))} {redirection}"
    return subprocess.run(["bash", "-c", line], env=child_env(env), capture_output=True, encoding="utf-8", check=False)


@pytest.mark.parametrize("redirection", ["2>&1 | head -1", "<&- >&- 2>&-", ">/dev/full 2>&1"])
def test_lost_output_costs_neither_the_reports_nor_the_exit_code(redirection):
    assert in_shell(RUN, redirection, faults({"train": "raise Wrong('did not learn')"})).returncode == 1
    assert "did not learn" in only_cell()["reason"]
    assert Path("reports/index.html").exists()


def test_a_command_that_only_prints_does_not_succeed_on_a_full_disk():
    ended = in_shell(["list"], ">/dev/full")
    assert ended.returncode == 3
    assert ended.stderr.startswith("rocm-matrix: standard output cannot be written")


def test_a_command_that_only_prints_does_not_succeed_without_a_reader():
    assert in_shell(["list"], ">&-").returncode == 3


def test_a_user_without_a_home_gets_a_verdict(monkeypatch):
    folders = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "ROCM_MATRIX_CACHE")
    for name in (*folders, "USER", "LOGNAME", "UV_NO_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("UV_DEFAULT_INDEX", os.environ["PIP_INDEX_URL"])
    subprocess.run([sys.executable, "-c", WITHOUT_ACCOUNT, *RUN], env=child_env(), check=True)
    assert only_cell()["status"] == "passed"
    assert list(Path("tmp").glob("rocm-matrix-cache-*/history/*.json"))
    assert not Path("~").exists()


@pytest.mark.parametrize("utf8_mode", ["1", "0"])
def test_odd_characters_in_every_path_under_the_c_locale(utf8_mode):
    folder = Path("a#b:c ü日").absolute()
    standins.write(folder / "dist", WHEELS)
    (folder / "m.toml").write_text('[project]\ncommands = [["python", "-c", "import torch"]]', encoding="utf-8")
    options = ["--matrix", folder / "m.toml", "--cache", folder / "cache"]
    ended = cli(*RUN, *options, cwd=folder, env={"LC_ALL": "C", "PYTHONUTF8": utf8_mode})
    assert ended.returncode == 0, ended.stderr
    assert statuses(only_cell(folder / "reports"))["project[python]"] == "passed"
