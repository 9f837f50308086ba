"""Whether a result counts as evidence, and of what. Every decision about results asks here.

This sits in `records` because merging needs it too. `analysis.evidence` says what several results show together.
"""

from __future__ import annotations

from collections.abc import Iterable

from rocm_matrix.records.results import CellResult, is_run


def passed(result: CellResult) -> bool:
    """Say whether the result shows that its wheels work: a run that passed, to its end, on the device that it names."""
    return result.status == "passed" and why_pass_is_void(result) is None


def why_pass_is_void(result: CellResult) -> str | None:
    """Give the reason why a result's status of `passed` proves nothing, or None if it stands."""
    if not is_run(result):
        return f"`{result.action}` runs no check"
    if not result.finished:
        return "the cell did not finish"
    if result.device and result.device.gfx not in (result.gfx, result.runs_as):
        return f"ran on {result.device.gfx}, not on {result.gfx}"
    return None


def ran(result: CellResult) -> bool:
    """Say whether the wheels were put to a real test, which they passed or failed."""
    return passed(result) or (is_run(result) and result.status == "failed")


def attempted(result: CellResult) -> bool:
    """Say whether a host set out to run the cell, with or without an outcome."""
    return is_run(result) and result.status != "skipped"


def audited(result: CellResult) -> bool:
    """Say whether the wheels' device code was audited, with an outcome."""
    return result.action == "audit" and result.status in ("resolved", "failed")


def has_outcome(result: CellResult) -> bool:
    """Say whether a run, an audit or a lock reached a judgement of the wheels."""
    return passed(result) or result.status in ("failed", "resolved")


def tested_targets(results: Iterable[CellResult]) -> set[str]:
    """Collect the targets on which a cell ran, with those that a GPU posed as."""
    targets = set()
    for result in filter(ran, results):
        targets.add(result.gfx)
        if result.runs_as:
            targets.add(result.runs_as)
    return targets


def owner(result: CellResult) -> str:
    """Name who produced a result: its host, or failing that its run."""
    if result.host:
        return result.host.name
    if result.run:
        return f"run {result.run}"
    return ""
