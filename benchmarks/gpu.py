"""rocm-matrix beside the four by-hand scripts, on this Python's GPU.

python benchmarks/gpu.py CIFAR_FOLDER
"""

import statistics
import sys
import tempfile
from pathlib import Path

from common import ROCM_MATRIX, ROOT, checkout_env, checks_in, four_scripts, timed


def against_do_bench(rounds=7):
    """Our GEMM figure over Triton's, taking turns so that both see the same clocks."""
    sys.path.insert(0, str(ROOT / "pipeline"))
    import torch
    from triton.testing import do_bench

    from rocm_matrix.probe.checks import benchmarks
    from rocm_matrix.probe.context import CheckContext

    for dtype in ("float32", "float16", "bfloat16"):
        ratios = []
        for _ in range(rounds):
            ours = benchmarks.gemm(CheckContext("cuda"), dtype)["benchmark"]
            size = int(ours["work"].partition("x")[0])
            a, b = (torch.randn(size, size, device="cuda", dtype=getattr(torch, dtype)) for _ in range(2))
            theirs = 2 * size**3 / do_bench(lambda a=a, b=b: a @ b, return_mode="median") / 1e9
            ratios.append(ours["median"] / theirs)
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
        print(f"GEMM {dtype}: {ours['median']:.0f} TFLOPS, ours / do_bench {statistics.median(ratios):.3f} ({spread})")


def main(data):
    with tempfile.TemporaryDirectory() as out:
        check = [*ROCM_MATRIX, "check", "--env", sys.executable, "--data", data, "--out", out]
        env = checkout_env(ROCM_MATRIX_CACHE=f"{out}/cache")
        timed(*check, "--suite", "smoke", env=env)  # Both sides start with the libraries in the page cache.
        smoke, _ = timed(*check, "--suite", "smoke", env=env)
        default, _ = timed(*check, env=env)
        checks = checks_in(out)
        compiling = checks["triton"]["seconds"] + checks["compile"]["seconds"]
        rates = checks["bench[train-cnn]"]["benchmark"]["median"], checks["train"]["metrics"]["images_per_second"]
        print(f"smoke {smoke:.1f} s; default {default:.1f} s, of which {compiling:.1f} s compile")
        routes = {"the four scripts": None}
        # We keep bytecode for an environment that has none. pip would have given it to the scripts as well.
        for bytecode in Path(out).glob("cache/bytecode/*"):
            routes["the four scripts with bytecode"] = checkout_env(PYTHONPYCACHEPREFIX=bytecode)
        for route, variables in routes.items():
            by_hand, loader_rate = four_scripts(sys.executable, data, variables)
            print(f"{route}: {by_hand:.1f} s, {loader_rate:.0f} images/s")
            print(f"  smoke is {by_hand / smoke:.2f} times as fast")
            print(f"  the default suite, compiling aside, takes {(default - compiling) / by_hand:.2f} of their time")
            for name, rate in zip(("bench[train-cnn]", "train, at batch 128"), rates, strict=True):
                print(f"  {name}: {rate:.0f} images/s, {rate / loader_rate:.1f} times theirs")
    against_do_bench()


if __name__ == "__main__":
    main(*sys.argv[1:])
