"""Which failures of replaced runs the gate counts."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from rocm_matrix.analysis.evidence import same_wheels
from rocm_matrix.analysis.waivers import is_known, mark_known_in
from rocm_matrix.matrix.schema import Waiver
from rocm_matrix.records.evidence import passed
from rocm_matrix.records.merge import merge
from rocm_matrix.records.results import CellResult, Results


def with_earlier_failures(results: Results, waivers: Sequence[Waiver]) -> Results:
    """Put the failures of replaced runs among the cells."""
    counted = [failure for failure in results.earlier_failures if _counts(failure, results.cells, waivers)]
    if not counted:
        return results
    return merge([replace(results, cells=(*results.cells, *counted))])


def _counts(failure: CellResult, latest: Sequence[CellResult], waivers: Sequence[Waiver]) -> bool:
    """Say whether to count a failure. A waived one counts only where a pass of the same wheels would hide it.

    Otherwise it would block as an old result or another build, or stand in for a run that did not happen.
    """
    if not is_known(mark_known_in(failure, waivers)):
        return True
    return any(result.id == failure.id and passed(result) and same_wheels(result, failure) for result in latest)
