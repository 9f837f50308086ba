"""How merging and reporting grow from 100 to 1,000 cells of 50 checks, and how the page copes.

    python benchmarks/report.py

The results are made up. The page is measured only where Chromium and chromedriver are on PATH.
"""

import sys
import tempfile
import time
from pathlib import Path

from rocm_matrix.results.reading import read_results

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "pipeline"), str(ROOT / "tests")]

from rocm_matrix.report.write import write_reports
from rocm_matrix.results.storage import REPORT_FILES
from support.browser import start_browser
from support.results import many, save

SIZES = (100, 1000)
CELLS_PER_FOLDER = 10
ACTIONS = {
    "filter": "document.querySelector('[value=passed]').click()",
    "open a cell": "document.querySelector('#grid .failed').click()",
}


def milliseconds(work, size):
    """Processor time per call. Each round handles as many cells, and keeps them, so that both sizes pay alike
    for garbage collection and for memory beyond the processor's cache."""
    calls, rounds = SIZES[-1] // size, []
    for _ in range(3):
        start = time.process_time()
        kept = [work() for _ in range(calls)]
        rounds.append((time.process_time() - start) / len(kept))
        del kept
    return 1000 * min(rounds)


def measure_reports(folder, size):
    cells = many(size).cells
    for first in range(0, size, CELLS_PER_FOLDER):
        save(folder / "in" / str(first), *cells[first : first + CELLS_PER_FOLDER])
    merged = read_results([folder / "in"])
    assert len(merged.cells) == size
    return {
        "read and merge, ms": milliseconds(lambda: read_results([folder / "in"]), size),
        "write reports, ms": milliseconds(lambda: write_reports(merged, folder), size),
        **{f"{name}, kB": (folder / name).stat().st_size / 1000 for name in REPORT_FILES},
    }


def measure_page(browser, page):
    rounds = []
    for _ in range(3):
        browser.get("about:blank")
        browser.get(page.as_uri())
        times = {"page: load, ms": browser.execute_script("return performance.now()")}
        for name, action in ACTIONS.items():  # Asking for a size forces the layout that the action causes.
            script = f"const t = performance.now(); {action}; document.body.offsetHeight; return performance.now() - t"
            times[f"page: {name}, ms"] = browser.execute_script(script)
        rounds.append(times)
    return {name: min(times[name] for times in rounds) for name in rounds[0]}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        figures = {size: measure_reports(Path(scratch, str(size)), size) for size in SIZES}
        if browser := start_browser():
            with browser:
                browser.set_window_size(1280, 900)
                for size in SIZES:
                    figures[size] |= measure_page(browser, Path(scratch, str(size), "index.html"))
    small, large = (figures[size] for size in SIZES)
    print(f"{'cells':<24}{SIZES[0]:>8}{SIZES[1]:>8}   ratio (linear: {SIZES[1] // SIZES[0]})")
    for name in small:
        print(f"{name:<24}{small[name]:>8.0f}{large[name]:>8.0f}{large[name] / small[name]:>8.1f}")


if __name__ == "__main__":
    main()
