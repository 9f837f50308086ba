"""`check --env` on environments that hold the wrong torch, or none."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import checks, cli, only_cell, statuses
from support.real_torch import check

pytestmark = pytest.mark.slow


def test_a_cpu_torch_fails_where_a_gpu_is_named(torch_env):
    ended = cli("check", "--env", torch_env, "--gfx", "gfx1151", "--checks", "numpy")
    assert ended.returncode == 1
    assert statuses(only_cell())["tag"] == "failed"


def test_a_cpu_torch_fails_on_a_host_with_a_gpu_unless_the_cpu_is_named(torch_env, gpus):
    gpus("gfx1100")
    ended = cli("check", "--env", torch_env.parents[1], "--checks", "numpy")
    assert ended.returncode == 1
    assert only_cell()["gfx"] == "gfx1100"
    assert checks(only_cell())["tag"]["diagnosis"]["kind"] == "wrong-torch-build"
    assert check(torch_env, "--checks", "numpy")["device"]["gfx"] == "cpu"


def test_an_environment_without_torch_of_its_own_says_so(torch_env):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    assert "not installed" in checks(check("bare", exit_code=1))["tag"]["diagnosis"]["cause"]

    borrowed = next(torch_env.parents[1].rglob("site-packages"))
    own = next(Path("bare").rglob("site-packages"))
    (own / "borrowed.pth").write_text(str(borrowed), encoding="utf-8")
    assert "outside this environment" in check("bare", "--checks", "numpy")["notes"][0]
