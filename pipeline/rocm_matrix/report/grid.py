"""Results arranged as release × channel against gfx."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rocm_matrix.matrix.cell import NO_RELEASE, is_amd
from rocm_matrix.records.results import CellResult
from rocm_matrix.report.wording import Entry, one_line
from rocm_matrix.versions.release import LATEST, parse_release


class Row(NamedTuple):
    #: Empty on a channel without releases.
    release: str
    #: The channel, then the OS, Python, torch series and build wherever they tell rows apart.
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
    systems = {cell.os for _, cell in named if cell.os}
    pythons: dict[bool, set[str]] = {True: set(), False: set()}
    for _, cell in named:  # The reference cell has a Python of its own, which need not lengthen every other row.
        pythons[cell.rocm == NO_RELEASE].update(filter(None, [cell.python]))
    rows: dict[tuple[str, str], Row] = {}
    for entry in sorted(named, key=lambda entry: _row_order(entry.cell)):
        cell = entry.cell
        rivals = pythons[False] | (pythons[True] if cell.rocm == NO_RELEASE else set())
        parts = (
            cell.channel,
            len(systems) > 1 and cell.os,
            len(rivals) > 1 and cell.python and f"py{cell.python}",
            cell.torch and f"torch{cell.torch}",
            cell.build,
        )
        key = ("" if cell.rocm == NO_RELEASE else one_line(cell.rocm), one_line(" ".join(p for p in parts if p)))
        rows.setdefault(key, Row(*key, {})).cells.setdefault(one_line(cell.gfx_label), []).append(entry)
    return Grid(sorted({gfx for row in rows.values() for gfx in row.cells}, key=_column_order), list(rows.values()))


def _row_order(cell: CellResult) -> tuple[object, ...]:
    def number(text: str | None) -> tuple[int, ...]:
        return parse_release(text or "") or ()

    newest_first = [-part for part in number(cell.rocm)]
    place = (cell.rocm == NO_RELEASE, cell.rocm != LATEST, newest_first)
    return (*place, cell.channel, cell.os, number(cell.python), number(cell.torch), cell.build or "")


def _column_order(label: str) -> tuple[bool, int, str]:
    gfx = label.partition(" ")[0]
    return not is_amd(gfx), len(gfx), label
