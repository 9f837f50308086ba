"""Remarks that belong to no one required cell: on waivers, on other results, and on the files that they came from."""

from __future__ import annotations

import datetime
from collections.abc import Collection, Iterator

from rocm_matrix.analysis.gate.remarks import Remark, blocks, flag, remark_on
from rocm_matrix.analysis.waivers import names, widened
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import Waiver
from rocm_matrix.records.results import Results
from rocm_matrix.records.search import UNREADABLE


def stale_waivers(matrix: Matrix, results: Results, today: datetime.date) -> Iterator[Remark]:
    """Block on a waiver that has expired, and point out one that is no longer needed."""
    if matrix.file.policy is None:
        return
    for position, waiver in enumerate(matrix.file.policy.waive):
        key = f"policy.waive[{position}]"
        passes_in = _whether_it_passes(widened(waiver, matrix), results)
        passing = [cell_id for cell_id, passes in passes_in.items() if passes]
        if waiver.expires < today:
            yield blocks(key, f"the waiver of {waiver.check} expired on {waiver.expires}. Renew or remove it")
        elif not passes_in:
            yield flag(key, f"no result has the waived check {waiver.check}. Check its name and its cells")
        elif passing:
            yield flag(key, f"{waiver.check} now passes in {', '.join(passing)}. Narrow or remove the waiver")


def _whether_it_passes(waiver: Waiver, results: Results) -> dict[str, bool]:
    """Say, for each cell that tried the waived check, whether it passed every time."""
    passes_in: dict[str, bool] = {}
    for result in filter(waiver.matches, results.cells):
        for check in result.checks:
            if check.was_tried and names(waiver.check, check.name):
                # A benchmark passes however slow it is, so that says nothing of its waiver.
                passes = check.status == "passed" and check.benchmark is None
                passes_in[result.id] = passes and passes_in.get(result.id, True)
    return passes_in


def other_findings(results: Results, required: Collection[str]) -> Iterator[Remark]:
    """Point out warnings, and problems of cells that are not required."""
    for result in results.cells:
        warned = [check.name for check in result.checks if check.status == "warning"]
        if result.channel == UNREADABLE:  # It may have held a required cell's failure.
            yield blocks("results", result.reason)
        elif result.id in required:
            if warned:
                yield remark_on(result, "flag", f"warning from {', '.join(warned)}")
        elif result.status in ("failed", "error"):
            yield remark_on(result, "flag", f"{result.status}, but not required: {result.reason}")


def mixed_origins(results: Results, required: Collection[str], matrix: Matrix) -> Iterator[Remark]:
    """Point out evidence from another matrix file, or from several commits of the project."""
    evidence = [result for result in results.cells if result.id in required]
    other_files = {result.matrix_sha256 for result in evidence} - {None, matrix.sha256}
    if matrix.sha256 and other_files:  # Adding a waiver changes the file, so this alone cannot block.
        yield flag("matrix", "some results come from another matrix file, or another version of this one")
    commits = {result.project.commit for result in evidence if result.project and result.project.commit}
    if len(commits) > 1:
        yield flag("project", f"the results come from {len(commits)} different commits: {', '.join(sorted(commits))}")
