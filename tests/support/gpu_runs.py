"""Running cells on stand-in GPUs."""

from support import cli
from support.scenario import faults, trace

#: The least that still runs a check on the GPU.
ONE_CHECK = ["--checks", "train"]


def run(*options, planted=None, env=None, exit_code=0):
    """Run cells with these faults planted, and see that the command ends with `exit_code`."""
    ended = cli("run", *options, env=faults(planted) | (env or {}))
    assert ended.returncode == exit_code, ended.stdout + ended.stderr
    return ended


def gpus_used():
    """Give each list of the host's GPUs that a check saw."""
    return {tuple(line["gpus"]) for line in trace()}
