"""How a run's processor time grows with the JUnit cases of a project.

    python benchmarks/project_cases.py [CASES]

It runs one cell of stand-in wheels, whose command only hands in a JUnit file: of no cases, of CASES (3,000 by
default) and of ten times as many. One case in 50 fails. The time of the run without cases is subtracted.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "pipeline"), str(ROOT / "tests")]

from common import cell_in
from support import PYTHON, hosts, standins
from support.environments import InProcess

MATRIX = """
[local.standin]
wheels = "wheels"
[run]
checks = ["project"]
data = "generated"
[project]
commands = [["python", "-c", "import shutil, sys; shutil.copy('cases.xml', sys.argv[1])", "{junit}"]]
"""
#: The short runs are repeated, since their difference is small beside the noise of one run.
SHORT_RUNS = 4


def prepare():
    """Fill the current folder with a host, wheels and a matrix file that need no network."""
    hosts.sysroot("sysroot", "gfx1151")
    wheels = [*standins.plain_set("2.9.1+rocm7.2.0", "0.24.0+rocm7.2.0", "2.9.0+rocm7.2.0")]
    wheels += [standins.wheel(name, "3.0") for name in ("numpy", "filelock", "setuptools")]
    standins.write("wheels", wheels)
    Path("m.toml").write_text(MATRIX, encoding="utf-8")
    os.environ.update(ROCM_MATRIX_SYSROOT=str(Path("sysroot").absolute()), STANDIN_GPUS="gfx1151")


def write_cases(count):
    cases = []
    for number in range(count):
        failure = ""
        if number % 50 == 0:
            failure = f'<failure message="assert {number} == 1">AssertionError</failure>'
        cases.append(f'<testcase classname="tests.test_a" name="test_{number}" time="0.01">{failure}</testcase>')
    Path("cases.xml").write_text(f"<testsuite>{''.join(cases)}</testsuite>", encoding="utf-8")


def seconds(count, runs):
    """Give this process's mean processor time for a run, which leaves out that of uv and of the worker."""
    write_cases(count)
    rounds = []
    for number in range(runs):
        out = f"reports-{count}-{number}"
        began = time.process_time()
        ended = InProcess("run", "--matrix", "m.toml", "--python", PYTHON, "--cache", f"{out}-cache", "--out", out)
        rounds.append(time.process_time() - began)
        recorded = [check for check in cell_in(out)["checks"] if "test_a" in check["name"]]
        if ended.code not in (0, 1) or len(recorded) != count:
            sys.exit(ended.output[-3000:])
    return statistics.mean(rounds)


def main():
    few = int(sys.argv[1]) if len(sys.argv) > 1 else 3000
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        tempfile.tempdir = scratch  # The GPU locks lie there, and the stand-in must not wait for a real GPU.
        prepare()
        seconds(1, 1)  # This pays for the imports.
        without_cases = seconds(0, SHORT_RUNS)
        small = seconds(few, SHORT_RUNS) - without_cases
        large = seconds(10 * few, 1) - without_cases
        os.chdir(ROOT)
    print(f"a run without cases: {without_cases:.2f} s")
    print(f"{few} cases add {small:.2f} s")
    print(f"{10 * few} cases add {large:.2f} s")
    print(f"ratio: {large / small:.1f} (linear: 10)")


if __name__ == "__main__":
    main()
