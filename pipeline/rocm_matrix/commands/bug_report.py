"""Print a bug report of a failed cell, ready to paste: what fails, a repro, the install line and the settings.

Its first line names the tracker to post it to. It holds no user or host name, but read it before you post it.

examples:
  rocm-matrix bug-report
  rocm-matrix bug-report reports --cell env-gfx1151-linux-py3_12 > bug.md
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, Positional
from rocm_matrix.report.bug import can_be_reported, failure_report, full_report
from rocm_matrix.results.reading import read_results
from rocm_matrix.results.search import find_results
from rocm_matrix.results.storage import EARLIER_RUNS, cell_folder
from rocm_matrix.results.types import CellResult
from rocm_matrix.util.errors import NoVerdict, UsageError, nearest
from rocm_matrix.util.text import decode, some
from rocm_matrix.wheels.net.urls import Mirror

PARAMETERS = (
    Positional("results", "the output folder of a run or a check (default: reports)", metavar="DIR", count="?"),
    options.CELL.but(help="the cell to report (default: the first that failed)", group=None),
    Option("--any", "describe every cell, whatever its status, with its warnings and rates", kind="switch"),
)


def main(args: argparse.Namespace) -> int:
    results = Path(args.results or options.OUT.default)
    if args.any:
        print(report_all(results, args.cell), end="")
        return 0
    report, others = report_failure(results, args.cell)
    print(report, end="")
    if others:
        print(f"\nOther failed cells, which --cell chooses: {some(others, 8)}", file=sys.stderr)
    return 0


def report_failure(results: Path, ids: Sequence[str]) -> tuple[str, list[str]]:
    """Write the bug report of the newest failed cell, of those named or of all. Also list the other failed cells."""
    failed = [cell for cell in _chosen(results, ids) if can_be_reported(cell)]
    failed.sort(key=lambda cell: cell.run, reverse=True)
    if not failed:
        raise NoVerdict(
            f"{results} shows no fault of the wheels, so there is nothing to report to their makers. "
            f"--any describes its cells anyway.{_earlier_failure_hint(results)}"
        )
    first, *others = failed
    report = failure_report(first, _repros(results, first), Mirror.from_environment().base)
    return report, [cell.id for cell in others if cell.id != first.id]


def report_all(results: Path, ids: Sequence[str]) -> str:
    """Describe each cell that was not skipped, of those named or of all."""
    mirror = Mirror.from_environment().base
    reports = [full_report(cell, mirror) for cell in _chosen(results, ids) if cell.status != "skipped"]
    if not reports:
        raise NoVerdict(f"every cell of {results} was skipped, so there is nothing to describe.")
    return "\n---\n\n".join(reports)


def _earlier_failure_hint(results: Path) -> str:
    """Point to the newest run that a later one replaced in this folder, and that has something to report."""
    for folder in sorted(results.glob(f"{EARLIER_RUNS}/*"), reverse=True):
        if not folder.is_dir():
            continue
        for source in find_results(folder, None).values():
            if any(can_be_reported(cell) for cell in source.cells):
                return f" An earlier run did fail. To report that, name its folder: {folder}"
    return ""


def _chosen(results: Path, ids: Sequence[str]) -> list[CellResult]:
    cells = read_results([results]).cells
    known = [cell.id for cell in cells]
    for name in ids:
        if name not in known:
            raise UsageError(f"--cell: {results} has no result of {name!r}. {nearest(name, known)}")
    return [cell for cell in cells if not ids or cell.id in ids]


def _repros(results: Path, cell: CellResult) -> dict[str, str]:
    """Read the scripts that the cell's failed checks left, in the order of the failures."""
    out = results.parent if results.is_file() else results
    present = {path.name: path for path in cell_folder(out, cell.id).glob("repro-*.py")}
    named = [name for check in cell.failures for name in check.repros if name in present]
    return {name: decode(present[name].read_bytes()) for name in named}
