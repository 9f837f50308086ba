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
    """Give this process's variables and these, with the checkout's rocm-matrix first on the path."""
    path = [str(ROOT / "pipeline")]
    if os.environ.get("PYTHONPATH"):
        path.append(os.environ["PYTHONPATH"])
    own = {name: str(value) for name, value in variables.items()}
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path), **own}


def with_kept_bytecode(cache):
    """Give variables under which a script uses the bytecode that rocm-matrix keeps for an environment without any."""
    kept = next(Path(cache).glob("bytecode/*"), None)
    if kept is None:
        return checkout_env()
    return checkout_env(PYTHONPYCACHEPREFIX=kept)


def timed(*command, env=None, cwd=None):
    """Run a command, and return its seconds and its standard output. A command that fails ends the benchmark."""
    words = [str(word) for word in command]
    started = time.perf_counter()
    ended = subprocess.run(words, env=env, cwd=cwd, capture_output=True, encoding="utf-8", check=False)
    seconds = time.perf_counter() - started
    if ended.returncode:
        sys.exit(f"{words} ended with {ended.returncode}:\n{ended.stdout}\n{ended.stderr}")
    return seconds, ended.stdout


def four_scripts(python, data, env=None):
    """Run the by-hand scripts. Returns their seconds in all, and the images per second that the last one prints."""
    total = 0
    for script in sorted((ROOT / "benchmarks" / "by_hand").glob("*.py")):
        seconds, output = timed(python, script, data, env=env)
        total += seconds
    return total, float(output.split()[-1])


def cell_in(out):
    """Read the result of a run's only cell."""
    results = json.loads((Path(out) / "results.json").read_text(encoding="utf-8"))
    (cell,) = results["cells"]
    return cell


def checks_in(out):
    """Read the checks of a run's only cell, by name."""
    return {check["name"]: check for check in cell_in(out)["checks"]}
