"""How reporting on a night of 100 cells grows with its history, from 36 nights to a year, and how large the page gets.

    python benchmarks/history.py

The results are made up. Each cell has 150 checks and 20 benchmarks, and a tenth of the cells fail on any night.
"""

import datetime
import random
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "pipeline"), str(ROOT / "tests")]

from rocm_matrix.analysis.rates import DEFAULT_THRESHOLD  # noqa: E402
from rocm_matrix.records.history import add_night  # noqa: E402
from rocm_matrix.report.write import write_reports  # noqa: E402
from rocm_matrix.tasks.morning import tell_and_remember  # noqa: E402
from support.results import bench, cell, check, results  # noqa: E402

NIGHTS = (36, 365)
CELLS = 100
PASSING_CHECKS = tuple(check(f"op[{number}]") for number in range(149))
BENCHMARKS = 20
PAGE_LIMIT_MB = 10


def made_up_night(number):
    chance = random.Random(number)
    cells = []
    for place in range(CELLS):
        status = "failed" if chance.random() < 0.1 else "passed"
        rates = [bench(chance.uniform(90, 110), name=f"bench[{each}]") for each in range(BENCHMARKS)]
        checks = (*PASSING_CHECKS, *rates, check(status=status))
        cells.append(cell(status, rocm=f"7.{place // 25}", gfx=f"gfx{1100 + place % 25}", checks=checks))
    day = datetime.date(2026, 1, 1) + datetime.timedelta(days=number)
    return replace(results(*cells), run=f"{day:%Y%m%d}T050000-a", started=f"{day}T05:00:00Z")


def measure(folder, night):
    """Report on a night, and give the least processor time of two rounds, with the sizes of what was written."""
    rounds = []
    for _ in range(2):
        start = time.process_time()
        morning = tell_and_remember(night, folder / "history", DEFAULT_THRESHOLD)
        write_reports(night, folder, morning)
        rounds.append(time.process_time() - start)
    return {
        "report, s": min(rounds),
        "index.html, MB": (folder / "index.html").stat().st_size / 1e6,
        "history folder, MB": sum(path.stat().st_size for path in (folder / "history").iterdir()) / 1e6,
    }


def main():
    figures = []
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(1, NIGHTS[-1] + 1):
            night = made_up_night(number)
            if number in NIGHTS:
                figures.append(measure(Path(scratch), night))
            else:
                add_night(Path(scratch, "history"), night)
    small, large = figures
    print(f"{'nights':<20}{NIGHTS[0]:>8}{NIGHTS[1]:>8}   ratio (linear: {NIGHTS[1] / NIGHTS[0]:.1f})")
    for name in small:
        print(f"{name:<20}{small[name]:>8.1f}{large[name]:>8.1f}{large[name] / small[name]:>8.1f}")
    if large["index.html, MB"] >= PAGE_LIMIT_MB:
        sys.exit(f"The page is not under {PAGE_LIMIT_MB} MB.")


if __name__ == "__main__":
    main()
