"""A stand-in multi-arch set on a Windows host, in folders whose names have a space."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import cli, hosts, only_cell, standins
from support.environments import installed, make_venv, snapshot, start_python
from support.scenario import SELECTED, publish

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
FEW_CHECKS = ("--checks", "train")
NEW_TORCH = "2.12.0+rocm7.14.0"
HIPINFO = "device#  0\nName:  Stand-in 0\ngcnArchName:  gfx1151\n"


@pytest.fixture(autouse=True)
def windows_host(replica, tmp_path, monkeypatch):
    """The host is asked for its GPUs as a real one is, and a stand-in hipInfo lists one."""
    home = tmp_path / "Zoë Smith"
    hosts.program(tmp_path / "programs", "hipInfo", f"print({HIPINFO!r})")
    (home / "my temp").mkdir(parents=True)
    monkeypatch.chdir(home)
    monkeypatch.delenv("ROCM_MATRIX_SYSROOT")
    monkeypatch.setenv("PATH", str(tmp_path / "programs"), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(home / "my temp"))
    monkeypatch.setenv("ROCM_MATRIX_CACHE", str(home / "my cache"))
    monkeypatch.setenv("STANDIN_GPUS", "gfx1151")
    publish(replica, os="windows")


def succeed(*arguments):
    ended = cli(*arguments)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def test_a_set_is_tested_chosen_handed_over_taken_back_and_cleaned_away():
    succeed("run", *SELECTED, "--gfx", "host", "--suite", "smoke")
    cell = only_cell()
    assert cell["status"] == "passed"
    assert cell["os"] == "windows"
    assert cell["id"] in succeed("best")

    make_venv("my env", [standins.torch("2.7.0", hip=None, cuda="12.6", tag=standins.native("windows"))])
    before = snapshot("my env")
    succeed("use", cell["id"], "--env", "my env", "--yes")
    assert installed("my env") == cell["packages"]
    assert start_python("import torch; print(torch.__version__)", "my env") == NEW_TORCH

    succeed("use", "--undo", "--env", "my env")
    assert snapshot("my env") == before

    assert list(Path("my cache").rglob("*.whl"))
    succeed("clean")
    assert list(Path("my cache").rglob("*.whl")) == []


def test_setup_makes_an_environment_whose_torch_pip_and_uv_keep():
    succeed("setup", "--env", "new env", *SELECTED, *FEW_CHECKS, "--yes")
    assert only_cell("reports/after")["status"] == "passed"
    assert installed("new env")["torch"] == NEW_TORCH

    index = os.environ["PIP_INDEX_URL"]
    script = [
        r'call "new env\Scripts\activate.bat"',
        r'"new env\Scripts\pip.exe" install --upgrade torch || exit 1',
        f'"{find_uv_bin()}" pip install --python "new env" --no-cache --default-index {index} --upgrade torch',
    ]
    batch_file = hosts.put(".", "upgrade.cmd", "\n".join(script))
    ended = subprocess.run(["cmd", "/c", batch_file], capture_output=True, timeout=600, check=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert installed("new env")["torch"] == NEW_TORCH
