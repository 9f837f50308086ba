"""A name for each result in a report, which no other result there has."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from rocm_matrix.records.results import CellResult, Results
from rocm_matrix.report import wording

K = TypeVar("K", bound=Hashable)


class Entry(NamedTuple):
    name: str
    cell: CellResult


def entries(results: Results) -> list[Entry]:
    """Name each result by its cell's id, plus the least that tells it apart. CI systems keep history by name."""
    with_id = Counter(cell.id for cell in results.cells)
    with_id_and_action = Counter((cell.id, _static_action(cell)) for cell in results.cells)
    taken: Counter[str] = Counter()
    named = []
    for cell in results.cells:
        alike = with_id_and_action[cell.id, _static_action(cell)]
        parts = [cell.id]
        if _static_action(cell) and with_id[cell.id] > alike:
            parts.append(cell.action)
        if cell.host and cell.host.name and alike > 1:
            parts.append(cell.host.name)
        base = "-".join(re.sub(r"[^\w-]+", "_", part, flags=re.ASCII) for part in parts)
        named.append(Entry(unique(base, taken, "-"), cell))
    return named


def unique(base: str, taken: Counter[str], separator: str) -> str:
    """Give `base`, or `base` with the next free number, and add it to the names that are `taken`."""
    name = base
    while name in taken:
        taken[base] += 1
        name = f"{base}{separator}{taken[base]}"
    taken[name] = 1
    return name


def names(named: Sequence[Entry], limit: int = 3) -> str:
    """List the first few results, and count the rest."""
    return wording.some([entry.name for entry in named], limit)


def grouped(named: Iterable[Entry], status: str, key: Callable[[CellResult], K]) -> dict[K, list[Entry]]:
    """Group the results that have this status."""
    groups: dict[K, list[Entry]] = {}
    for entry in named:
        if entry.cell.status == status:
            groups.setdefault(key(entry.cell), []).append(entry)
    return groups


def that_ran(named: Iterable[Entry]) -> list[Entry]:
    """Pick the results that reached a device."""
    return [entry for entry in named if entry.cell.device or entry.cell.status == "passed"]


def _static_action(cell: CellResult) -> str:
    return cell.action if cell.action in ("lock", "audit") else ""
