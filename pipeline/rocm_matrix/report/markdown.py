"""`summary.md`, made to be a GitHub step summary."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from rocm_matrix.analysis.verdict import verdict
from rocm_matrix.records.results import Results
from rocm_matrix.report import wording
from rocm_matrix.report.grid import arrange
from rocm_matrix.report.wording import Entry
from rocm_matrix.text import shorten

# GitHub drops a summary over 1 MiB without failing the step. No file has more than five sections.
_SECTION_BYTES = 160_000
_SIGNS = {"failed": "❌", "error": "❗", "warning": "⚠️", "passed": "✅", "resolved": "🔹"}
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.|@")


def text(outside: str, limit: int = 1000) -> str:
    """One line that Markdown shows as it is, in a table too, provided that it does not start a line."""
    return _MARKUP.sub(r"\\\g<0>", html.escape(wording.one_line(outside, limit), quote=False))


def code(outside: str) -> str:
    return f"`{outside}`" if re.fullmatch(r"[\w .,+=\[\]-]{1,200}", outside, re.ASCII) else text(outside)


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Lines, from cells that are already Markdown."""
    for row in (head, ["---"] * len(head), *rows):
        yield f"| {' | '.join(row)} |"


def section(title: str, blocks: Iterable[str], rest: str = "index.html and results.json") -> str:
    """As many whole blocks as fit into a section's share of the file."""
    kept, room = [], _SECTION_BYTES
    for block in blocks:
        if (room := room - len(block.encode()) - 1) < 0:
            kept.append(f"\n**Cut short here to fit a step summary. See {rest} for the rest.**")
            break
        kept.append(block)
    return "\n".join([f"## {title}", "", *kept]).rstrip() + "\n\n" if kept else ""


def render_markdown(results: Results) -> str:
    named = wording.entries(results)
    return "".join(
        [
            f"# rocm-matrix\n\n**{text(verdict(results).summary)}**\n\n",
            section("Matrix", _grid(named)),
            section("Failures, errors and warnings", map(_problem, wording.problems(named))),
            section("Not run", _not_run(named)),
            section("Cells that ran", (_ran(entry) for entry in named if entry.cell.device or _passed(entry))),
            section("Resolved, but not run on a GPU", _resolved(named)),
        ]
    )


def _passed(entry: Entry) -> bool:
    return entry.cell.status == "passed"


def _grid(named: Sequence[Entry]) -> Iterator[str]:
    def show(together: Sequence[Entry]) -> str:
        signs = (f"{_SIGNS.get(wording.mark(cell), '')} {wording.status_words(cell)}".strip() for _, cell in together)
        return " / ".join(signs)

    if not named:
        return
    grid = arrange(named)
    marks = {wording.mark(cell) for _, cell in named}
    yield " · ".join(f"**{mark}**: {meaning}" for mark, meaning in wording.MEANINGS.items() if mark in marks) + "\n"
    rows = (
        [text(row.release), text(row.channel), *(show(row.cells.get(gfx, [])) for gfx in grid.columns)]
        for row in grid.rows
    )
    yield from table(["ROCm", "Channel", *map(text, grid.columns)], rows)


def _problem(problem: wording.Problem) -> str:
    check, cell = problem.check, problem.entries[0].cell
    lines = [
        f"### {_SIGNS[check.status]} {check.status}: {code(check.name)} in {text(wording.some(problem.entries, 5))}"
    ]
    details = [("message", check.message), *wording.advice(check)]
    lines += ["", *(f"- **{label}**: {text(said)}" for label, said in details if said), ""]
    if command := wording.rerun(cell):
        lines += [_verbatim(command), ""]
    if check.output:
        lines += ["<details><summary>Output</summary>", "", _verbatim(check.output), "", "</details>", ""]
    return "\n".join(lines)


def _verbatim(outside: str) -> str:
    # On one line, so that no Markdown dialect finds a block of its own inside.
    escaped = html.escape(shorten(wording.clean(outside), 2000), quote=False)
    return "<pre>" + re.sub(r"[\n`|\[\]*]", lambda found: f"&#{ord(found.group())};", escaped) + "</pre>"


def _not_run(named: Sequence[Entry]) -> Iterator[str]:
    for status in ("unavailable", "skipped"):
        for reason, group in wording.grouped(named, status, wording.reason).items():
            yield f"- **{len(group)} {status}**: {text(reason)} ({text(wording.some(group))})"


def _ran(entry: Entry) -> str:
    lines = [f"### {text(entry.name)}: {wording.status_words(entry.cell)}", ""]
    lines += [*(f"- **{label}**: {text(said)}" for label, said in wording.facts(entry.cell)), ""]
    if rates := [[code(each.name), text(wording.rate(each.benchmark))] for each in entry.cell.checks if each.benchmark]:
        lines += [*table(["Benchmark", "Median"], rates), ""]
    return "\n".join(lines)


def _resolved(named: Sequence[Entry]) -> Iterator[str]:
    rows = [
        [code(name), cell.action, code(cell.packages.get("torch", "")), text(" ".join(wording.remarks(cell)))]
        for name, cell in named
        if cell.status == "resolved"
    ]
    if rows:
        yield from table(["Cell", "By", "torch", "Notes"], rows)
