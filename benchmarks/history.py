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

from rocm_matrix.commands.report import tell_and_remember
from rocm_matrix.report.write import write_reports
from rocm_matrix.results.history import add_night, night_files
from rocm_matrix.results.rates import DEFAULT_THRESHOLD
from support.results import bench, cell, check, results

NIGHTS = (36, 365)
DISTINCT_NIGHTS = 7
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
    day = day_of(number)
    return replace(results(*cells), run=f"{day:%Y%m%d}T050000-a", started=f"{day}T05:00:00Z")


def day_of(number):
    return datetime.date(2027, 1, 1) + datetime.timedelta(days=number)


def fill_history(folder, nights):
    """Store a few made-up nights, and repeat their files under later dates, which is far quicker than making more."""
    for number in range(DISTINCT_NIGHTS):
        add_night(folder, made_up_night(number))
    texts = [path.read_text(encoding="utf-8") for path in night_files(folder)]
    for number in range(DISTINCT_NIGHTS, nights):
        model = number % DISTINCT_NIGHTS
        text = texts[model].replace(str(day_of(model)), str(day_of(number)))
        (folder / f"{day_of(number):%Y%m%d}T050000-a.json").write_text(text, encoding="utf-8")


def measure(folder, nights):
    """Report on the last of so many nights, and give the processor time and the sizes of what was written."""
    fill_history(folder / "history", nights - 1)
    night = made_up_night(nights - 1)
    start = time.process_time()
    _, morning = tell_and_remember(night, folder / "history", DEFAULT_THRESHOLD)
    write_reports(night, folder, morning)
    seconds = time.process_time() - start
    assert len(morning.history.days) == nights
    return {
        "report, s": seconds,
        "index.html, MB": (folder / "index.html").stat().st_size / 1e6,
        "history folder, MB": sum(path.stat().st_size for path in (folder / "history").iterdir()) / 1e6,
    }


def main():
    with tempfile.TemporaryDirectory() as scratch:
        figures = [measure(Path(scratch, str(nights)), nights) for nights in NIGHTS]
    small, large = figures
    print(f"{'nights':<20}{NIGHTS[0]:>8}{NIGHTS[1]:>8}   ratio (linear: {NIGHTS[1] / NIGHTS[0]:.1f})")
    for name in small:
        print(f"{name:<20}{small[name]:>8.1f}{large[name]:>8.1f}{large[name] / small[name]:>8.1f}")
    if large["index.html, MB"] >= PAGE_LIMIT_MB:
        sys.exit(f"The page is not under {PAGE_LIMIT_MB} MB.")


if __name__ == "__main__":
    main()
