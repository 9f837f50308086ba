"""Writing Markdown in which outside text stays text."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from rocm_matrix.util.text import one_line, sanitize

# GitHub drops a summary over 1 MiB without failing the step. No file has more than eight sections.
_SECTION_BYTES = 125_000
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.|@")
_SAFE_AS_CODE = re.compile(r"[\w .,+=\[\]-]{1,200}", re.ASCII)


def text(outside: str, limit: int = 1000) -> str:
    """Make one line that Markdown shows as it is, in a table too, provided that it does not start a line."""
    escaped = html.escape(one_line(outside, limit), quote=False)
    return _MARKUP.sub(r"\\\g<0>", escaped)


def code(outside: str) -> str:
    """Show text as inline code where that is safe, and else as plain text."""
    if _SAFE_AS_CODE.fullmatch(outside):
        return f"`{outside}`"
    return text(outside)


def verbatim(outside: str) -> str:
    """Show text as a block. It is written on one line, so that no Markdown dialect finds a block of its own inside."""
    escaped = html.escape(sanitize(outside, 2000), quote=False)
    encoded = re.sub(r"[\n`|\[\]*]", lambda match: f"&#{ord(match[0])};", escaped)
    return f"<pre>{encoded}</pre>"


def fenced(content: str, language: str = "text") -> str:
    """Show text as a block that can be copied, in a fence longer than any run of backticks in it."""
    longest_run = max((len(run) for run in re.findall("`+", content)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}{language}\n{content}\n{fence}"


def bullets(pairs: Iterable[tuple[str, str]]) -> list[str]:
    """Make a list of labelled texts, without the empty ones."""
    return [f"- **{label}**: {text(said)}" for label, said in pairs if said]


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Make a table's lines from cells that are already Markdown."""
    for row in (head, ["---"] * len(head), *rows):
        yield f"| {' | '.join(row)} |"


def section(title: str, blocks: Iterable[str], rest: str = "index.html and results.json") -> str:
    """Make a section of as many whole blocks as fit into its share of the file. Without blocks it is empty."""
    kept = []
    room = _SECTION_BYTES
    for block in blocks:
        room -= len(block.encode()) + 1
        if room < 0:
            kept.append(f"\n**Cut short here to fit a step summary. See {rest} for the rest.**")
            break
        kept.append(block)
    if not kept:
        return ""
    return "\n".join([f"## {title}", "", *kept]).rstrip() + "\n\n"
