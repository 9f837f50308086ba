"""Real runs of stand-in wheels on pretended hosts, for the tests of the gate and the workflows. No rate is measured."""

import json
import os
from pathlib import Path

import msgspec

from support import ROOT, cli, hosts
from support.results import rate

_RENAME_HOST = "import os, platform\nplatform.node = lambda: os.environ['TESTS_HOST_NAME']\n"
WRONG = "raise Wrong('a planted wrong value')"
NOT_CLAIMED = "raise NotClaimed('a planted absence')"


def reporting_rate(median, spread=0.01):
    """The code that makes a stand-in benchmark report this rate."""
    return f"metrics['benchmark'] = {msgspec.to_builtins(rate(median, spread))!r}"


def host_variables(folder, name, gpus, *, seen=None, faults=None):
    """The variables that make a command run as on a host of this name, with these GPUs. torch lists those `seen`."""
    startup = hosts.put(folder, "startup/sitecustomize.py", _RENAME_HOST).parent.absolute()
    return {
        "TESTS_HOST_NAME": name,
        "PYTHONPATH": os.pathsep.join([str(ROOT / "pipeline"), str(startup)]),
        "ROCM_MATRIX_SYSROOT": hosts.sysroot(Path(folder, "sysroot").absolute(), *gpus),
        "STANDIN_GPUS": ",".join(gpus if seen is None else seen),
        "STANDIN_FAULTS": json.dumps(faults or {}),
    }


def on_host(folder, *arguments, name="alpha", gpus=("gfx1151",), seen=None, faults=None, env=None):
    """Run a command in `folder`, as on that host."""
    variables = host_variables(folder, name, gpus, seen=seen, faults=faults)
    return cli(*arguments, cwd=folder, env=variables | (env or {}))
