"""Real runs of stand-in wheels on pretended hosts, for the tests of the gate and the workflows. No rate is measured."""

import contextlib
import io
import json
import platform
from pathlib import Path
from typing import NamedTuple

import msgspec
import pytest

from rocm_matrix.cli.main import main
from support import hosts
from support.results import rate

WRONG = "raise Wrong('a planted wrong value')"
NOT_CLAIMED = "raise NotClaimed('a planted absence')"


class Ended(NamedTuple):
    returncode: int
    stdout: str
    stderr: str


def reporting_rate(median, spread=0.01):
    """The code that makes a stand-in benchmark report this rate."""
    return f"metrics['benchmark'] = {msgspec.to_builtins(rate(median, spread))!r}"


def host_variables(folder, gpus, *, seen=None, faults=None):
    """The variables that make a command run as on a host with these GPUs. torch lists those that are `seen`."""
    return {
        "ROCM_MATRIX_SYSROOT": hosts.sysroot(Path(folder, "sysroot").absolute(), *gpus),
        "STANDIN_GPUS": ",".join(gpus if seen is None else seen),
        "STANDIN_FAULTS": json.dumps(faults or {}),
    }


def on_host(folder, *arguments, name="alpha", gpus=("gfx1151",), seen=None, faults=None, env=None):
    """Run a command in `folder`, as on the host of that name. It runs in this process, which saves the imports."""
    variables = host_variables(folder, gpus, seen=seen, faults=faults) | (env or {})
    stdout = io.StringIO()
    stderr = io.StringIO()
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        patch.chdir(folder)
        patch.setattr(platform, "node", lambda: name)
        for variable, value in variables.items():
            patch.setenv(variable, str(value))
        returncode = main([str(argument) for argument in arguments])
    return Ended(returncode, stdout.getvalue(), stderr.getvalue())
