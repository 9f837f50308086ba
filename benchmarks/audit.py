"""The cost of auditing a large wheel for every target, against the cost of only inflating it.

Without a WHEEL it makes two of over 1 GB: one with plain bundles, and one with compressed bundles, which
deflate cannot shrink and so inflates fastest. Needs the `test` extra.
"""

import argparse
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
import zipfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from rocm_matrix.audit.checks import audit_wheels
from rocm_matrix.audit.set_check import Platform
from rocm_matrix.matrix.catalog import load_catalog

MOST_RATIO = 1.3
MOST_MB = 300


def make_wheel(path, compress, size):
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from support import binaries

    chance = random.Random(0)
    targets = list(load_catalog().targets)
    words = [chance.randbytes(8) for _ in range(3000)]
    # As with machine code, deflate shrinks this to about a third. A compressed bundle must not repeat itself.
    code = b"".join(chance.choices(words, k=12_000))
    if compress:
        one = binaries.compressed(binaries.bundle(*targets, code=b"x") + chance.randbytes(2_000_000))
    else:
        one = binaries.bundle(*targets, code=code)
    one = binaries.pad(one, 4096)
    count = int(size / len(zlib.compress(one, 1))) + 1
    end = 4096 + count * len(one)
    places = {".hip_fatbin": (4096, count * len(one)), ".hipFatBinSegment": (end, 24 * count)}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        with wheel.open(binaries.KERNEL, "w", force_zip64=True) as library:
            library.write(binaries.elf_head(end + 24 * count, len(places)))
            for _ in range(count):
                library.write(one)
            library.write(binaries.wrappers(count) + binaries.elf_tail(places, end + 24 * count))
        wheel.writestr("torch-2.9.1+rocm7.2.dist-info/METADATA", "Name: torch\nVersion: 2.9.1+rocm7.2\n")


def inflate(path):
    start = time.process_time()
    with zipfile.ZipFile(path) as wheel:
        for member in wheel.infolist():
            with wheel.open(member) as stream:
                while stream.read(1 << 20):
                    pass
    return time.process_time() - start


def audit(path):
    """Audit a wheel for every target. Give the CPU time, the peak memory and what was found."""
    catalog = load_catalog()
    start = time.process_time()
    runs = []
    with tempfile.TemporaryDirectory() as scan_cache:
        for gfx in catalog.targets:
            runs.append(audit_wheels([path], Platform(gfx, "linux", "3.12"), catalog, Path(scan_cache)))
    found = next(check.message for check in runs[-1] if check.name == "device-code")
    return time.process_time() - start, peak_mb(), f"{len(runs)} targets; {found}"


def peak_mb():
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def in_own_process(function, *arguments):
    """Call a function in a process of its own, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(title, path, repeats):
    rounds = [(in_own_process(inflate, path), *in_own_process(audit, path)) for _ in range(repeats)]
    inflating, auditing, peaks, found = zip(*rounds, strict=True)
    ratios = [audited / inflated for inflated, audited in zip(inflating, auditing, strict=True)]
    ratio = statistics.median(ratios)
    print(f"{title}: {path.stat().st_size / 1e9:.2f} GB; {found[0]}")
    print(f"  CPU time: inflate {statistics.median(inflating):.2f} s, audit {statistics.median(auditing):.2f} s")
    print(f"  ratio {ratio:.2f} (from {min(ratios):.2f} to {max(ratios):.2f}; at most {MOST_RATIO})")
    print(f"  peak memory {max(peaks):.0f} MB (under {MOST_MB})", flush=True)
    return ratio <= MOST_RATIO and max(peaks) < MOST_MB and "unknown" not in found[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", nargs="?", type=Path, metavar="WHEEL", help="a torch wheel of your own")
    parser.add_argument("--gigabytes", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if args.wheel:
        return not measure(args.wheel.name, args.wheel, args.repeats)
    met = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "torch-2.9.1+rocm7.2-py3-none-any.whl")
        for title, compress in (("compressed bundles", True), ("plain bundles", False)):
            in_own_process(make_wheel, path, compress, args.gigabytes * 1e9)
            met.append(measure(title, path, args.repeats))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
