"""The report on a terminal. Details come first, so that the last screen holds the answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rocm_matrix.analysis.verdict import verdict
from rocm_matrix.probe.uses import Use
from rocm_matrix.records import settings
from rocm_matrix.records.evidence import ran
from rocm_matrix.records.results import CellResult, Results
from rocm_matrix.report import wording
from rocm_matrix.report.answers import answers, subject
from rocm_matrix.report.bug import can_be_reported
from rocm_matrix.report.entries import Entry, entries, grouped, names, that_ran
from rocm_matrix.report.grid import Grid, arrange, without_skipped
from rocm_matrix.report.problems import Problem, problems
from rocm_matrix.report.shells import command_line
from rocm_matrix.report.terminal import (
    EXIT_STYLES,
    STYLES,
    Line,
    aligned,
    command,
    paragraph,
    print_lines,
    usual_shell,
    width,
)
from rocm_matrix.report.terminal_grid import grid_lines

# Beyond so many entries, a list tells less than the page does.
_LIST_LIMIT = 40
_MOST_ANSWERS = 8
_MOST_MESSAGES = 6
# A run with more results or targets than these gets the grid, and not a table per GPU.
_MOST_TABLE_ROWS = 16
_MOST_TABLES = 3


def print_results(
    results: Results,
    out: Path | None = None,
    *,
    earlier: Path | None = None,
    verbose: bool = False,
    uses: Sequence[Use] = (),
) -> None:
    """Print the report.

    `out` is where the files were written, `earlier` is where the run before was moved to, and `uses` are those that
    the user asked for.
    """
    named = entries(results)
    columns = width()
    parts: list[Iterable[Line]] = []
    detailed = verbose or len(that_ran(named)) == 1
    if detailed:
        parts.append(_details(that_ran(named), columns))
    parts += [
        _problems(named, columns, verbose=verbose),
        _not_run(named, columns),
        _resolved(named, columns),
        _overview(named, columns, with_settings=not detailed),
        [*_winners(results, out, uses, columns), *_where_to_look(results, out, earlier)],
    ]
    for part in parts:
        lines = list(part)
        if lines:
            print_lines([[], *lines])
    judged = verdict(results)
    # Not wrapped, so that `tail -1` gets all of it.
    print_lines([[], [(wording.one_line(judged.summary), EXIT_STYLES[judged.exit_code])]])


def _details(named: Sequence[Entry], columns: int) -> Iterator[Line]:
    for position, (name, cell) in enumerate(named[:_LIST_LIMIT]):
        if position:
            yield []
        yield [(name, "bold"), (f" {wording.status_words(cell)}", STYLES[wording.mark(cell)])]
        for label, text in wording.facts(cell):
            yield from paragraph(f"{label}: {text}", columns, 2)
        rates = []
        for check in cell.checks:
            if check.benchmark:
                rate = wording.one_line(wording.rate(check.benchmark))
                rates.append([[(f"  {wording.one_line(check.name)}", "")], [(rate, "")]])
        yield from aligned(rates)
    if len(named) > _LIST_LIMIT:
        yield []
        yield [(f"{len(named) - _LIST_LIMIT} more ran: see index.html.", "")]


def _problems(named: Sequence[Entry], columns: int, *, verbose: bool) -> Iterator[Line]:
    """Tell each cause once, with the checks that it brought down. Warnings come first, and failures last."""
    by_cause: dict[tuple[object, ...], list[Problem]] = {}
    for problem in problems(named):
        affected = tuple(entry.name for entry in problem.entries)
        check = problem.check
        by_cause.setdefault((check.status, check.diagnosis, check.known, affected), []).append(problem)
    groups = list(by_cause.values())
    if len(groups) > _LIST_LIMIT:
        yield [(f"{len(groups) - _LIST_LIMIT} more problems: see index.html.", "")]
        yield []
    shown = sorted(groups[:_LIST_LIMIT], key=lambda group: wording.check_mark(group[0].check) in ("failed", "error"))
    for position, group in enumerate(shown):
        if position:
            yield []
        yield from _one_cause(group, columns, verbose=verbose)


def _one_cause(group: Sequence[Problem], columns: int, *, verbose: bool) -> Iterator[Line]:
    first, affected = group[0]
    checks = wording.some([problem.check.name for problem in group])
    mark = wording.check_mark(first)
    yield from paragraph(f"{mark.upper()} {checks} in {names(affected)}", columns, style=STYLES[mark])
    messages = {problem.check.message: problem.check.name for problem in group}
    for message, name in list(messages.items())[:_MOST_MESSAGES]:
        labelled = f"{name}: {message}" if len(messages) > 1 else message
        for line in labelled.splitlines():
            yield from paragraph(line, columns, 2)
    if len(messages) > _MOST_MESSAGES:
        yield [(f"  {len(messages) - _MOST_MESSAGES} more: see index.html.", "")]

    for label, text in wording.advice(first):
        if verbose or label not in ("or", "to confirm"):
            yield from paragraph(f"{label}: {text}", columns, 2)
    if first.alternatives and not verbose:
        kinds = ", ".join(other.kind for other in first.alternatives)
        yield from paragraph(f"less likely: {kinds} (see index.html)", columns, 2)
    rerun = wording.rerun(affected[0].cell)
    if rerun and first.status != "warning":
        yield command("rerun", rerun, 2)


def _not_run(named: Sequence[Entry], columns: int) -> Iterator[Line]:
    for status in ("unavailable", "skipped"):
        groups = list(grouped(named, status, wording.reason).items())
        for reason, group in groups[:_LIST_LIMIT]:
            text = f"{len(group)} {status}: {reason}"
            if status == "unavailable" or len(group) == 1:
                text += f" ({names(group, 2)})"
            yield from paragraph(text, columns)
        rest = sum(len(group) for _, group in groups[_LIST_LIMIT:])
        if rest:
            yield [(f"{rest} more {status}: see index.html.", "")]


def _resolved(named: Sequence[Entry], columns: int) -> Iterator[Line]:
    def torch_and_remarks(cell: CellResult) -> tuple[str, ...]:
        return (cell.packages.get("torch", "(version unknown)"), *wording.remarks(cell))

    groups = list(grouped(named, "resolved", torch_and_remarks).items())
    if groups:
        yield [("Resolved, but not run on a GPU:", STYLES["resolved"])]
    for (torch, *remarks), group in groups[:_LIST_LIMIT]:
        yield from paragraph(f"torch {torch} for {names(group, 2)}", columns, 2)
        for remark in remarks:
            yield from paragraph(f"note: {remark}", columns, 4)
    rest = sum(len(group) for _, group in groups[_LIST_LIMIT:])
    if rest:
        yield [(f"  {rest} more: see index.html.", "")]


def _overview(named: Sequence[Entry], columns: int, *, with_settings: bool) -> Iterator[Line]:
    """Show one host's sets as a table per device, and anything larger as the grid."""
    grid = without_skipped(arrange(named))
    tried = [cell for _, cell in named if cell.status != "skipped"]
    hosts = {cell.host.name for cell in tried if cell.host}
    is_small = len(tried) <= _MOST_TABLE_ROWS and len(grid.columns) <= _MOST_TABLES and len(hosts) <= 1
    if not (is_small and any(map(ran, tried))):
        yield from grid_lines(grid, columns)
        return
    for position, gfx in enumerate(reversed(grid.columns)):  # The CPU is only the control, so the GPU comes last.
        if position:
            yield []
        yield from _sets_of(grid, gfx, columns, with_settings=with_settings)


