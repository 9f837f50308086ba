"""A whole smoke cell on the CPU, with warm caches, beside venv + pip + the four scripts.

python benchmarks/cpu_cell.py CIFAR_FOLDER

PIP_FIND_LINKS should name a folder with a CPU wheel of torch, which both routes then install.
"""

import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from common import ROCM_MATRIX, checkout_env, four_scripts, timed


def main(data, rounds=3):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        cell = [
            *ROCM_MATRIX,
            "run",
            "--channel",
            "reference",
            "--suite",
            "smoke",
            "--data",
            data,
            "--out",
            work / "out",
        ]
        env = checkout_env(ROCM_MATRIX_CACHE=work / "cache")
        timed(*cell, env=env)
        packages = json.loads((work / "out/results.json").read_text(encoding="utf-8"))["cells"][0]["packages"]
        python = work / "venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
        ratios = []
        for _ in range(rounds):
            setup = timed(sys.executable, "-m", "venv", work / "venv")[0]
            setup += timed(python, "-m", "pip", "install", f"torch=={packages['torch']}", "numpy")[0]
            scripts, _ = four_scripts(python, data)
            shutil.rmtree(work / "venv")
            ours, _ = timed(*cell, env=env)
            ratios.append((setup + scripts) / ours)
            print(f"by hand {setup:.1f} + {scripts:.1f} s; the cell {ours:.1f} s: {ratios[-1]:.2f} times as fast")
        print(f"median: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
