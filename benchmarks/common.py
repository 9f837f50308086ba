"""Running and timing commands."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ROCM_MATRIX = [sys.executable, "-m", "rocm_matrix"]


def checkout_env(**variables):
    path = os.pathsep.join(filter(None, [str(ROOT / "pipeline"), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **{name: str(value) for name, value in variables.items()}}


def timed(*command, env=None, cwd=None):
    """Seconds and standard output. A command that fails ends the benchmark."""
    started = time.perf_counter()
    ended = subprocess.run(
        list(map(str, command)), env=env, cwd=cwd, capture_output=True, encoding="utf-8", check=False
    )
    if ended.returncode:
        sys.exit(f"{command} ended with {ended.returncode}:\n{ended.stdout}\n{ended.stderr}")
    return time.perf_counter() - started, ended.stdout


def four_scripts(python, data, env=None):
    """Their seconds in all, and the training script's images per second."""
    runs = [timed(python, script, data, env=env) for script in sorted((ROOT / "benchmarks" / "by_hand").glob("*.py"))]
    return sum(seconds for seconds, _ in runs), float(runs[-1][1].split()[-1])


def checks_in(out):
    (cell,) = json.loads((Path(out) / "results.json").read_text(encoding="utf-8"))["cells"]
    return {check["name"]: check for check in cell["checks"]}
