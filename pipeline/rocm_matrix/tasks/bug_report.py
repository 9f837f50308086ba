"""Finding a failed cell in an output folder, and the scripts that reproduce its failures."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rocm_matrix.errors import NoVerdict, UsageError, nearest
from rocm_matrix.records.merge import read_results
from rocm_matrix.records.results import CellResult
from rocm_matrix.records.search import find_results
from rocm_matrix.records.storage import EARLIER_RUNS, cell_folder
from rocm_matrix.report.bug import can_be_reported, failure_report, full_report
from rocm_matrix.text import decode
from rocm_matrix.wheels.net.mirror import Mirror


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
    """Read the scripts that the cell's failed checks name, in the order of the failures."""
    out = results.parent if results.is_file() else results
    messages = " ".join(check.message for check in cell.checks if check.status == "failed")
    named = [path for path in cell_folder(out, cell.id).glob("repro-*.py") if path.name in messages]
    named.sort(key=lambda path: messages.index(path.name))
    return {path.name: decode(path.read_bytes()) for path in named}
