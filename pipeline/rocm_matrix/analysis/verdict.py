"""The verdict on a run, which is also its exit code."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from rocm_matrix.analysis.waivers import is_known
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.records.evidence import ran, tested_targets, why_pass_is_void
from rocm_matrix.records.results import UNKNOWN_GPU, CellResult, Results, first_problem
from rocm_matrix.records.stages import SHADOW


class Verdict(NamedTuple):
    exit_code: int
    #: One sentence for people.
    summary: str


def verdict(results: Results) -> Verdict:
    """Judge a run: 1 if a cell has a failure that is not known, 3 if something was left open, and otherwise 0."""
    judged = _judge(results)
    caveat = gpu_caveat(results)
    if caveat:
        return Verdict(judged.exit_code, f"{judged.summary} {caveat}")
    return judged


def gpu_caveat(results: Results) -> str | None:
    """Give the sentence that must follow any verdict on results in which no AMD GPU took part."""
    if any(is_amd(cell.gfx) and ran(cell) for cell in results.cells):
        return None
    return "No ROCm cell ran on a GPU, so this does not show that any ROCm wheel works."


def why_no_verdict(results: Results) -> str | None:
    """Say what was left open, whether or not some cell failed."""
    interrupted = sum(cell.incomplete == "interrupted" for cell in results.cells)
    if interrupted:
        return f"the run was interrupted during {_cells(interrupted)}."
    if any(_is_error_of_program(cell) for cell in results.cells):
        return "your program failed by itself, or made no call that can be compared."
    errors = sum(cell.status == "error" for cell in results.cells)
    if errors:
        return f"{_cells(errors)} ended in an error of the host, the network or this tool."
    unreached = sum(not cell.finished for cell in results.cells)
    if unreached:
        return f"the run stopped with {_cells(unreached)} not reached."
    for cell in results.cells:
        if cell.status == "passed" and why_pass_is_void(cell):
            return f"the pass of {cell.id} does not count: {why_pass_is_void(cell)}."

    tested = tested_targets(results.cells)
    if UNKNOWN_GPU in results.wanted and not any(map(is_amd, tested)):
        return "this host may have an AMD GPU, but its target is unknown. Name it with --gfx."
    untested = [gfx for gfx in results.wanted if gfx not in tested and gfx != UNKNOWN_GPU]
    if untested:
        return f"no cell ran on {', '.join(untested)}."
    if all(cell.status in ("skipped", "unavailable") for cell in results.cells):
        return "nothing was verified, as every cell was skipped or unavailable."
    return None


def _is_error_of_program(cell: CellResult) -> bool:
    problem = first_problem(cell.checks)
    return cell.status == "error" and problem is not None and problem.name == f"{SHADOW}[program]"


def _judge(results: Results) -> Verdict:
    counts = Counter(cell.status for cell in results.cells)
    known = sum(map(is_known, results.cells))
    if counts["failed"] > known:
        summary = f"{_cells(counts['failed'] - known)} failed"
        if known:
            summary += f", {known} had only known failures"
        if counts["passed"]:
            summary += f", and {counts['passed']} passed"
        return Verdict(1, f"{summary}.")
    left_open = why_no_verdict(results)
    if left_open:
        return Verdict(3, f"No verdict: {left_open}")

    verified = []
    if counts["passed"]:
        verified.append(f"{_cells(counts['passed'])} passed")
    if counts["resolved"]:
        verified.append(f"{_cells(counts['resolved'])} resolved")
    if known:
        verified.append(f"{_cells(known)} had only known failures")
    summary = " and ".join(verified)
    warned = [cell for cell in results.cells if any(check.status == "warning" for check in cell.checks)]
    if warned:
        summary += f", {len(warned)} with warnings"
    return Verdict(0, f"{summary}.")


def _cells(count: int) -> str:
    return "1 cell" if count == 1 else f"{count} cells"
