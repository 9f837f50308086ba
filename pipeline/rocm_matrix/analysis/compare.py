"""What changed between two runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import msgspec

from rocm_matrix.analysis.verdict import verdict
from rocm_matrix.matrix.cell import CPU
from rocm_matrix.records.merge import owner
from rocm_matrix.records.results import SCHEMA, Benchmark, CellResult, Results, is_run, ran

#: In percent.
DEFAULT_THRESHOLD = 10.0
Kind = Literal[
    "newly-broken", "slower", "newly-warned", "still-broken", "fixed", "faster", "changed-wheels", "not-compared"
]
_OUTCOMES = ("passed", "failed", "resolved")


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """One difference in one cell, or one thing that could not be compared."""

    kind: Kind
    cell: str
    host: str | None = None
    #: The check or benchmark, where the change is in one.
    check: str | None = None
    detail: str = ""
    #: How the rate moved, in percent of the old one.
    percent: float | None = None


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    old: str
    new: str
    threshold: float
    exit_code: int
    summary: str
    cells_compared: int
    benchmarks_compared: int
    changes: tuple[Change, ...]


def slowdown(old: Benchmark, new: Benchmark, threshold: float) -> float | None:
    """By how many percent `new` is slower, if that is beyond both `threshold` (in percent) and the noise.

    The caller sees to it that both come from one device. Swap the arguments to ask whether `new` is faster.
    """
    if (old.work, old.unit) != (new.work, new.unit) or not old.median > 0:
        return None
    loss = 100 * (old.median - new.median) / old.median
    noise = 100 * max(old.spread + new.spread, old.drift, new.drift)
    return loss if loss > max(threshold, noise) else None


def compare(old: Results, new: Results, threshold: float = DEFAULT_THRESHOLD) -> Comparison:
    changes: list[Change] = []
    cells = benchmarks = 0
    for before, now in _pairs(old, new):
        if now is None or now.status not in _OUTCOMES:
            changes += _lost(before, now)
        elif before is None or not _stands_for(before, now):
            kind: Kind = "newly-broken" if now.status == "failed" else "not-compared"
            changes.append(_change(kind, now, f"{now.status}, with no earlier outcome to compare. {now.reason}"))
        else:
            cells += 1
            changes += _outcome_changes(before, now)
            speeds = list(_speed_changes(before, now, threshold))
            benchmarks += sum(change is None or change.kind != "not-compared" for change in speeds)
            changes += filter(None, speeds)
        if before and now and (wheels := "; ".join(_wheel_changes(before, now))):
            changes.append(_change("changed-wheels", now, wheels))
    code, summary = _judge(changes, cells, benchmarks, old, new)
    return Comparison(
        old=old.run,
        new=new.run,
        threshold=threshold,
        exit_code=code,
        summary=summary,
        cells_compared=cells,
        benchmarks_compared=benchmarks,
        changes=tuple(changes),
    )


def _judge(changes: list[Change], cells: int, benchmarks: int, old: Results, new: Results) -> tuple[int, str]:
    def count(kind: Kind) -> int:
        return len({(change.cell, change.host) for change in changes if change.kind == kind})

    extent = f"Compared: {cells} of {len(new.cells)} results, {benchmarks} of their benchmarks."
    if count("still-broken"):
        extent = f"{count('still-broken')} still broken. {extent}"
    if count("newly-broken") or count("slower"):
        return 1, f"{count('newly-broken')} newly broken, {count('slower')} slower. {extent}"
    if open_ends := sum(cell.status == "error" or not cell.finished for cell in new.cells):
        return 3, f"No verdict: {open_ends} of the new results ended in an error or were not reached. {extent}"
    if (alone := verdict(new)).exit_code == 3:
        return alone
    before, now = ({cell.gfx for cell in each.cells if ran(cell)} - {CPU} for each in (old, new))
    if lost := sorted(before - now):
        return 3, f"No verdict: nothing ran on {', '.join(lost)} this time. {extent}"
    if not cells:
        return 3, "No verdict: no cell has an outcome in both runs."
    return 0, f"Nothing is newly broken or slower. {extent}"


def _pairs(old: Results, new: Results) -> Iterator[tuple[CellResult | None, CellResult | None]]:
    """Each new result with its closest earlier one, then the earlier ones that nothing follows."""
    earlier: dict[str, list[CellResult]] = {}
    for cell in old.cells:
        earlier.setdefault(cell.id, []).append(cell)
    followed = set()
    for now in new.cells:
        ranked = [
            ((_stands_for(cell, now), is_run(cell) == is_run(now), owner(cell) == owner(now), cell.run), cell)
            for cell in earlier.get(now.id, ())
        ]
        before = max(ranked, key=lambda pair: pair[0])[1] if ranked else None
        if before and (_stands_for(before, now) or not ran(before) or now.status not in _OUTCOMES):
            followed.add(id(before))
        yield before, now
    yield from ((cell, None) for cell in old.cells if id(cell) not in followed)


def _stands_for(before: CellResult, now: CellResult) -> bool:
    """A run compares with a run, and a lock or an audit with a lock or an audit."""
    return before.status in _OUTCOMES and is_run(before) == is_run(now)


def _change(
    kind: Kind, cell: CellResult, detail: str, check: str | None = None, percent: float | None = None
) -> Change:
    host = cell.host.name if cell.host else None
    return Change(kind=kind, cell=cell.id, host=host, check=check, detail=detail.strip(), percent=percent)


def _lost(before: CellResult | None, now: CellResult | None) -> Iterator[Change]:
    had_outcome = before is not None and before.status in _OUTCOMES
    was = f"was {before.status}, " if before else ""
    if now and (had_outcome or now.status == "error" or not now.finished):
        yield _change("not-compared", now, f"{was}now {now.status}: {now.reason}")
    elif before and had_outcome:
        yield _change("not-compared", before, f"{was}but has no such result this time")


def _names(cell: CellResult, *statuses: str) -> list[str]:
    return [check.name for check in cell.checks if check.status in statuses]


def _outcome_changes(before: CellResult, now: CellResult) -> Iterator[Change]:
    elsewhere = f" (earlier on {before.host.name})" if before.host and owner(before) != owner(now) else ""
    sound = _names(before, "passed", "warning")
    for check in now.checks:
        if check.status == "warning" and check.name in _names(before, "passed"):
            yield _change("newly-warned", now, check.message, check.name)
    if now.status == "failed":
        failing = [(check.name, check.message) for check in now.checks if check.status == "failed"]
        # A check that an earlier failure kept from running is not new breakage.
        fresh = [(name, message) for name, message in failing if before.status != "failed" or name in sound]
        for name, message in fresh:
            yield _change("newly-broken", now, message + elsewhere, name)
        if before.status == "failed":
            yield _change("still-broken", now, now.reason)
        elif not fresh:
            yield _change("newly-broken", now, now.reason + elsewhere)
    elif before.status == "failed":
        untried = [name for name in _names(before, "failed") if name not in _names(now, "passed")]
        if not ran(now):
            yield _change("not-compared", now, f"its {before.action} failed; now resolved, but not run on a GPU")
        elif untried:
            yield _change("not-compared", now, f"{', '.join(untried)} failed before, and did not run or pass this time")
        else:
            yield _change("fixed", now, f"was: {before.reason}{elsewhere}")


def _wheel_changes(before: CellResult, now: CellResult) -> Iterator[str]:
    if before.packages and now.packages:
        for name in sorted(before.packages | now.packages, key=lambda name: (name != "torch", name)):
            if before.packages.get(name) != now.packages.get(name):
                yield f"{name} {before.packages.get(name, 'absent')} -> {now.packages.get(name, 'absent')}"
    hashes = {file.filename: file.sha256 for file in (before.lock.installed if before.lock else ()) if file.sha256}
    for file in now.lock.installed if now.lock else ():
        if file.sha256 and hashes.get(file.filename, file.sha256) != file.sha256:
            yield f"{file.filename} has the same name and other bytes"


def _speed_changes(before: CellResult, now: CellResult, threshold: float) -> Iterator[Change | None]:
    """One item per benchmark; None for one that was compared and did not move."""
    old, new = (
        {check.name: check.benchmark for check in cell.checks if check.benchmark and check.status == "passed"}
        for cell in (before, now)
    )
    if old and new and (obstacle := _other_hardware(before, now)):
        yield _change("not-compared", now, f"benchmarks: {obstacle}")
        return
    for names, when in ((old.keys() - new.keys(), "this time"), (new.keys() - old.keys(), "before")):
        if names:
            yield _change("not-compared", now, f"not measured {when}: {', '.join(sorted(names))}")
    for name in filter(old.__contains__, new):
        first, second = old[name], new[name]
        if (first.work, first.unit) != (second.work, second.unit) or not first.median > 0:
            yield _change("not-compared", now, f"other work: {first.work}, then {second.work}", name)
            continue
        percent = 100 * (second.median / first.median - 1)
        backend = f", backend {first.backend} -> {second.backend}" if first.backend != second.backend else ""
        detail = f"{first.median:.4g} -> {second.median:.4g} {second.unit} ({percent:+.1f}%){backend}"
        if slowdown(first, second, threshold) is not None:
            yield _change("slower", now, detail, name, percent)
        elif slowdown(second, first, threshold) is not None:
            yield _change("faster", now, detail, name, percent)
        elif percent < -threshold:
            yield _change("not-compared", now, f"too noisy to tell: {detail}", name, percent)
        else:
            yield None


def _other_hardware(before: CellResult, now: CellResult) -> str:
    if not (before.host and now.host and before.device and now.device):
        return "a result does not name its host or its device"
    if before.host.name != now.host.name:
        return f"measured on {before.host.name}, then on {now.host.name}"
    first, second = (f"{device.name} ({device.gfx})" for device in (before.device, now.device))
    return f"measured on {first}, then on {second}" if first != second else ""
