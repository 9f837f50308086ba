"""Styled lines for a terminal. This tool's own text is ASCII, so that any console and any pipe can take it."""

from __future__ import annotations

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rocm_matrix.report import wording
from rocm_matrix.results.types import Check
from rocm_matrix.util.text import one_line

#: Pieces of text, each with a style of rich's.
Line = list[tuple[str, str]]
STYLES = {
    "failed": "bold red",
    "error": "bold magenta",
    "known": "yellow",
    "warning": "yellow",
    "passed": "green",
    "resolved": "cyan",
    "unavailable": "",
    "skipped": "dim",
}
EXIT_STYLES = {0: "bold", 1: "bold red", 3: "bold magenta"}
_NARROWEST = 40


def describe_check(check: Check) -> str:
    """Say in one plain line how a check ended."""
    line = f"{check.name} {check.status}"
    if check.seconds >= 0.05:
        line += f" in {check.seconds:.1f} s"
    if wording.outcome(check):
        line += f": {wording.outcome(check)}"
    return one_line(line, 200)


def width() -> int:
    return max(_NARROWEST, shutil.get_terminal_size().columns)


def length(line: Line) -> int:
    return sum(len(piece) for piece, _ in line)


def print_lines(lines: Iterable[Line]) -> None:
    """Print to stdout, with styles only if that is a terminal."""
    from rich.console import Console  # A slow import, which `list` does without.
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
    """Wrap text. Words stay whole, so that a version or a URL can be copied."""
    lines = textwrap.wrap(
        one_line(text),
        columns,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 2),
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in lines:
        yield [(line, style)]


def fitted(text: str) -> str:
    """Wrap the long lines of a text for the terminal, each under its own start. A pipe gets them whole."""
    if not sys.stdout.isatty():
        return text
    lines = []
    for line in text.splitlines():
        indent = " " * (len(line) - len(line.lstrip()) + 2)
        lines.append(
            textwrap.fill(line, width(), subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
        )
    return "\n".join(lines)


def command(label: str, text: str, indent: int = 0) -> Line:
    """Show a command on one line, however long, so that it can be copied."""
    shown = text.replace("\n", "\\n")
    return [(f"{' ' * indent}{label}: {shown}", "")]


def aligned(rows: Sequence[Sequence[Line]], gap: int = 2) -> list[Line]:
    """Lay out a table whose fields are styled lines."""
    widths = [max(map(length, column)) for column in zip(*rows, strict=True)]
    lines = []
    for fields in rows:
        line: Line = []
        padding = 0
        for field, room in zip(fields, widths, strict=True):
            if length(field):
                line += [(" " * padding, ""), *field]
                padding = 0
            padding += room - length(field) + gap
        lines.append(line)
    return lines
