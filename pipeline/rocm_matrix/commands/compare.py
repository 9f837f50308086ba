"""Show what changed between two runs: by default, the last two on this host.

OLD and NEW are output folders, folders of them, or results files. Exits with 1 if a cell is newly broken,
is slower or has lost a feature, and with 3 if a new result is an error or too little could be compared.

examples:
  rocm-matrix compare
  rocm-matrix compare last-week reports --threshold 5 --json
"""

from __future__ import annotations

import argparse
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, get_args

import msgspec

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Positional
from rocm_matrix.matrix.cell import CPU
from rocm_matrix.report import terminal
from rocm_matrix.report.changes import describe_change
from rocm_matrix.report.verdict import describe_gap
from rocm_matrix.results import storage
from rocm_matrix.results.changes import (
    COMPARED_RATES,
    LEAST_COVERAGE,
    LOST_FEATURES,
    SHORTFALLS,
    Change,
    ChangeKind,
    changes_of,
    is_comparable,
)
from rocm_matrix.results.evidence import has_outcome, ran
from rocm_matrix.results.rates import DEFAULT_THRESHOLD
from rocm_matrix.results.reading import read_baseline, read_results
from rocm_matrix.results.search import read_file
from rocm_matrix.results.types import SCHEMA, CellResult, Results
from rocm_matrix.results.verdict import find_gap
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import cache_root
from rocm_matrix.util.redaction import redact
from rocm_matrix.util.text import one_line

#: The headings of the output, in order. They are also the `kind` of a change in the JSON.
Heading = Literal[
    "newly-broken",
    "lost-feature",
    "slower",
    "newly-warned",
    "still-broken",
    "intermittent",
    "fixed",
    "faster",
    "changed-wheels",
    "changed-settings",
    "changed-project",
    "not-compared",
]
#: Any other kind of change is shown as not compared.
_HEADINGS: dict[ChangeKind, Heading] = {
    "broke": "newly-broken",
    **dict.fromkeys(LOST_FEATURES, "lost-feature"),
    "slower": "slower",
    "warned": "newly-warned",
    "still-broken": "still-broken",
    "intermittent": "intermittent",
    "fixed": "fixed",
    "faster": "faster",
    "versions": "changed-wheels",
    "rebuilt-files": "changed-wheels",
    "settings": "changed-settings",
    "project": "changed-project",
}
_STYLES = {
    "newly-broken": "bold red",
    "lost-feature": "bold red",
    "slower": "bold red",
    "intermittent": "bold yellow",
    "fixed": "bold green",
    "faster": "bold green",
}

PARAMETERS = (
    Positional("old", "the earlier results", metavar="OLD", count="?", read=Path),
    Positional("new", "the later results", metavar="NEW", count="?", read=Path),
    options.THRESHOLD.but(default=DEFAULT_THRESHOLD),
    options.JSON,
    options.CACHE,
)


class CellChange(msgspec.Struct, frozen=True, kw_only=True):
    """One difference in one cell, or one thing that could not be compared."""

    kind: Heading
    cell: str
    host: str | None = None
    #: The check or benchmark, where the change is in one.
    check: str | None = None
    detail: str = ""
    #: How the rate moved, in percent of the old one.
    percent: float | None = None


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """The answer, which is also the JSON."""

    schema: int = SCHEMA
    old: str
    new: str
    threshold: float
    exit_code: int
    summary: str
    cells_compared: int
    benchmarks_compared: int
    changes: tuple[CellChange, ...]


def main(args: argparse.Namespace) -> int:
    old_path, new_path = _paths(args)
    comparison = compare(read_baseline(old_path), read_results([new_path]), args.threshold)
    if args.json:
        print(redact(json.dumps(msgspec.to_builtins(comparison), indent=1)))
    else:
        terminal.print_lines(_lines(comparison, terminal.width()))
    return comparison.exit_code


def _paths(args: argparse.Namespace) -> list[Path]:
    """Give the paths of the earlier and the later results."""
    if args.old and args.new:
        return [args.old, args.new]
    if args.old:
        raise UsageError("compare takes both OLD and NEW, or neither. Add the newer results, such as reports.")
    cache = cache_root(args.cache)
    with_cells = (path for path in reversed(storage.recent_runs(cache)) if read_file(path).cells)
    runs = list(itertools.islice(with_cells, 2))
    if len(runs) < 2:
        raise UsageError(f"{cache}: it remembers fewer than two runs. Run the matrix again, or give OLD and NEW.")
    return runs[::-1]


