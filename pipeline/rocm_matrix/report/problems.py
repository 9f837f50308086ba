"""What went wrong in a report's cells, grouped so that one fault is told once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.report import wording
from rocm_matrix.report.grid import Entry
from rocm_matrix.results.types import CellResult, Check

#: The name of the check that stands for a failure or an error which no check explains.
CELL = "cell"
_WORST_FIRST = ("failed", "error", "known", "warning")


class Problem(NamedTuple):
    """One check going wrong for one cause."""

    #: As the first of the results has it. The others may differ in their numbers.
    check: Check
    entries: list[Entry]


def unexplained(cell: CellResult) -> list[Check]:
    """Give a check named `cell` if the cell failed or erred, and none of its own checks did."""
    if cell.status != "failed" and cell.status != "error":
        return []
    if any(check.status == cell.status for check in cell.checks):
        return []
    return [Check(name=CELL, status=cell.status, message=wording.reason(cell))]


def troubles(cell: CellResult) -> list[Check]:
    """List what went wrong in a cell. A flaky check counts as a warning."""
    found = unexplained(cell)
    for check in cell.checks:
        if check.status in _WORST_FIRST:
            found.append(check)
        elif check.flaky:
            found.append(replace(check, status="warning"))
    return found


def problems(named: Iterable[Entry]) -> list[Problem]:
    """Group the troubles of all results by check and cause, worst first."""
    by_cause: dict[tuple[object, ...], Problem] = {}
    for entry in named:
        for check in troubles(entry.cell):
            problem = by_cause.setdefault((check.status, check.name, _cause(check), check.known), Problem(check, []))
            problem.entries.append(entry)
    return sorted(by_cause.values(), key=lambda problem: _WORST_FIRST.index(wording.check_mark(problem.check)))


def _cause(check: Check) -> str:
    """Give what two checks share if they went wrong alike. Without a known cause, only the same message shows that."""
    if check.diagnosis is None or check.diagnosis.kind == "unknown" or check.status != "failed":
        return check.message
    return check.diagnosis.cause
