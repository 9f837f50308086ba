"""Results arranged as release × channel against gfx."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rocm_matrix.matrix.cell import NO_RELEASE, is_amd
from rocm_matrix.records.results import CellResult
from rocm_matrix.report.entries import Entry
from rocm_matrix.report.wording import one_line
from rocm_matrix.versions.release import LATEST, parse_release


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
