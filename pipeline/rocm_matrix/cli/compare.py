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
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import msgspec

from rocm_matrix.analysis.changes import CellChange, ChangeKind
from rocm_matrix.analysis.compare import Comparison, compare
from rocm_matrix.analysis.rates import DEFAULT_THRESHOLD
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Positional
from rocm_matrix.errors import UsageError
from rocm_matrix.files import cache_root
from rocm_matrix.records import storage
from rocm_matrix.records.merge import read_baseline, read_results
from rocm_matrix.report import terminal
from rocm_matrix.report.wording import one_line
from rocm_matrix.text import redact

_STYLES = {
    "newly-broken": "bold red",
    "lost-feature": "bold red",
    "slower": "bold red",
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
    runs = storage.history(cache)
    if len(runs) < 2:
        raise UsageError(f"{cache}: its history holds fewer than two runs. Run the matrix again, or give OLD and NEW.")
    return runs[-2:]


def _lines(comparison: Comparison, columns: int) -> Iterator[terminal.Line]:
    yield from terminal.paragraph(f"From run {comparison.old or '?'} to run {comparison.new or '?'}", columns)
    for kind in get_args(ChangeKind):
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
