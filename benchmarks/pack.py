"""The peak memory of `pack` as its input grows.

Without --env it makes two environments of 16 packages, the second with 100 times the bytes and a file of
over 4 GB, and has uv install the largest wheel, to prove its ZIP64 records. That takes 5 GB of disk.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
import venv
import zipfile
from pathlib import Path

import psutil
from uv import find_uv_bin

from rocm_matrix.environment.find import read_environment

MOST_MB = 200


def make_environment(folder, scale):
    venv.create(folder)
    site = Path(read_environment(folder).scheme["purelib"])
    noise = random.Random(0).randbytes(200_000)
    others = [f"library{number}" for number in range(15)]
    for name in ("torch", *others):
        (site / name).mkdir()
        info = site / f"{name}-1.dist-info"
        info.mkdir()
        requires = "".join(f"Requires-Dist: {other}\n" for other in others if name == "torch")
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{requires}", encoding="utf-8")
        (info / "WHEEL").write_text("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", encoding="utf-8")
        with (site / name / "large").open("wb") as large:
            for _ in range(scale):
                large.write(noise)
            if name == "torch":
                large.truncate(scale * 44_000_000)  # A hole, which costs no disk.
        record = f"{name}/large,,\n{info.name}/METADATA,,\n{info.name}/WHEEL,,\n"
        (info / "RECORD").write_text(record, encoding="utf-8")


def measure(environment, out):
    start = time.perf_counter()
    peak = 0
    command = [sys.executable, "-m", "rocm_matrix", "pack", "--env", environment, "--out", out]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, high_water(process))
            time.sleep(0.02)
    if process.returncode:
        sys.exit(process.returncode)
    seconds = time.perf_counter() - start
    members = []
    for path in out.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            members += [member.file_size for member in wheel.infolist()]
    print(f"{sum(members) / 1e6:.0f} MB in {len(members)} files: {seconds:.1f} s, peak memory {peak / 1e6:.0f} MB")
    return peak


def high_water(process):
    """Read the system's own record of the peak, so that none falls between two looks."""
    try:
        if sys.platform == "win32":
            return max(each.memory_info().peak_wset for each in (process, *process.children()))
        status = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8")
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    except (OSError, IndexError, psutil.Error):  # It has just ended.
        return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", type=Path, help="an environment of your own, with torch")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.env:
            return measure(args.env, folder) >= MOST_MB * 1e6
        peaks = []
        for scale in (1, 100):
            make_environment(folder / f"env{scale}", scale)
            peaks.append(measure(folder / f"env{scale}", folder / f"out{scale}"))
        print(f"100 times the bytes took {peaks[1] / peaks[0]:.2f} times the memory (limit: {MOST_MB} MB)")
        options = ["--quiet", "--offline", "--no-cache", "--no-deps", "--python", sys.executable]
        wheel = folder / "out100/torch-1-py3-none-any.whl"
        subprocess.run([find_uv_bin(), "pip", "install", *options, "--target", folder / "target", wheel], check=True)
        print(f"uv installed a member of {(folder / 'target/torch/large').stat().st_size / 1e9:.1f} GB")
    return max(peaks) >= MOST_MB * 1e6


if __name__ == "__main__":
    sys.exit(main())
