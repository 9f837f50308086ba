"""Holding a required cell against the policy's baseline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rocm_matrix.analysis.changes import CellChange, lost_features, rate_changes
from rocm_matrix.analysis.counterparts import reference_run
from rocm_matrix.analysis.gate.remarks import Remark, remark_on, unless_waived
from rocm_matrix.analysis.settings import setting_changes
from rocm_matrix.matrix.schema import Waiver
from rocm_matrix.records.results import CellResult, Results

#: The check whose waiver lets a cell go uncompared.
_BENCHMARKS = "bench"


def judge_against_baseline(
    runs: Sequence[CellResult], baseline: Results, threshold: float, waivers: Sequence[Waiver]
) -> Iterator[Remark]:
    """Block if the runs of one cell are slower than the baseline, have lost a feature, or cannot be compared."""
    compared = 0
    for result in runs:
        reference = reference_run(result, baseline.cells)
        if reference is None:
            continue
        if reference == result:
            yield remark_on(result, "flag", "the baseline holds this very result, so it was compared with itself")
        rates = rate_changes(reference, result, threshold)
        compared += rates.compared
        for change in [*lost_features(reference, result), *rates.changes]:
            yield from _remarks(change, result, waivers)
        other_settings = setting_changes(reference, result)
        if other_settings:
            yield remark_on(result, "flag", f"its settings differ from the baseline's: {'; '.join(other_settings)}")
    if runs and not compared:
        text = (
            "no benchmark could be compared with the baseline. That takes the same target, device and work. "
            f"Add such a result to the baseline, or waive `{_BENCHMARKS}`"
        )
        yield unless_waived(runs[0], _BENCHMARKS, text, waivers)


def _remarks(change: CellChange, result: CellResult, waivers: Sequence[Waiver]) -> Iterator[Remark]:
    check = change.check or _BENCHMARKS
    may_be_slower = change.kind == "not-compared" and change.percent is not None
    if change.kind == "slower":
        yield unless_waived(result, check, f"{check} is slower than the baseline: {change.detail}", waivers)
    elif change.kind == "lost-feature":
        yield unless_waived(result, check, f"a feature was lost: {check} {change.detail}", waivers)
    elif may_be_slower:
        yield unless_waived(result, check, f"{check} may be slower than the baseline, {change.detail}", waivers)
    elif change.kind == "not-compared":
        yield remark_on(result, "flag", f"against the baseline: {check}: {change.detail}")
