"""The verdict on a run, which is also its exit code."""

from __future__ import annotations

from typing import NamedTuple

from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.records.results import UNKNOWN_GPU, Results, ran


class Verdict(NamedTuple):
    exit_code: int
    #: One sentence for people.
    summary: str


def verdict(results: Results) -> Verdict:
    code, summary = _judge(results)
    if not any(is_amd(cell.gfx) and ran(cell) for cell in results.cells):
        summary += " No ROCm cell ran on a GPU, so this does not show that any ROCm wheel works."
    return Verdict(code, summary)


def _judge(results: Results) -> tuple[int, str]:
    def count(status: str) -> int:
        return sum(cell.status == status for cell in results.cells)

    if count("failed"):
        return 1, f"{_cells(count('failed'))} failed."
    if cut := sum(cell.incomplete == "interrupted" for cell in results.cells):
        return 3, f"No verdict: the run was interrupted during {_cells(cut)}."
    if count("error"):
        return 3, f"No verdict: {_cells(count('error'))} ended in an error of the host, the network or this tool."
    if unreached := sum(not cell.finished for cell in results.cells):
        return 3, f"No verdict: the run stopped with {_cells(unreached)} not reached."
    tested = {gfx for cell in results.cells if ran(cell) for gfx in (cell.gfx, cell.runs_as)}
    if UNKNOWN_GPU in results.wanted and not any(is_amd(gfx or "") for gfx in tested):
        return 3, "No verdict: this host may have an AMD GPU, but its target is unknown. Name it with --gfx."
    if untested := [gfx for gfx in results.wanted if gfx not in tested and gfx != UNKNOWN_GPU]:
        return 3, f"No verdict: no cell ran on {', '.join(untested)}."
    verified = [f"{_cells(count(status))} {status}" for status in ("passed", "resolved") if count(status)]
    if not verified:
        return 3, "No verdict: nothing was verified, as every cell was skipped or unavailable."
    warned = sum(any(check.status == "warning" for check in cell.checks) for cell in results.cells)
    return 0, " and ".join(verified) + (f", {warned} with warnings." if warned else ".")


def _cells(count: int) -> str:
    return f"{count} cell{'' if count == 1 else 's'}"
