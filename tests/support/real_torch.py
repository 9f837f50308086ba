"""Running `check` on the environment with real torch, with faults planted in it."""

import os

from support import ROOT, cli, only_cell
from support.plants import plant


def planted(code):
    """Give the variables that run this code right after torch is imported."""
    return {"PYTHONPATH": os.pathsep.join([str(plant(code)), str(ROOT / "pipeline")])}


def check(python, *options, code="", exit_code=0, env=None):
    """Check an environment on the CPU, and return the cell's result."""
    ended = cli("check", "--env", python, "--gfx", "cpu", *options, env=planted(code) | (env or {}))
    assert ended.returncode == exit_code, ended.stdout + ended.stderr
    return only_cell()
