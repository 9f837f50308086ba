"""rocm-matrix beside the four by-hand scripts, on this Python's GPU.

python benchmarks/gpu.py CIFAR_FOLDER
"""

import statistics
import sys
import tempfile
from pathlib import Path

from common import ROCM_MATRIX, ROOT, checkout_env, checks_in, four_scripts, timed, with_kept_bytecode


def against_do_bench(rounds=7):
    """Print our GEMM rate over the one that Triton measures. They take turns, so that both see the same clocks."""
    sys.path.insert(0, str(ROOT / "pipeline"))
    from triton.testing import do_bench

    from rocm_matrix.probe import timed_work
    from rocm_matrix.probe.checks import benchmarks
    from rocm_matrix.probe.context import CheckContext

    gpu = CheckContext("cuda")
    for dtype in ("float32", "float16", "bfloat16"):
        product = timed_work.product(gpu, dtype)
        ratios = []
        for _ in range(rounds):
            ours = benchmarks.gemm(gpu, dtype)["benchmark"]["median"]
            milliseconds = do_bench(product.work, return_mode="median")
            theirs = product.flops / milliseconds / 1e9
            ratios.append(ours / theirs)
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
        print(f"GEMM {dtype}: {ours:.0f} TFLOPS, ours / do_bench {statistics.median(ratios):.3f} ({spread})")


def main(data):
    with tempfile.TemporaryDirectory() as out:
        cache = Path(out) / "cache"
        check = [*ROCM_MATRIX, "check", "--env", sys.executable, "--data", data, "--out", out]
        env = checkout_env(ROCM_MATRIX_CACHE=cache)
        timed(*check, "--suite", "smoke", env=env)  # Both sides start with the libraries in the page cache.
        smoke, _ = timed(*check, "--suite", "smoke", env=env)
        default, _ = timed(*check, env=env)
        checks = checks_in(out)
        compiling = checks["triton"]["seconds"] + checks["compile"]["seconds"]
        print(f"smoke {smoke:.1f} s; default {default:.1f} s, of which {compiling:.1f} s compile")
        our_rates = {
            "bench[train-cnn]": checks["bench[train-cnn]"]["benchmark"]["median"],
            "train, at batch 128": checks["train"]["metrics"]["images_per_second"],
        }

        # We keep bytecode for an environment that has none. pip would have given it to the scripts as well.
        routes = {"the four scripts": None, "the four scripts with bytecode": with_kept_bytecode(cache)}
        for route, variables in routes.items():
            by_hand, loader_rate = four_scripts(sys.executable, data, variables)
            print(f"{route}: {by_hand:.1f} s, {loader_rate:.0f} images/s")
            print(f"  smoke is {by_hand / smoke:.2f} times as fast")
            print(f"  the default suite, compiling aside, takes {(default - compiling) / by_hand:.2f} of their time")
            for name, rate in our_rates.items():
                print(f"  {name}: {rate:.0f} images/s, {rate / loader_rate:.1f} times theirs")
    against_do_bench()


if __name__ == "__main__":
    main(*sys.argv[1:])
