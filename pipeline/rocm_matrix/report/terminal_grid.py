"""The grid of statuses on a terminal: in words where they fit, and else in letters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rocm_matrix.records.results import CellResult
from rocm_matrix.report import wording
from rocm_matrix.report.entries import Entry
from rocm_matrix.report.grid import Grid, Row
from rocm_matrix.report.terminal import STYLES, Line, aligned, length, paragraph

_LETTERS = dict(zip(wording.MEANINGS, "FEKWPru.", strict=True))
_WORST_FIRST = list(wording.MEANINGS)


def grid_lines(grid: Grid, columns: int) -> list[Line]:
    """Draw the grid for a terminal of this many columns."""
    if not grid.rows:
        return []
    in_words = _word_grid(grid)
    if any(length(line) > columns for line in in_words):
        return list(_letter_grid(grid, columns))
    shown = [entry.cell for row in grid.rows for together in row.cells.values() for entry in together]
    if any(map(_has_caveat, shown)):
        in_words.append([("! with a warning", "dim")])
    return in_words


def _has_caveat(cell: CellResult) -> bool:
    """Say whether a cell is sound, but with a warning or a flaky check."""
    return cell.status in ("passed", "resolved") and wording.has_warning(cell)


def _word_grid(grid: Grid) -> list[Line]:
    head: list[Line] = [[]]
    head += [[(gfx, "bold")] for gfx in grid.columns]
    table = [head]
    for row in grid.rows:
        statuses = [_words(row.cells.get(gfx, [])) for gfx in grid.columns]
        table.append([[(row.label, "bold")], *statuses])
    return aligned(table, gap=2 if len(grid.columns) < 5 else 1)


def _words(together: Sequence[Entry]) -> Line:
    """Give each status that the results of one cell have, with slashes between them."""
    styles = {}
    for _, cell in together:
        word = f"{cell.status}!" if _has_caveat(cell) else wording.mark(cell)
        styles[word] = STYLES[wording.mark(cell)]
    line: Line = []
    for word, style in styles.items():
        if line:
            line.append(("/", ""))
        line.append((word, style))
    return line or [("-", "dim")]


def _letter_grid(grid: Grid, columns: int) -> Iterator[Line]:
    margin = max(len("gfx"), *(len(row.label) for row in grid.rows))
    targets_per_band = max(8, (columns - margin) // 2)
    for start in range(0, len(grid.columns), targets_per_band):
        band = grid.columns[start : start + targets_per_band]
        yield from _headings_downwards(band, margin)
        for row in grid.rows:
            marks = [_worst_mark(row, gfx) for gfx in band]
            while marks and not marks[-1]:
                marks.pop()
            if marks:
                letters = [(f" {_LETTERS.get(mark, ' ')}", STYLES.get(mark, "")) for mark in marks]
                yield [(row.label.ljust(margin), "bold"), *letters]
    shown = {_worst_mark(row, gfx) for row in grid.rows for gfx in grid.columns}
    legend = [f"{letter} {mark}" for mark, letter in _LETTERS.items() if mark in shown]
    yield from paragraph(", ".join(legend), columns)


def _headings_downwards(targets: Sequence[str], margin: int) -> Iterator[Line]:
    numbers = [gfx.replace("gfx", "") for gfx in targets]
    height = max(map(len, numbers))
    for level in range(height):
        prefix = "gfx" if level == height - 1 else ""
        digits = " ".join(number.rjust(height)[level] for number in numbers)
        yield [(f"{prefix:>{margin}} {digits}".rstrip(), "bold")]


def _worst_mark(row: Row, gfx: str) -> str:
    marks = [wording.mark(entry.cell) for entry in row.cells.get(gfx, [])]
    return min(marks, key=_WORST_FIRST.index, default="")
