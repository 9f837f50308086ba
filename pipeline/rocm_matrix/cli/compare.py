"""Show what changed between two runs: by default, the last two on this host.

OLD and NEW are output folders, folders of them, or results files. Exits with 1 if a cell is newly broken
or slower, and with 3 if nothing could be compared or a new result is an error.

examples:
  rocm-matrix compare
  rocm-matrix compare last-week reports --threshold 5 --json
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import msgspec

from rocm_matrix.analysis.compare import DEFAULT_THRESHOLD, Comparison, Kind, compare
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, Positional
from rocm_matrix.errors import UsageError
from rocm_matrix.files import cache_root
from rocm_matrix.records import storage
from rocm_matrix.records.merge import UNREADABLE, read_results
from rocm_matrix.report import terminal
from rocm_matrix.report.wording import one_line
from rocm_matrix.text import redact

_STYLES = {"newly-broken": "bold red", "slower": "bold red", "fixed": "bold green", "faster": "bold green"}


PARAMETERS = (
    Positional("old", "the earlier results", metavar="OLD", count="?", read=Path),
    Positional("new", "the later results", metavar="NEW", count="?", read=Path),
    Option(
        "--threshold",
        f"the least slowdown that counts (default: {DEFAULT_THRESHOLD:g})",
        metavar="PERCENT",
        read=options.percent,
        default=DEFAULT_THRESHOLD,
    ),
    options.JSON,
    options.CACHE,
)


def main(args: argparse.Namespace) -> int:
    old, new = (read_results([path]) for path in _paths(args))
    for cell in old.cells:  # Against half a baseline, old failures would look new.
        if cell.channel == UNREADABLE:
            raise UsageError(cell.reason)
    comparison = compare(old, new, args.threshold)
    if args.json:
        print(redact(json.dumps(msgspec.to_builtins(comparison), indent=1)))
    else:
        terminal.print_lines(_lines(comparison, terminal.width()))
    return comparison.exit_code


def _paths(args: argparse.Namespace) -> list[Path]:
    if args.old and args.new:
        return [args.old, args.new]
    if args.old:
        raise UsageError("compare takes both OLD and NEW, or neither. Add the newer results, such as reports.")
    cache = cache_root(args.cache)
    if len(runs := storage.history(cache)) < 2:
        raise UsageError(f"{cache}: its history holds fewer than two runs. Run the matrix again, or give OLD and NEW.")
    return runs[-2:]


def _lines(comparison: Comparison, columns: int) -> Iterator[terminal.Line]:
    yield from terminal.paragraph(f"From run {comparison.old or '?'} to run {comparison.new or '?'}", columns)
    for kind in get_args(Kind):
        if changes := [change for change in comparison.changes if change.kind == kind]:
            yield from ([], [(kind.replace("-", " ").capitalize(), _STYLES.get(kind, "bold"))])
        last = None
        for change in changes:
            if (title := change.cell + (f" on {change.host}" if change.host else "")) != last:
                yield from terminal.paragraph(last := title, columns, 2)
            yield from terminal.paragraph(": ".join(filter(None, (change.check, change.detail))), columns, 4)
    yield from ([], [(one_line(comparison.summary), terminal.EXIT_STYLES[comparison.exit_code])])