def _sets_of(grid: Grid, gfx: str, columns: int, *, with_settings: bool) -> Iterator[Line]:
    """List one device's sets, and under each what it is good for and the settings that it ran with."""
    sets = [(row.label, entry.cell) for row in grid.rows for entry in row.cells.get(gfx, [])]
    devices = [wording.device(cell) for _, cell in sets if cell.device]
    yield from paragraph(f"{gfx}: {devices[0]}" if devices else gfx, columns, style="bold")
    described = {settings.describe(cell.settings) for _, cell in sets if cell.settings is not None}
    settings_differ = len(described) > 1
    if with_settings and not settings_differ and any(described):
        yield from paragraph(f"each with {described.pop()}", columns, 2)
    table = []
    for label, cell in sets:
        torch = f"torch {wording.one_line(cell.packages['torch'])}" if "torch" in cell.packages else ""
        status = (wording.status_words(cell), STYLES[wording.mark(cell)])
        table.append([[(f"  {label}", "")], [status], [(torch, "")]])
    for line, (_, cell) in zip(aligned(table), sets, strict=True):
        yield line
        yield from paragraph(wording.uses(cell.uses), columns, 4)
        if cell.settings and settings_differ:
            yield from paragraph(f"with {settings.describe(cell.settings)}", columns, 4)
        if wording.project_tests(cell):
            yield from paragraph(f"project tests: {wording.project_tests(cell)}", columns, 4)


def _winners(results: Results, out: Path | None, uses: Sequence[Use], columns: int) -> Iterator[Line]:
    """Name each GPU's winner, and the command that installs it."""
    shell = usual_shell()
    found = answers(results, uses)[:_MOST_ANSWERS]
    for answer in found:
        if answer.cell is None:
            yield from paragraph(f"No wheel set passed for {subject(answer)}.", columns, style="bold")
            if any(cell.status == "passed" and cell.gfx_label == answer.gfx for cell in results.cells):
                yield from paragraph(answer.why, columns, 2)
            continue
        yield from paragraph(f"Best for {subject(answer)}: {answer.cell.id}", columns, style="bold")
        will_do = answer.exit_code == 0
        if not will_do:
            yield from paragraph(f"Note: {answer.why}.", columns, 2)
        elif not wording.uses(answer.uses):
            yield from paragraph("These checks test no use in full. The default suite does.", columns, 2)
        if out:
            wanted = "best" if len(found) == 1 and will_do else answer.cell.id  # `use best` refuses any other set.
            words = ["rocm-matrix", "use", wanted, "--from", _shortest(out), "--env", "PATH"]
            if uses:
                words += ["--for", ",".join(uses)]
            label = "To install it" if will_do else "To install it anyway"
            yield command(label, wording.clean(command_line(words, shell)))


def _where_to_look(results: Results, out: Path | None, earlier: Path | None) -> Iterator[Line]:
    if out is None:
        return
    if any(can_be_reported(cell) for cell in results.cells):
        words = ["rocm-matrix", "bug-report", _shortest(out)]
        yield command("To report a failure", wording.clean(command_line(words, usual_shell())))
    yield command("Reports", wording.clean(_shortest(out / "index.html")))
    if earlier:
        yield command("The previous run's reports and logs", wording.clean(_shortest(earlier)))


def _shortest(path: Path) -> str:
    """Write a path relative to the current folder, if it is inside that."""
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)
