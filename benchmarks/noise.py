"""False alarms of `compare` on real repeated runs, and whether it catches a planted slowdown of 25%.

python benchmarks/noise.py PYTHON_WITH_TORCH OUT [COMPARISONS]
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from common import ROCM_MATRIX, checkout_env, timed

# Each product is followed by one of a third of its size: 4/3 of the time is 3/4 of the rate.
PLANT = """
import sys
if "worker" in sys.orig_argv:
    import torch
    real = torch.matmul
    torch.matmul = lambda a, b: (real(a, b), real(a[: len(a) // 24 * 8], b))[0]
"""


def main(python, folder, comparisons=20):
    out = Path(folder).absolute()
    (out / "planted").mkdir(parents=True, exist_ok=True)
    (out / "planted" / "sitecustomize.py").write_text(PLANT, encoding="utf-8")
    env = checkout_env(ROCM_MATRIX_CACHE=out / "cache")

    def run_and_compare(env):
        """Run the benchmarks, and compare them with the run before."""
        timed(*ROCM_MATRIX, "check", "--env", python, "--checks", "bench", "--out", out / "reports", env=env)
        ended = subprocess.run([*ROCM_MATRIX, "compare", "--json"], env=env, capture_output=True, check=False)
        return json.loads(ended.stdout or "{}")

    run_and_compare(env)
    sound = [run_and_compare(env) for _ in range(int(comparisons))]
    alarms = [comparison["summary"] for comparison in sound if comparison["exit_code"]]
    compared = sum(comparison["benchmarks_compared"] for comparison in sound)
    print(f"{len(alarms)} alarms in {len(sound)} comparisons of {compared} benchmark pairs", *alarms, sep="\n")

    path_with_plant = os.pathsep.join([str(out / "planted"), env["PYTHONPATH"]])
    planted = run_and_compare(env | {"PYTHONPATH": path_with_plant})
    print(f"planted slowdown: exit code {planted['exit_code']}", *planted["changes"], sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
