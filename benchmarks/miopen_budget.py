"""Estimate how long the suites take where MIOpen searches for each new problem, and how long their longest kernel is.

python benchmarks/miopen_budget.py PYTHON_WITH_CPU_TORCH

It runs the default suite on the tests' ROCm-like torch, as a GPU of two compute units. That needs g++, and
TESTS_HIP_LIBRARY as in `.ci/run`. docs/performance.md gives the method. It exits with 1 if a budget is exceeded.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import ROOT, checkout_env, timed

sys.path[:0] = [str(ROOT / "pipeline"), str(ROOT / "tests")]
from rocm_matrix.cell.suite import select_checks
from support import rocm_like

SECONDS_PER_PROBLEM = 1
SECONDS_PER_LAUNCH = 30e-6
#: One solver unfolds and multiplies each image, and the search runs it eight times.
LAUNCHES_PER_IMAGE = 2 * 8
#: For installing, starting workers, compiling with Triton, and measuring a cliff again, none of which runs here.
UNMEASURED_SECONDS = 90
#: The uses that narrow the default suite, and the seconds that it may then take.
BUDGETS = {"setup --for image": (("image",), 300), "the default suite": ((), 600)}
#: Half of what Windows allows.
MOST_KERNEL_SECONDS = 1


def names_of(uses):
    """List the checks of the default suite that do work on one GPU. An exit check would outlive its turn."""
    return [spec.name for spec in select_checks("default", (), uses=uses) if spec.gpus < 2 and spec.base_name != "exit"]


def record_default_suite(torch_python, folder):
    python, variables = rocm_like.ready(folder, torch_python, rocm_like.Host("gfx1103", compute_units=2))
    script = Path(__file__).with_name("device_work.py")
    _, output = timed(python, script, *names_of(()), env=checkout_env(OMP_NUM_THREADS=1, **variables))
    return json.loads(output.splitlines()[-1])


def fits_budget(title, records, budget):
    problems = {problem: images for record in records for problem, images in record["problems"].items()}
    launches = LAUNCHES_PER_IMAGE * sum(problems.values())
    parts = {
        f"{len(problems)} problems": len(problems) * SECONDS_PER_PROBLEM,
        f"{launches:,} launches": launches * SECONDS_PER_LAUNCH,
        f"{len(records)} checks on one CPU core": sum(record["seconds"] for record in records),
        "allowed for the rest": UNMEASURED_SECONDS,
    }
    total = sum(parts.values())
    print(f"{title}: {total:.0f} s of {budget} s")
    for part, seconds in parts.items():
        print(f"  {seconds:4.0f} s  {part}")
    return total <= budget


def fits_watchdog(records):
    longest = sorted(((*record["longest"], name) for name, record in records.items()), reverse=True)
    print(f"The longest kernels on two compute units, where {MOST_KERNEL_SECONDS} s is allowed:")
    for seconds, call, name in longest[:5]:
        print(f"  {seconds:.2f} s  {name}: {call}")
    return longest[0][0] <= MOST_KERNEL_SECONDS


def all_ran_to_their_end(records):
    """A check that stopped early has not shown all its work."""
    stopped = {name: record for name, record in records.items() if record["outcome"] in ("wrong", "raised", "memory")}
    for name, record in stopped.items():
        print(f"{name} stopped early: {record['message']}")
    return not stopped


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", help="a Python that has CPU torch")
    parser.add_argument("--build", metavar="FOLDER", help="keeps the ROCm-like torch between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        records = record_default_suite(options.python, options.build or folder)

    verdicts = [all_ran_to_their_end(records)]
    for title, (uses, budget) in BUDGETS.items():
        verdicts.append(fits_budget(title, [records[name] for name in names_of(uses)], budget))
    verdicts.append(fits_watchdog(records))
    slowest = sorted(records, key=lambda name: records[name]["seconds"], reverse=True)[:8]
    print("Most time on the CPU: " + ", ".join(f"{name} {records[name]['seconds']:.0f} s" for name in slowest))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
