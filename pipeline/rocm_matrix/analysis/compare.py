"""What changed between two runs, and whether that is a regression."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from rocm_matrix.analysis.changes import (
    CellChange,
    ChangeKind,
    change_in,
    input_changes,
    lost_features,
    outcome_changes,
    rate_changes,
)
from rocm_matrix.analysis.counterparts import is_comparable, predecessor, reference_run
from rocm_matrix.analysis.coverage import LEAST_COVERAGE, shortfall
from rocm_matrix.analysis.rates import DEFAULT_THRESHOLD
from rocm_matrix.analysis.verdict import Verdict, why_no_verdict
from rocm_matrix.matrix.cell import CPU
from rocm_matrix.records.evidence import has_outcome, ran
from rocm_matrix.records.results import SCHEMA, CellResult, Results


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    old: str
    new: str
    threshold: float
    exit_code: int
    summary: str
    cells_compared: int
    benchmarks_compared: int
    changes: tuple[CellChange, ...]


class _Step(NamedTuple):
    """What one new result adds to a comparison."""

    changes: list[CellChange]
    is_compared: bool = False
    benchmarks: int = 0
    #: Says so, if the cell tested far less than before.
    shortfall: str | None = None


def compare(old: Results, new: Results, threshold: float = DEFAULT_THRESHOLD) -> Comparison:
    """Compare each new result with the same cell's earlier one or, for a new cell, with the one that it replaces."""
    earlier: dict[str, list[CellResult]] = {}
    for cell in old.cells:
        earlier.setdefault(cell.id, []).append(cell)
    new_ids = {cell.id for cell in new.cells}
    replaced = [cell for cell in old.cells if cell.id not in new_ids]

    steps = []
    followed: set[int] = set()
    for now in new.cells:
        same_cell = earlier.get(now.id, [])
        before = predecessor(now, same_cell)
        steps.append(_step(before, now, reference_run(now, same_cell or replaced), threshold))
        if before and (is_comparable(before, now) or not ran(before) or not has_outcome(now)):
            followed.add(id(before))

    changes = [change for step in steps for change in step.changes]
    for before in old.cells:
        if id(before) not in followed and has_outcome(before):
            changes.append(change_in(before, "not-compared", f"was {before.status}, but has no such result this time"))
    judged = _judge(changes, steps, old, new)
    return Comparison(
        old=old.run,
        new=new.run,
        threshold=threshold,
        exit_code=judged.exit_code,
        summary=judged.summary,
        cells_compared=sum(step.is_compared for step in steps),
        benchmarks_compared=sum(step.benchmarks for step in steps),
        changes=tuple(changes),
    )


def _step(before: CellResult | None, now: CellResult, reference: CellResult | None, threshold: float) -> _Step:
    """Compare a result's outcome with `before`, and its features and rates with `reference`."""
    inputs = list(input_changes(before, now)) if before else []
    if not has_outcome(now):
        return _Step([*_no_outcome(before, now), *inputs])

    is_compared = False
    if before and is_comparable(before, now):
        is_compared = True
        changes = list(outcome_changes(before, now))
    else:
        kind: ChangeKind = "newly-broken" if now.status == "failed" else "not-compared"
        changes = [change_in(now, kind, f"{now.status}, with no earlier outcome to compare. {now.reason}")]
    if reference is None or not ran(now):
        return _Step([*changes, *inputs], is_compared)

    if before is None:
        inputs = list(input_changes(reference, now))
    rates = rate_changes(reference, now, threshold)
    changes += lost_features(reference, now)
    changes += rates.changes
    lacking = shortfall(reference, now)
    sentence = f"{now.id} {lacking}." if lacking else None
    return _Step([*changes, *inputs], is_compared or rates.compared > 0, rates.compared, sentence)


def _no_outcome(before: CellResult | None, now: CellResult) -> Iterator[CellChange]:
    had_outcome = before is not None and has_outcome(before)
    if had_outcome or now.status == "error" or not now.finished:
        was = f"was {before.status}, " if before else ""
        yield change_in(now, "not-compared", f"{was}now {now.status}: {now.reason}")


def _judge(changes: Sequence[CellChange], steps: Sequence[_Step], old: Results, new: Results) -> Verdict:
    def cells_with(kind: ChangeKind) -> int:
        return len({(change.cell, change.host) for change in changes if change.kind == kind})

    cells = sum(step.is_compared for step in steps)
    benchmarks = sum(step.benchmarks for step in steps)
    extent = f"Compared: {cells} of {len(new.cells)} results, {benchmarks} of their benchmarks."
    if cells_with("changed-settings"):
        extent = f"{cells_with('changed-settings')} ran with other settings. {extent}"
    if cells_with("still-broken"):
        extent = f"{cells_with('still-broken')} still broken. {extent}"

    if cells_with("newly-broken") or cells_with("slower") or cells_with("lost-feature"):
        regressions = f"{cells_with('newly-broken')} newly broken, {cells_with('slower')} slower"
        if cells_with("lost-feature"):
            regressions += f", {cells_with('lost-feature')} with a lost feature"
        return Verdict(1, f"{regressions}. {extent}")
    left_open = why_no_verdict(new) or _why_too_little(steps, old, new)
    if left_open:
        return Verdict(3, f"No verdict: {left_open} {extent}")
    return Verdict(0, f"Nothing is newly broken or slower. {extent}")


def _why_too_little(steps: Sequence[_Step], old: Results, new: Results) -> str | None:
    """Say why the new run, though sound in itself, covers too little of the old one."""
    ran_before = {cell.id: cell.gfx for cell in old.cells if ran(cell)}
    ran_now = {cell.id: cell.gfx for cell in new.cells if ran(cell)}
    lost_targets = sorted(set(ran_before.values()) - set(ran_now.values()) - {CPU})
    if lost_targets:
        return f"nothing ran on {', '.join(lost_targets)} this time."
    if not any(step.is_compared for step in steps):
        return "no cell has an outcome in both runs."
    if len(ran_now) < LEAST_COVERAGE * len(ran_before):
        return f"only {len(ran_now)} of the {len(ran_before)} cells that ran before ran this time."
    for step in steps:
        if step.shortfall:
            return step.shortfall
    return None
