"""The reference cell on the CPU, with warm caches: its default suite, and `smoke` beside the by-hand route.

python benchmarks/cpu_cell.py [CIFAR_FOLDER]

Without a folder, only the default suite is timed. PIP_FIND_LINKS should name a folder with a CPU wheel of torch,
which both routes then install.
"""

import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from common import ROCM_MATRIX, cell_in, checkout_env, four_scripts, timed

MOST_DEFAULT_SECONDS = 120
ROUNDS = 3


def run_cell(work, *options):
    command = [*ROCM_MATRIX, "run", "--channel", "reference", "--out", work / "out", *options]
    seconds, _ = timed(*command, env=checkout_env(ROCM_MATRIX_CACHE=work / "cache"))
    return seconds


def by_hand(work, torch_version, data):
    """Return the seconds to make a venv with pip, and those of the four scripts."""
    venv = work / "venv"
    python = venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    creating, _ = timed(sys.executable, "-m", "venv", venv)
    installing, _ = timed(python, "-m", "pip", "install", f"torch=={torch_version}", "numpy")
    scripts, _ = four_scripts(python, data)
    shutil.rmtree(venv)
    return creating + installing, scripts


def compare_smoke(work, data):
    torch_version = cell_in(work / "out")["packages"]["torch"]
    ratios = []
    for _ in range(ROUNDS):
        setup, scripts = by_hand(work, torch_version, data)
        ours = run_cell(work, "--suite", "smoke", "--data", data)
        ratios.append((setup + scripts) / ours)
        print(f"by hand {setup:.1f} + {scripts:.1f} s; the cell {ours:.1f} s: {ratios[-1]:.2f} times as fast")
    print(f"median: {statistics.median(ratios):.2f}")


def main(data=None):
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        run_cell(work, "--suite", "smoke")
        seconds = run_cell(work)
        print(f"the default suite on {os.cpu_count()} cores: {seconds:.0f} s; the limit is {MOST_DEFAULT_SECONDS} s")
        if data:
            compare_smoke(work, data)


if __name__ == "__main__":
    main(*sys.argv[1:])
