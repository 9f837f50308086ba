"""The report on a terminal. Its own text is ASCII, so that any console and any pipe can take it."""

from __future__ import annotations

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rocm_matrix.analysis.verdict import verdict
from rocm_matrix.records.results import Check, Results
from rocm_matrix.report import wording
from rocm_matrix.report.grid import Grid, Row, arrange
from rocm_matrix.report.wording import Entry

#: Pieces of text, each with a style of rich's.
Line = list[tuple[str, str]]
STYLES = {
    "failed": "bold red",
    "error": "bold magenta",
    "warning": "yellow",
    "passed": "green",
    "resolved": "cyan",
    "unavailable": "",
    "skipped": "dim",
}
EXIT_STYLES = {0: "bold", 1: "bold red", 3: "bold magenta"}
_LETTERS = dict(zip(wording.MEANINGS, "FEWPru.", strict=True))
#: Beyond so many entries a list tells less than the page does.
_LIST_LIMIT = 40


def describe_check(check: Check) -> str:
    """One plain line, for live progress."""
    said = wording.rate(check.benchmark) if check.benchmark and check.status == "passed" else check.message
    took = f" in {check.seconds:.1f} s" if check.seconds >= 0.05 else ""
    return wording.one_line(f"{check.name} {check.status}{took}{': ' if said else ''}{said}", 200)


def print_results(results: Results) -> None:
    named, columns = wording.entries(results), width()
    code, summary = verdict(results)
    for part in (_grid, _problems, _not_run, _resolved, _ran):
        if lines := list(part(named, columns)):
            print_lines([[], *lines])
    print_lines([[], [(wording.one_line(summary), EXIT_STYLES[code])]])  # Not wrapped, so that `tail -1` gets it.


def width() -> int:
    return max(40, shutil.get_terminal_size().columns)


def print_lines(lines: Iterable[Line]) -> None:
    from rich.console import Console
    from rich.text import Text

    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    text = Text()
    for line in lines:
        for piece, style in line:
            text.append(piece.encode(encoding, "backslashreplace").decode(encoding), style)
        text.append("\n")
    console = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)
    if console.is_terminal:
        console.print(text, end="")
    else:
        print(text.plain, end="")


def paragraph(text: str, columns: int, indent: int = 0, style: str = "") -> Iterator[Line]:
    """Words stay whole, so that a version or a URL can be copied."""
    wrapper = textwrap.TextWrapper(columns, " " * indent, " " * (indent + 2))
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    return ([(line, style)] for line in wrapper.wrap(wording.one_line(text)))


def _grid(named: Sequence[Entry], columns: int) -> Iterator[Line]:
    """Words if they fit; else without what was wholly skipped, which is summed up below; else letters."""
    if not named:
        return
    grid = arrange(named)
    active = {(row.label, gfx) for row in grid.rows for gfx, found in row.cells.items() if _any_outcome(found)}
    rows, targets = {label for label, _ in active}, {gfx for _, gfx in active}
    trimmed = Grid([gfx for gfx in grid.columns if gfx in targets], [row for row in grid.rows if row.label in rows])
    for candidate in (grid, trimmed):
        lines = list(_word_grid(candidate)) if candidate.rows else []
        if lines and all(sum(len(piece) for piece, _ in line) <= columns for line in lines):
            yield from lines
            break
    else:
        yield from _letter_grid(trimmed if trimmed.rows else grid, columns)
        return
    if any(cell.status in ("passed", "resolved") and wording.has_warning(cell) for _, cell in named):
        yield [("! with a warning", "dim")]


def _any_outcome(together: Sequence[Entry]) -> bool:
    return any(cell.status != "skipped" for _, cell in together)


def _word_grid(grid: Grid) -> Iterator[Line]:
    def show(together: Sequence[Entry]) -> Line:
        kinds = {
            wording.status_words(cell).replace(", warning", "!"): STYLES[wording.mark(cell)] for _, cell in together
        }
        return [piece for word, style in kinds.items() for piece in (("/", ""), (word, style))][1:] or [("-", "dim")]

    table = [[[("", "")], *([(gfx, "bold")] for gfx in grid.columns)]]
    table += [[[(row.label, "bold")], *(show(row.cells.get(gfx, [])) for gfx in grid.columns)] for row in grid.rows]
    sizes = [[sum(len(piece) for piece, _ in field) for field in fields] for fields in table]
    widths = [max(column) for column in zip(*sizes, strict=True)]
    gap = 2 if len(widths) < 6 else 1
    for fields, used in zip(table, sizes, strict=True):
        padded = zip(fields, widths, used, strict=True)
        yield [piece for field, room, size in padded for piece in (*field, (" " * (room - size + gap), ""))][:-1]