def compare(old: Results, new: Results, threshold: float = DEFAULT_THRESHOLD) -> Comparison:
    """Compare each new result with the same cell's earlier one or, for a new cell, with the one that it replaces."""
    earlier: dict[str, list[CellResult]] = {}
    for cell in old.cells:
        earlier.setdefault(cell.id, []).append(cell)
    new_ids = {cell.id for cell in new.cells}
    replaced = [cell for cell in old.cells if cell.id not in new_ids]

    changes: list[Change] = []
    followed: set[int] = set()
    cells_compared = 0
    for now in new.cells:
        found = changes_of(now, earlier.get(now.id) or replaced, threshold)
        changes += found.items
        before = found.before
        has_both_outcomes = before is not None and is_comparable(before, now) and has_outcome(now)
        cells_compared += has_both_outcomes or bool(found.of_kind(*COMPARED_RATES))
        if before and (is_comparable(before, now) or not ran(before) or not has_outcome(now)):
            followed.add(id(before))

    shown = [_in_words(change) for change in changes if _is_worth_showing(change)]
    for before in old.cells:
        if id(before) not in followed and has_outcome(before):
            detail = f"was {before.status}, but has no such result this time"
            shown.append(CellChange(kind="not-compared", cell=before.id, host=_host_name(before), detail=detail))

    benchmarks = sum(change.kind in COMPARED_RATES for change in changes)
    exit_code, summary = _judge(shown, _why_no_verdict(old, new, changes, cells_compared))
    return Comparison(
        old=old.run,
        new=new.run,
        threshold=threshold,
        exit_code=exit_code,
        summary=f"{summary} Compared: {cells_compared} of {len(new.cells)} results, {benchmarks} of their benchmarks.",
        cells_compared=cells_compared,
        benchmarks_compared=benchmarks,
        changes=tuple(sorted(shown, key=lambda change: get_args(Heading).index(change.kind))),
    )


def _is_worth_showing(change: Change) -> bool:
    """A cell that was skipped both times is no news, and the summary tells of a shortfall."""
    if change.kind == "no-outcome":
        had_outcome = change.before is not None and has_outcome(change.before)
        return had_outcome or change.now.status == "error" or not change.now.finished
    return change.kind not in ("same-rate", *SHORTFALLS)


def _in_words(change: Change) -> CellChange:
    return CellChange(
        kind=_HEADINGS.get(change.kind, "not-compared"),
        cell=change.now.id,
        host=_host_name(change.now),
        check=change.check.name if change.check else None,
        detail=describe_change(change),
        percent=change.percent,
    )


def _host_name(cell: CellResult) -> str | None:
    return cell.host.name if cell.host else None


def _judge(changes: Sequence[CellChange], why_no_verdict: str | None) -> tuple[int, str]:
    """Return the exit code and the sentences that go with it. The numbers count results."""
    counts = Counter(kind for kind, _, _ in {(change.kind, change.cell, change.host) for change in changes})
    exit_code, opening = 0, "Nothing is newly broken or slower."
    if counts["newly-broken"] or counts["slower"] or counts["lost-feature"]:
        lost = f", {counts['lost-feature']} with a lost feature" if counts["lost-feature"] else ""
        exit_code, opening = 1, f"{counts['newly-broken']} newly broken, {counts['slower']} slower{lost}."
    elif why_no_verdict:
        exit_code, opening = 3, f"No verdict: {why_no_verdict}"

    labels: dict[Heading, str] = {
        "still-broken": "still broken",
        "intermittent": "intermittent",
        "fixed": "fixed",
        "changed-settings": "ran with other settings",
    }
    others = [f"{counts[kind]} {label}." for kind, label in labels.items() if counts[kind]]
    return exit_code, " ".join([opening, *others])


def _why_no_verdict(old: Results, new: Results, changes: Sequence[Change], cells_compared: int) -> str | None:
    """Say what the new run left open, or why it covers too little of the old one."""
    gap = find_gap(new)
    if gap:
        return describe_gap(gap)
    ran_before = {cell.id: cell.gfx for cell in old.cells if ran(cell)}
    ran_now = {cell.id: cell.gfx for cell in new.cells if ran(cell)}
    lost_targets = sorted(set(ran_before.values()) - set(ran_now.values()) - {CPU})
    if lost_targets:
        return f"nothing ran on {', '.join(lost_targets)} this time."
    if not cells_compared:
        return "no cell has an outcome in both runs."
    if len(ran_now) < LEAST_COVERAGE * len(ran_before):
        return f"only {len(ran_now)} of the {len(ran_before)} cells that ran before ran this time."
    for change in changes:
        if change.kind in SHORTFALLS:
            return f"{change.now.id} {describe_change(change)}."
    return None


def _lines(comparison: Comparison, columns: int) -> Iterator[terminal.Line]:
    yield from terminal.paragraph(f"From run {comparison.old or '?'} to run {comparison.new or '?'}", columns)
    for kind in get_args(Heading):
        changes = [change for change in comparison.changes if change.kind == kind]
        if not changes:
            continue
        yield []
        yield [(kind.replace("-", " ").capitalize(), _STYLES.get(kind, "bold"))]
        for title, of_one_result in itertools.groupby(changes, _title):
            yield from terminal.paragraph(title, columns, 2)
            for change in of_one_result:
                text = f"{change.check}: {change.detail}" if change.check else change.detail
                yield from terminal.paragraph(text, columns, 4)
    yield []
    yield [(one_line(comparison.summary), terminal.EXIT_STYLES[comparison.exit_code])]


def _title(change: CellChange) -> str:
    return f"{change.cell} on {change.host}" if change.host else change.cell
