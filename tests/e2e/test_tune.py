"""`tune`, as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, cli, hosts, on_linux
from support.scenario import faults

# A benchmark of the stand-in torch, whose rate depends on the variables.
RATE = """
rate = 100 * (4 if os.environ.get("QUICK") or os.environ.get("SLOPPY") else 1)
rate /= 2 if os.environ.get("CUDA_LAUNCH_BLOCKING") else 1
metrics["benchmark"] = dict(unit="TFLOPS", work="w", samples=[rate], median=rate, spread=0)
"""
SLOPPY = "if os.environ.get('SLOPPY'): raise Wrong('wrong values: planted')"
NARROW = ["--gfx", "cpu", "--checks", "bench[gemm-float32],numpy"]


@pytest.fixture
def venv():
    """A venv with the stand-in torch."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    (site,) = Path("venv").glob("lib/*/site-packages")
    body = (ROOT / "tests/support/standin_torch.py").read_text(encoding="utf-8")
    hosts.put(site, "torch/__init__.py", f"{body}\n__version__ = '2.12.0'\n")
    return Path("venv")


def variable_in(venv, name):
    code = f"import os; print(os.environ.get({name!r}))"
    return subprocess.check_output([venv / "bin/python", "-c", code], encoding="utf-8").strip()


@on_linux
@pytest.mark.slow
def test_tune_keeps_what_helps_refuses_what_is_wrong_and_can_be_undone(venv):
    env = faults({"bench[gemm-float32]": RATE, "gemm[float16]": SLOPPY}) | {"CUDA_LAUNCH_BLOCKING": "1"}
    tries = ["--try", "SLOPPY=1", "--try", "QUICK=1", "--try", "IDLE=1"]
    ended = cli("tune", "--env", venv, *NARROW, *tries, "--apply", "--json", env=env)
    assert ended.returncode == 0, ended.stderr
    tuned = json.loads(ended.stdout)
    assert tuned["settings"] == {"QUICK": "1"}
    assert tuned["remove"] == ["CUDA_LAUNCH_BLOCKING"]
    (sloppy,) = (trial for trial in tuned["trials"] if "SLOPPY" in trial["settings"])
    assert "gemm[float16]" in sloppy["reason"]
    assert "Remove CUDA_LAUNCH_BLOCKING" in ended.stderr
    assert variable_in(venv, "QUICK") == "1"

    assert cli("use", "--undo", "--env", venv, "--yes").returncode == 0
    assert variable_in(venv, "QUICK") == "None"


@on_linux
def test_a_setting_that_makes_the_users_command_work_is_kept(venv):
    hosts.put(".", "main.sh", '[ "$NEEDED" = 1 ]')
    ended = cli("tune", "--env", venv, *NARROW, "--try", "NEEDED=1", "--", "sh", "main.sh")
    assert ended.returncode == 0, ended.stderr
    assert "it makes command pass" in ended.stdout
    assert "Keep: NEEDED=1" in ended.stdout
    assert variable_in(venv, "NEEDED") == "None"


@on_linux
def test_an_environment_without_torch_has_nothing_to_tune():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "empty"], check=True)
    ended = cli("tune", "--env", "empty", env={"OMP_NUM_THREADS": "1"})
    assert ended.returncode == 3
    assert "it is not installed" in ended.stderr
