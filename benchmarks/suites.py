"""The time of each suite on this Python's GPU, against its target.

python benchmarks/suites.py [SUITE...]

`smoke` is held against a process that only imports torch and runs two kernels. The two take turns.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from common import ROCM_MATRIX, checkout_env, checks_in, timed, with_kept_bytecode

MOST_SECONDS = {"default": 60, "full": 300}
MOST_SMOKE_RATIO = 2
SMOKE_ROUNDS = 3
FLOOR = """
import torch
matrix = torch.randn(4096, 4096, device="cuda", dtype=torch.float16)
images = torch.randn(32, 64, 64, 64, device="cuda", dtype=torch.float16)
matrix @ matrix
torch.nn.functional.conv2d(images, torch.randn(128, 64, 3, 3, device="cuda", dtype=torch.float16), padding=1)
torch.cuda.synchronize()
"""


def run_suite(suite, out):
    """Run a suite, and return its seconds. Its kernel caches are empty, so all compiling counts."""
    command = [*ROCM_MATRIX, "check", "--env", sys.executable, "--suite", suite, "--out", out]
    seconds, _ = timed(*command, env=checkout_env(ROCM_MATRIX_CACHE=out / "cache"))
    return seconds


def print_where_the_time_went(seconds, out):
    by_family = {}
    for name, check in checks_in(out).items():
        family = name.partition("[")[0]
        by_family[family] = by_family.get(family, 0) + check["seconds"]
        if check["status"] not in ("passed", "skipped"):
            print(f"  {check['status']}: {name}: {check['message']}")
    by_family["outside the checks"] = seconds - sum(by_family.values())
    slowest = sorted(by_family, key=by_family.get, reverse=True)[:10]
    print("  " + ", ".join(f"{family} {by_family[family]:.1f} s" for family in slowest))


def measure_smoke(out):
    floor_env = with_kept_bytecode(out / "cache")
    ratios = []
    for _ in range(SMOKE_ROUNDS):
        floor, _ = timed(sys.executable, "-c", FLOOR, env=floor_env)
        seconds = run_suite("smoke", out)
        ratios.append(seconds / floor)
        print(f"smoke: {seconds:.1f} s, and the floor {floor:.1f} s")
    print(f"smoke: {statistics.median(ratios):.2f} times the floor, where the limit is {MOST_SMOKE_RATIO}")
    print_where_the_time_went(seconds, out)


def measure_suite(suite, out):
    seconds = run_suite(suite, out)
    print(f"{suite}: {seconds:.1f} s, where the limit is {MOST_SECONDS[suite]} s")
    print_where_the_time_went(seconds, out)


def main(suites):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        first = run_suite("smoke", out)
        print(f"a first smoke run, which fills the page cache and writes bytecode: {first:.1f} s")
        for suite in suites:
            if suite == "smoke":
                measure_smoke(out)
            else:
                measure_suite(suite, out)


if __name__ == "__main__":
    main(sys.argv[1:] or ["smoke", "default", "full"])
