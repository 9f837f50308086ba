"""The report on a terminal. Details come first, so that the last screen holds the answer."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rocm_matrix.probe.registry import Use
from rocm_matrix.report import wording
from rocm_matrix.report.best import answers, cautions, subject, why
from rocm_matrix.report.bug import can_be_reported
from rocm_matrix.report.grid import Entry, Grid, Row, arrange, entries, grouped, names, that_ran, without_skipped
from rocm_matrix.report.problems import Problem, problems
from rocm_matrix.report.terminal import (
    EXIT_STYLES,
    STYLES,
    Line,
    aligned,
    command,
    length,
    paragraph,
    print_lines,
    width,
)
from rocm_matrix.report.verdict import describe_doubt, summary
from rocm_matrix.results.check_id import STAGES
from rocm_matrix.results.evidence import ran
from rocm_matrix.results.standing import Standing
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.results.verdict import verdict
from rocm_matrix.util.shells import command_line, usual_shell
from rocm_matrix.util.text import assignments, clean, one_line, short_path, some

# Beyond so many entries, a list tells less than the page does.
_LIST_LIMIT = 40
_MOST_ANSWERS = 8
_MOST_MESSAGES = 6
# A run with more results or targets than these gets the grid, and not a table per GPU.
_MOST_TABLE_ROWS = 16
_MOST_TABLES = 3
_OPTIONS_OF_TUNE = ("--env", "--gfx", "--suite", "--for", "--checks", "--skip", "--timeout")
_LETTERS = dict(zip(wording.MEANINGS, "FEKWPru.", strict=True))
_WORST_FIRST = list(wording.MEANINGS)


def print_results(
    results: Results,
    out: Path | None = None,
    *,
    earlier: Path | None = None,
    verbose: bool = False,
    uses: Sequence[Use] = (),
    doubted: Sequence[Standing] = (),
    advice: Iterable[Line] = (),
) -> None:
    """Print the report.

    `out` is where the files were written, `earlier` is where the run before was moved to, and `uses` are those that
    the user asked for. `doubted` are sets that passed, and that have failed in runs which `results` does not know.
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
        [*_winners(results, out, uses, columns), *_doubts(doubted, columns), *_where_to_look(results, out, earlier)],
        advice,
    ]
    for part in parts:
        lines = list(part)
        if lines:
            print_lines([[], *lines])
    judged = verdict(results)
    # Not wrapped, so that `tail -1` gets all of it.
    print_lines([[], [(one_line(summary(judged)), EXIT_STYLES[judged.exit_code])]])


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
                rate = one_line(wording.rate(check.benchmark))
                rates.append([[(f"  {one_line(check.name)}", "")], [(rate, "")]])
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
    checks = some([problem.check.name for problem in group])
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
    described = {assignments(cell.settings) for _, cell in sets if cell.settings is not None}
    settings_differ = len(described) > 1
    if with_settings and not settings_differ and any(described):
        yield from paragraph(f"each with {described.pop()}", columns, 2)
    table = []
    for label, cell in sets:
        torch = f"torch {one_line(cell.packages['torch'])}" if "torch" in cell.packages else ""
        status = (wording.status_words(cell), STYLES[wording.mark(cell)])
        table.append([[(f"  {label}", "")], [status], [(torch, "")]])
    for line, (_, cell) in zip(aligned(table), sets, strict=True):
        yield line
        for sentence in (wording.uses(cell.uses), *wording.reservations(cell, cell.checks)):
            yield from paragraph(sentence, columns, 4)
        if cell.settings and settings_differ:
            yield from paragraph(f"with {assignments(cell.settings)}", columns, 4)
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
                yield from paragraph(why(answer), columns, 2)
            continue
        yield from paragraph(f"Best for {subject(answer)}: {answer.cell.id}", columns, style="bold")
        will_do = answer.exit_code == 0
        if not will_do:
            yield from paragraph(f"Note: {why(answer)}.", columns, 2)
        elif not wording.uses(answer.uses):
            yield from paragraph("These checks test no use in full. The default suite does.", columns, 2)
        for caution in cautions(answer):
            yield from paragraph(f"Note: {caution}.", columns, 2)
        if out:
            wanted = "best" if len(found) == 1 and will_do else answer.cell.id  # `use best` refuses any other set.
            words = ["rocm-matrix", "use", wanted, "--from", short_path(out), "--env", "PATH"]
            if uses:
                words += ["--for", ",".join(uses)]
            label = "To install it" if will_do else "To install it anyway"
            yield command(label, clean(command_line(words, shell)))


def _doubts(doubted: Sequence[Standing], columns: int) -> Iterator[Line]:
    for each in doubted[:_MOST_ANSWERS]:
        text = f"Warning: {each.result.id} passed this time, but in this host's earlier runs, {describe_doubt(each)}."
        yield from paragraph(text, columns, style=STYLES["warning"])


def _where_to_look(results: Results, out: Path | None, earlier: Path | None) -> Iterator[Line]:
    if out is None:
        return
    for cell in results.cells:
        yield from _offer_to_tune(cell)
    if any(can_be_reported(cell) for cell in results.cells):
        words = ["rocm-matrix", "bug-report", short_path(out)]
        yield command("To report a failure", clean(command_line(words, usual_shell())))
    yield command("Reports", clean(short_path(out / "index.html")))
    if earlier:
        yield command("The previous run's reports and logs", clean(short_path(earlier)))


def _offer_to_tune(cell: CellResult) -> Iterator[Line]:
    """Give the command that looks for workarounds, if an environment has a failed operator or a slow one."""
    has_fault = any(check.failure and check.id.name not in STAGES for check in cell.failures)
    if cell.action != "check" or not (has_fault or any(costly.is_slow for costly in cell.costly_calls)):
        return
    words = tune_arguments(cell.rerun)
    label = "To work around it" if has_fault else "To look for faster ways"
    yield command(label, command_line([clean(word) for word in words], wording.shell_of(cell)))


def tune_arguments(rerun: Sequence[str]) -> list[str]:
    """Turn the words of a `check` command into those of the `tune` for the same work."""
    end = rerun.index("--") if "--" in rerun else len(rerun)
    shared = [pair for pair in itertools.pairwise(rerun[:end]) if pair[0] in _OPTIONS_OF_TUNE]
    return ["rocm-matrix", "tune", *itertools.chain(*shared), "--apply", *rerun[end:]]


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
