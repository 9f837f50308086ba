"""Merge the results of any number of runs and hosts, and write every report.

Each DIR is the --out folder of a run, a folder of such folders, or a results.json.
The exit code is the verdict on all of them together.

examples:
  rocm-matrix report host-a host-b --out merged
  rocm-matrix report artifacts --out reports --expect --matrix nightly.toml
"""

from __future__ import annotations

import argparse
from pathlib import Path

from rocm_matrix.analysis.verdict import verdict
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, Positional
from rocm_matrix.errors import UsageError
from rocm_matrix.matrix.runners import runner_labels
from rocm_matrix.records.merge import expect, read_results, set_aside
from rocm_matrix.report.terminal_report import print_results
from rocm_matrix.report.write import write_reports
from rocm_matrix.run.selection import require_cells

PARAMETERS = (
    Positional("paths", "results to merge", metavar="DIR", count="+", read=Path),
    options.OUT.but(read=Path, default=Path(options.OUT.default)),
    Option(
        "--expect",
        "make an error of each chosen cell that never reported; one that has a runner must have run",
        kind="switch",
    ),
    *options.CHOOSING_CELLS,
)


def main(args: argparse.Namespace) -> int:
    if args.out.exists() and not args.out.is_dir():
        raise UsageError(f"--out: {args.out} is a file. Name a folder.")
    results = read_results(args.paths, missing_ok=args.expect, rewriting=args.out)
    if args.expect:
        selection = options.selection(args)
        require_cells(selection)
        results = expect(results, ((cell, bool(runner_labels(selection.matrix, cell))) for cell in selection.cells))
    set_aside(args.out)
    write_reports(results, args.out)
    print_results(results, args.out, verbose=True)
    return verdict(results).exit_code
