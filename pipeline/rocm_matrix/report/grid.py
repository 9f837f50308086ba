"""Results under names of their own, arranged as release × channel against gfx."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from rocm_matrix.matrix.cell import NO_RELEASE, is_amd
from rocm_matrix.matrix.versions import LATEST, parse_release
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.util.text import one_line, some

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
    return some([entry.name for entry in named], limit)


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


class Row(NamedTuple):
    #: Empty on a channel without releases.
    release: str
    #: The channel, then the OS, Python, torch series, build and settings wherever they tell rows apart.
    channel: str
    #: Per column. Several hosts may have a result for one cell.
    cells: dict[str, list[Entry]]

    @property
    def label(self) -> str:
        return f"{self.release} {self.channel}".strip()


class Grid(NamedTuple):
    columns: list[str]
    rows: list[Row]


def arrange(named: Sequence[Entry]) -> Grid:
    """Put each result into its row and column."""
    cells = [entry.cell for entry in named]
    several_systems = len({cell.os for cell in cells if cell.os}) > 1
    all_pythons = {cell.python for cell in cells if cell.python}
    # The reference cell has a Python of its own, which need not lengthen every other row's label.
    rocm_pythons = {cell.python for cell in cells if cell.python and cell.rocm != NO_RELEASE}

    rows: dict[tuple[str, str], Row] = {}
    columns = set()
    for entry in sorted(named, key=lambda entry: _row_order(entry.cell)):
        cell = entry.cell
        has_release = cell.rocm != NO_RELEASE
        pythons = rocm_pythons if has_release else all_pythons
        release = one_line(cell.rocm) if has_release else ""
        channel = _channel_label(cell, with_os=several_systems, with_python=len(pythons) > 1)
        column = one_line(cell.gfx_label)
        columns.add(column)
        row = rows.setdefault((release, channel), Row(release, channel, {}))
        row.cells.setdefault(column, []).append(entry)
    return Grid(sorted(columns, key=_column_order), list(rows.values()))


def without_skipped(grid: Grid) -> Grid:
    """Leave out the rows and columns in which every cell was skipped, unless that leaves nothing."""
    rows = []
    active_columns = set()
    for row in grid.rows:
        active = {gfx for gfx, found in row.cells.items() if any(cell.status != "skipped" for _, cell in found)}
        if active:
            rows.append(row)
            active_columns |= active
    if not rows:
        return grid
    return Grid([gfx for gfx in grid.columns if gfx in active_columns], rows)


def row_labels(grid: Grid) -> dict[str, str]:
    """Map each result's name to the label of its row."""
    labels = {}
    for row in grid.rows:
        for together in row.cells.values():
            for entry in together:
                labels[entry.name] = row.label
    return labels


def _channel_label(cell: CellResult, *, with_os: bool, with_python: bool) -> str:
    parts = [cell.channel]
    if with_os:
        parts.append(cell.os)
    if with_python and cell.python:
        parts.append(f"py{cell.python}")
    if cell.torch:
        parts.append(f"torch{cell.torch}")
    if cell.build:
        parts.append(cell.build)
    if cell.settings_name:
        parts.append(cell.settings_name)
    return one_line(" ".join(parts))


def _numbers(version: str | None) -> tuple[int, ...]:
    return parse_release(version or "") or ()


def _row_order(cell: CellResult) -> tuple[object, ...]:
    """Sort `latest` first, then releases from the newest down, and last the channels without releases."""
    newest_first = [-part for part in _numbers(cell.rocm)]
    place = (cell.rocm == NO_RELEASE, cell.rocm != LATEST, newest_first)
    versions = (_numbers(cell.python), _numbers(cell.torch), cell.build or "")
    return (*place, cell.channel, cell.os, *versions, cell.settings_name or "")


def _column_order(label: str) -> tuple[bool, int, str]:
    gfx = label.partition(" ")[0]
    return not is_amd(gfx), len(gfx), label
