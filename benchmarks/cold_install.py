"""A cold download and install, beside `uv pip install`, from a server that limits each connection.

python benchmarks/cold_install.py [MEGABYTES_PER_SECOND]

The wheels are stand-ins on a loopback server, filled with random bytes: one large torch and a few smaller wheels.
Our time is that of a whole `run --checks tag`, which also chooses the set, imports it and writes the reports.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

from common import ROCM_MATRIX, ROOT, checkout_env, timed

sys.path.insert(0, str(ROOT / "tests"))
from support import PYTHON, hosts, standins
from support.replica import PYTORCH, USER_INDEX, Replica

INDEX = PYTORCH.format("rocm7.2")
PACKAGES = ("torch", "torchvision", "torchaudio", "numpy", "setuptools")
MEGABYTES = {"torch": 160, "triton-rocm": 40, "torchvision": 4, "torchaudio": 2, "numpy": 16}


def ballast(name):
    return {f"{name.replace('-', '_')}/ballast": os.urandom(MEGABYTES[name] * 1_000_000)}


def with_ballast(name, version):
    return standins.wheel(name, version, {f"{name.replace('-', '_')}/__init__.py": "", **ballast(name)})


def publish(replica):
    torch = standins.torch("2.10.0+rocm7.2", requires=["triton-rocm==3.6.0"], files=ballast("torch"))
    others = {"torchvision": "0.25.0+rocm7.2", "torchaudio": "2.10.0+rocm7.2", "triton-rocm": "3.6.0"}
    wheel_set = [torch, *(with_ballast(name, version) for name, version in others.items())]
    wheel_set = [(name, make()) for name, make in wheel_set]
    replica.publish(INDEX, wheel_set)
    small = [standins.wheel(name, "80.0") for name in ("filelock", "setuptools")]
    replica.publish(USER_INDEX, [with_ballast("numpy", "2.0"), *small])
    replica.publish(USER_INDEX, wheel_set)  # uv knows nothing of the mirror, so it finds the same files here.


def clean_env(work, replica):
    env = {name: value for name, value in checkout_env().items() if not name.startswith(("PIP_", "UV_"))}
    return env | {
        "PIP_CONFIG_FILE": os.devnull,
        "ROCM_MATRIX_CACHE": str(work / "cache"),
        "ROCM_MATRIX_MIRROR": replica.url,
        "ROCM_MATRIX_SYSROOT": str(work / "sysroot"),
        "STANDIN_GPUS": "gfx1151",
        "UV_CACHE_DIR": str(work / "uv"),
        "UV_DEFAULT_INDEX": f"{replica.url}/{USER_INDEX}",
        "UV_NO_CONFIG": "1",
    }


def megabytes_sent(replica):
    """Return what the server has sent since the last call."""
    total = sum(replica.sent.values())
    replica.sent.clear()
    return total / 1e6


def one_round(replica):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        hosts.sysroot(work / "sysroot", "gfx1151")
        env = clean_env(work, replica)
        timed(find_uv_bin(), "venv", f"--python={sys.executable}", work / "venv", env=env)
        theirs, _ = timed(find_uv_bin(), "pip", "install", f"--python={work / 'venv'}", *PACKAGES, env=env, cwd=work)
        their_megabytes = megabytes_sent(replica)
        cell = ["--rocm", "7.2", "--channel", "pytorch", "--gfx", "gfx1151", "--python", PYTHON]
        ours, _ = timed(*ROCM_MATRIX, "run", *cell, "--checks", "tag", env=env, cwd=work)
    print(f"uv pip install: {theirs:.1f} s, {their_megabytes:.0f} MB")
    print(f"rocm-matrix: {ours:.1f} s, {megabytes_sent(replica):.0f} MB: {ours / theirs:.2f}")
    return ours / theirs


def main(megabytes_per_second=8, rounds=3):
    replica = Replica()
    publish(replica)
    replica.bytes_per_second = int(float(megabytes_per_second) * 1_000_000)
    ratios = [one_round(replica) for _ in range(int(rounds))]
    print(f"median: {statistics.median(ratios):.2f} of uv's time, for {sum(MEGABYTES.values())} MB")
    replica.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