def _letter_grid(grid: Grid, columns: int) -> Iterator[Line]:
    def worst(row: Row, gfx: str) -> str:
        return min((wording.mark(cell) for _, cell in row.cells[gfx]), key=list(wording.MEANINGS).index)

    margin = max(3, *(len(row.label) for row in grid.rows))
    step = max(8, (columns - margin) // 2)
    for start in range(0, len(grid.columns), step):
        band = grid.columns[start : start + step]
        heads = [gfx.replace("gfx", "") for gfx in band]
        height = max(map(len, heads))
        for level in range(height):  # Targets are written downwards.
            letters = " ".join(head.rjust(height)[level] for head in heads)
            yield [(f"{'gfx' if level == height - 1 else '':>{margin}} {letters}".rstrip(), "bold")]
        for row in grid.rows:
            marks = [worst(row, gfx) if gfx in row.cells else "" for gfx in band]
            while marks and not marks[-1]:
                marks.pop()
            if marks:
                yield [(row.label.ljust(margin), "bold")] + [
                    (f" {_LETTERS.get(mark, ' ')}", STYLES.get(mark, "")) for mark in marks
                ]
    shown = {worst(row, gfx) for row in grid.rows for gfx in row.cells}
    yield from paragraph(", ".join(f"{sign} {mark}" for mark, sign in _LETTERS.items() if mark in shown), columns)


def _problems(named: Sequence[Entry], columns: int) -> Iterator[Line]:
    for position, (check, affected) in enumerate(wording.problems(named)):
        if position:
            yield []
        title = f"{check.status.upper()} {check.name} in {wording.some(affected)}"
        yield from paragraph(title, columns, style=STYLES[check.status])
        yield from paragraph(check.message, columns, 2)
        for label, text in wording.advice(check):
            yield from paragraph(f"{label}: {text}", columns, 2)
        if check.status != "warning" and (command := wording.rerun(affected[0].cell)):
            yield [("  rerun: " + command.replace("\n", "\\n"), "")]


def _not_run(named: Sequence[Entry], columns: int) -> Iterator[Line]:
    for status in ("unavailable", "skipped"):
        groups = list(wording.grouped(named, status, wording.reason).items())
        for reason, group in groups[:_LIST_LIMIT]:
            which = f" ({wording.some(group, 2)})" if status == "unavailable" or len(group) == 1 else ""
            yield from paragraph(f"{len(group)} {status}: {reason}{which}", columns)
        if rest := sum(len(group) for _, group in groups[_LIST_LIMIT:]):
            yield [(f"{rest} more {status}: see index.html.", "")]


def _resolved(named: Sequence[Entry], columns: int) -> Iterator[Line]:
    groups = list(wording.grouped(named, "resolved", lambda c: (c.packages.get("torch"), *wording.remarks(c))).items())
    if groups:
        yield [("Resolved, but not run on a GPU:", STYLES["resolved"])]
    for (torch, *notes), group in groups[:_LIST_LIMIT]:
        yield from paragraph(f"torch {torch or '(version unknown)'} for {wording.some(group, 2)}", columns, 2)
        for note in notes:
            yield from paragraph(f"note: {note}", columns, 4)
    if rest := sum(len(group) for _, group in groups[_LIST_LIMIT:]):
        yield [(f"  {rest} more: see index.html.", "")]


def _ran(named: Sequence[Entry], columns: int) -> Iterator[Line]:
    shown = [entry for entry in named if entry.cell.device or entry.cell.status == "passed"]
    for position, (name, cell) in enumerate(shown[:_LIST_LIMIT]):
        if position:
            yield []
        yield [(name, "bold"), (f" {wording.status_words(cell)}", STYLES[wording.mark(cell)])]
        for label, text in wording.facts(cell):
            yield from paragraph(f"{label}: {text}", columns, 2)
        rates = [(wording.one_line(check.name), check.benchmark) for check in cell.checks if check.benchmark]
        margin = max((len(label) for label, _ in rates), default=0)
        yield from ([(f"  {label:<{margin}}  {wording.one_line(wording.rate(rate))}", "")] for label, rate in rates)
    if rest := len(shown[_LIST_LIMIT:]):
        yield from ([], [(f"{rest} more ran: see index.html.", "")])
