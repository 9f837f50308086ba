"""What checking the installed bytes and the cached bytecode adds to a warm `smoke` cell on real torch.

python benchmarks/warm_cell.py [ROUNDS]

The same command runs in turn as it is, and with those checks taken out. PIP_FIND_LINKS should name a folder with a
CPU wheel of torch.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from common import ROCM_MATRIX, checkout_env, timed

WITHOUT_CHECKS = """
import contextlib, runpy, types
from rocm_matrix.cell.stages import install as stage
from rocm_matrix.wheels import install
install.find_differences = install.wheel_contents = lambda *arguments: []
install.install_folders = lambda *arguments: types.SimpleNamespace(list_files=set)
stage.guarded_bytecode = contextlib.nullcontext
runpy.run_module("rocm_matrix")
"""


def warm_seconds(command, env):
    """Time the second of two runs, which finds its files in the page cache even on a host that evicts idle ones."""
    timed(*command, env=env)
    seconds, _ = timed(*command, env=env)
    return seconds


def main(rounds=11):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        cell = ["run", "--channel", "reference", "--suite", "smoke", "--out", work / "out"]
        env = checkout_env(ROCM_MATRIX_CACHE=work / "cache")
        ratios = []
        for _ in range(int(rounds)):
            checked = warm_seconds([*ROCM_MATRIX, *cell], env)
            unchecked = warm_seconds([sys.executable, "-c", WITHOUT_CHECKS, *cell], env)
            ratios.append(checked / unchecked)
            print(f"without the checks {unchecked:.1f} s; with them {checked:.1f} s: {ratios[-1]:.2f}")
        print(f"median: {statistics.median(ratios):.2f} times as long ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main(*sys.argv[1:])
