"""`summary.md`, made to be a GitHub step summary."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rocm_matrix.report import wording
from rocm_matrix.report.best import answers, caveats, subject
from rocm_matrix.report.grid import Entry, arrange, entries, grouped, names, row_labels, that_ran, without_absent
from rocm_matrix.report.grid_cell import face
from rocm_matrix.report.markdown import bullets, code, section, table, text, verbatim
from rocm_matrix.report.night import Night, night_markdown
from rocm_matrix.report.problems import Problem, problems
from rocm_matrix.report.verdict import summary
from rocm_matrix.report.waivers import advice_markdown
from rocm_matrix.results.types import Results
from rocm_matrix.results.verdict import Verdict, verdict
from rocm_matrix.util.text import one_line

_LONGEST_MESSAGE = 200
_SIGNS = {"failed": "❌", "error": "❗", "known": "📌", "warning": "⚠️", "passed": "✅", "resolved": "🔹"}


def render_markdown(results: Results, night: Night | None = None) -> str:
    """Write the results as `summary.md`."""
    named = entries(results)
    parts = [
        _opening(results, night or Night()),
        section("Best sets", _best_sets(results)),
        section("Matrix", _grid(named, results)),
        section("Failures, errors and warnings", map(_problem, problems(named))),
        section("Not run", _not_run(named)),
        section("Cells that ran", map(_ran, that_ran(named))),
        section("Resolved, but not run on a GPU", _resolved(named)),
    ]
    return "".join(parts)


def _opening(results: Results, night: Night) -> str:
    """Lead with the gate and the news if there are any, and else with the verdict on the cells."""
    of_cells = summary(verdict(results))
    news = night_markdown(night)
    if night.judgement:
        return f"# rocm-matrix\n\n{news}## Results\n\n**{text(of_cells)}**\n\n"
    first_line = " ".join(filter(None, [of_cells, _first_failure(results)]))
    advice = f"{advice_markdown(night.advice)}\n\n" if night.advice else ""
    return f"# rocm-matrix\n\n**{text(first_line)}**\n\n{advice}{news}"


def _first_failure(results: Results) -> str:
    """Name the first failure that no waiver covers, in a sentence. It is empty if there is none."""
    failures = [problem for problem in problems(entries(results)) if wording.check_mark(problem.check) == "failed"]
    if not failures:
        return ""
    check, affected = failures[0]
    message = one_line(check.message.partition("\n")[0], _LONGEST_MESSAGE).rstrip(".")
    more = f" {len(failures) - 1} more below." if len(failures) > 1 else ""
    return f"{one_line(check.name, _LONGEST_MESSAGE)} failed in {names(affected)}: {message}.{more}"


def _best_sets(results: Results) -> Iterator[str]:
    for choice in answers(results):
        if choice.cell is None:
            yield f"- For {text(subject(choice))}: no wheel set passed"
            continue
        uses = wording.uses(choice.uses) or "no use was tested"
        yield f"- For {text(subject(choice))}: {code(choice.cell.id)} ({uses})"
        yield from (f"  - {text(caveat)}" for caveat in caveats(choice, choice.cell))


def _grid(named: Sequence[Entry], results: Results) -> Iterator[str]:
    if not named:
        return
    grid = without_absent(arrange(named), results)
    in_grid = row_labels(grid)
    marks = {wording.mark(cell) for name, cell in named if name in in_grid}
    legend = [f"**{mark}**: {meaning}" for mark, meaning in wording.MEANINGS.items() if mark in marks]
    yield " · ".join(legend) + "\n"

    judged = verdict(results)
    rows = []
    for row in grid.rows:
        places = [_place(row.cells.get(gfx, []), judged) for gfx in grid.columns]
        rows.append([text(row.release), text(row.channel), *places])
    yield from table(["ROCm", "Channel", *map(text, grid.columns)], rows)


def _place(together: Sequence[Entry], judged: Verdict) -> str:
    """Show each result of one place in the grid: its status, and below that its uses and the project's tests."""
    lines = []
    for entry in together:
        shown = face(entry, together, judged)
        status = f"{_SIGNS.get(wording.mark(entry.cell), '')} {wording.status_words(entry.cell)}".strip()
        lines.append(f"{status} ({text(shown.which)})" if shown.which else status)
        lines += [text(line.text) for line in shown.lines]
    return "<br>".join(lines)


def _problem(problem: Problem) -> str:
    check = problem.check
    mark = wording.check_mark(check)
    title = f"### {_SIGNS[mark]} {mark}: {code(check.name)} in {text(names(problem.entries, 5))}"
    lines = [title, "", *bullets([("message", check.message), *wording.advice(check)]), ""]
    example = problem.entries[0].cell
    if example.rerun:
        lines += [f"To run it again, in {wording.shell_name(example)}:", "", verbatim(wording.rerun(example)), ""]
    if check.output:
        lines += ["<details><summary>Output</summary>", "", verbatim(check.output), "", "</details>", ""]
    return "\n".join(lines)


def _not_run(named: Sequence[Entry]) -> Iterator[str]:
    for status in ("unavailable", "skipped"):
        for reason, group in grouped(named, status, wording.reason).items():
            yield f"- **{len(group)} {status}**: {text(reason)} ({text(names(group))})"


def _ran(entry: Entry) -> str:
    cell = entry.cell
    lines = [f"### {text(entry.name)}: {wording.status_words(cell)}", "", *bullets(wording.facts(cell)), ""]
    rates = [[code(check.name), text(wording.rate(check.benchmark))] for check in cell.checks if check.benchmark]
    if rates:
        lines += [*table(["Benchmark", "Median"], rates), ""]
    return "\n".join(lines)


def _resolved(named: Sequence[Entry]) -> Iterator[str]:
    rows = []
    for name, cell in named:
        if cell.status == "resolved":
            torch = code(cell.packages.get("torch", ""))
            rows.append([code(name), cell.action, torch, text(" ".join(wording.remarks(cell)))])
    if rows:
        yield from table(["Cell", "By", "torch", "Notes"], rows)
