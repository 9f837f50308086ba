"""What a result shows in the grid besides its status, on the page and in `summary.md` alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rocm_matrix.probe.registry import USES, Use
from rocm_matrix.report import wording
from rocm_matrix.report.grid import Entry
from rocm_matrix.report.verdict import describe_void_pass
from rocm_matrix.results.check_id import PROJECT
from rocm_matrix.results.evidence import why_pass_is_void
from rocm_matrix.results.types import CellResult, Fitness
from rocm_matrix.results.verdict import Verdict

#: The key of `wording.MEANINGS` whose look each fitness borrows.
USE_MARKS: dict[Fitness, str] = {
    "works": "passed",
    "slow": "warning",
    "limited": "warning",
    "broken": "failed",
    "untested": "skipped",
}


class Line(NamedTuple):
    text: str
    #: The key of `wording.MEANINGS` whose colour it has, if any.
    mark: str = ""


class Face(NamedTuple):
    #: What tells the result from the others in its place: its host, or `lock` or `audit`.
    which: str
    #: Its uses, and the counts of the project's tests.
    lines: list[Line]
    #: How many uses give right results, as `4/6`, for where there is no room for words. Empty if none was tested.
    score: str
    is_of_some_use: bool


def face(entry: Entry, together: Sequence[Entry], judged: Verdict) -> Face:
    """Describe one of the results that are `together` in one place of the grid."""
    cell = entry.cell
    which = ""
    if len(together) > 1:
        which = cell.action if cell.action in ("lock", "audit") or not cell.host else cell.host.name
    if cell.status == "passed" and why_pass_is_void(cell):
        return Face(which, [Line(f"does not count: {describe_void_pass(cell)}", "error")], "", is_of_some_use=False)

    uses = _uses(cell, judged)
    lines = [Line(phrase, USE_MARKS[fitness]) for fitness, phrase in wording.use_phrases(uses).items()]
    usable = sum(fitness in ("works", "slow", "limited") for fitness in uses.values())
    score = f"{usable}/{len(USES)}" if lines else ""
    tests = wording.project_tests(cell)
    if tests:
        has_failed = any(check.id.name == PROJECT for check in cell.failures)
        lines.append(Line(f"project tests: {tests}", "failed" if has_failed else ""))
    return Face(which, lines, score, is_of_some_use=usable > 0)


def _uses(cell: CellResult, judged: Verdict) -> dict[Use, Fitness]:
    """Return a result's uses, with any failure of an earlier run that still counts against its wheels."""
    return next((standing.uses for standing in judged.doubted if standing.result is cell), cell.uses)
