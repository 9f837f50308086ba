"""The best passing wheel set of each GPU, and why."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocm_matrix.analysis.compare import DEFAULT_THRESHOLD, slowdown
from rocm_matrix.matrix.cell import CPU, LOCAL
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.results import CellResult, Results, is_run
from rocm_matrix.versions.release import parse_release


class Choice(NamedTuple):
    gfx: str
    host: str
    #: None if no set passed.
    cell: CellResult | None
    why: str
    #: Whether a set was tried and failed, as opposed to none having got a verdict.
    failed: bool = False


def best_per_gpu(results: Results) -> list[Choice]:
    """Per host too: one host's pass says little about another's driver. The CPU is named only if it is all there is."""
    groups: dict[tuple[str, str, str], list[CellResult]] = {}
    for cell in results.cells:
        if is_run(cell) and cell.status != "skipped":
            groups.setdefault((cell.gfx_label, cell.host.name if cell.host else "", cell.os), []).append(cell)
    choices = [_choose(gfx, host, cells) for (gfx, host, _), cells in groups.items()]
    tried = {cell.gfx for cells in groups.values() for cell in cells}
    untried = [gfx for gfx in results.wanted if gfx not in tried and re.fullmatch(r"gfx\w+", gfx)]
    choices += [Choice(gfx, "", None, "none of its cells ran") for gfx in untried]
    return [choice for choice in choices if choice.gfx != CPU] or choices


def _choose(gfx: str, host: str, cells: Sequence[CellResult]) -> Choice:
    # A set that failed once is no answer, even if it passed another time.
    broken = {cell.lock.digest for cell in cells if cell.lock and cell.status == "failed"}
    passing = [cell for cell in cells if cell.status == "passed" and cell.lock and cell.lock.digest not in broken]
    if not passing:
        reasons = "; ".join(f"{cell.id} {cell.status} {cell.reason}".strip() for cell in cells[:5])
        return Choice(gfx, host, None, reasons, any(cell.status == "failed" for cell in cells))
    best, *others = sorted(passing, key=_standing, reverse=True)
    why = "it is the only set that passed"
    if others:
        kind = "release" if _is_release(best) else "build"
        why = f"it is the newest {kind} of the {len(passing)} sets that passed, and no other passes more or is faster"
    for other in others:
        if advantage := _advantage(other, best):
            best, why = other, advantage
    return Choice(gfx, host, best, why)


def _is_release(cell: CellResult) -> bool:
    lock = cell.lock or Lock(cell=cell.id)
    return cell.channel not in (LOCAL, "nightly", "rc") and not lock.date


def _standing(cell: CellResult) -> tuple[object, ...]:
    torch = [int(number) for number in re.findall(r"\d+", cell.packages.get("torch", "").partition("+")[0])[:3]]
    return _is_release(cell), parse_release(cell.release or "") or (), (cell.lock and cell.lock.date) or "", torch


def _advantage(challenger: CellResult, holder: CellResult) -> str | None:
    """Only what both cells tried counts."""
    gained, lost = list(_passes_beyond(challenger, holder)), list(_passes_beyond(holder, challenger))
    if len(gained) != len(lost):
        return f"it passes more than {holder.id}: {', '.join(gained)}" if len(gained) > len(lost) else None
    faster = list(_faster(challenger, holder))
    if faster and not any(_faster(holder, challenger)):
        return f"it is faster than {holder.id} beyond the noise, and slower in nothing: {', '.join(faster)}"
    return None


def _passes_beyond(one: CellResult, other: CellResult) -> Iterator[str]:
    unpassed = {c.name for c in other.checks if c.status != "passed" and c.was_tried}
    return (check.name for check in one.checks if check.status == "passed" and check.name in unpassed)


def _faster(one: CellResult, other: CellResult) -> Iterator[str]:
    if not (one.device and other.device and one.device.name == other.device.name):
        return
    theirs = {check.name: check.benchmark for check in other.checks}
    for check in one.checks:
        if check.benchmark and (rate := theirs.get(check.name)) and slowdown(check.benchmark, rate, DEFAULT_THRESHOLD):
            yield f"{check.name} by {check.benchmark.median / rate.median - 1:.0%}"
