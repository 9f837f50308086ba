"""Merge the results of any number of runs and hosts, and write every report.

Each DIR is the --out folder of a run, a folder of such folders, or a results.json.
The exit code is the verdict on all of them together or, with --gate, that of the matrix file's policy.

examples:
  rocm-matrix report host-a host-b --out merged
  rocm-matrix report artifacts --out reports --expect --matrix nightly.toml
  rocm-matrix report artifacts --expect --gate --history-dir history --matrix nightly.toml
"""

from __future__ import annotations

import argparse
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.analysis.morning import Morning
from rocm_matrix.analysis.rates import threshold_of
from rocm_matrix.analysis.verdict import verdict
from rocm_matrix.analysis.waivers import mark_known, valid_waivers
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, Positional
from rocm_matrix.cli.qualify import narrowed_by
from rocm_matrix.errors import UsageError
from rocm_matrix.matrix.load import Matrix, load_matrix, no_matrix
from rocm_matrix.matrix.runners import runner_labels
from rocm_matrix.records.merge import carrying_earlier_failures, expect, read_results, set_aside
from rocm_matrix.records.results import Results
from rocm_matrix.report import terminal, wording
from rocm_matrix.report.morning import morning_lines
from rocm_matrix.report.terminal_report import print_results
from rocm_matrix.report.write import write_reports
from rocm_matrix.run.selection import require_cells
from rocm_matrix.tasks.morning import tell_and_remember
from rocm_matrix.tasks.qualify import make_gate, sign

PARAMETERS = (
    Positional("paths", "results to merge", metavar="DIR", count="+", read=Path),
    options.OUT.but(read=Path, default=Path(options.OUT.default)),
    Option(
        "--expect",
        "make an error of each chosen cell that never reported; one that has a runner must have run",
        kind="switch",
    ),
    options.WAIVERS,
    Option("--gate", "lead with the verdict of `qualify`, and exit by it; implies --waivers", kind="switch"),
    Option("--history-dir", "say what changed since the nights kept here, and add this one", metavar="DIR", read=Path),
    *options.CHOOSING_CELLS,
)


def main(args: argparse.Namespace) -> int:
    if args.out.exists() and not args.out.is_dir():
        raise UsageError(f"--out: {args.out} is a file. Name a folder.")
    matrix = _matrix(args)
    results = _merged(args, matrix)
    morning = Morning()
    if args.history_dir:
        morning = tell_and_remember(results, args.history_dir, threshold_of(matrix.file.policy))
    results = carrying_earlier_failures(results, args.paths)
    if results.earlier_failures:
        morning = replace(morning, notices=(*morning.notices, _earlier_failures_notice(results)))
    exit_code = verdict(results).exit_code
    if args.gate:
        morning, exit_code = _apply_gate(args, results, morning)

    set_aside(args.out)
    write_reports(results, args.out, morning)
    print_results(results, args.out, verbose=True)
    terminal.print_lines(morning_lines(morning, terminal.width()))
    return exit_code


def _matrix(args: argparse.Namespace) -> Matrix:
    """Load the matrix file, if an option needs its policy."""
    if args.waivers and not args.matrix:
        raise UsageError("--waivers takes them from a matrix file's [policy]. Name the file with --matrix.")
    if args.matrix and (args.waivers or args.gate or args.history_dir):
        return load_matrix(args.matrix)
    return no_matrix()


def _merged(args: argparse.Namespace, matrix: Matrix) -> Results:
    results = read_results(args.paths, missing_ok=args.expect, rewriting=args.out)
    if args.expect:
        selection = options.selection(args)
        require_cells(selection)
        expected = [(cell, bool(runner_labels(selection.matrix, cell))) for cell in selection.cells]
        results = expect(results, expected)
    if args.waivers or args.gate:
        results = mark_known(results, valid_waivers(matrix))
    return results


def _earlier_failures_notice(results: Results) -> str:
    cells = wording.some(sorted({cell.id for cell in results.earlier_failures}), 4)
    return f"{cells} failed in a run that a later one replaced. The gate still counts that, unless it is waived."


def _apply_gate(args: argparse.Namespace, results: Results, morning: Morning) -> tuple[Morning, int]:
    """Add the gate's verdict, and give its exit code. A gate that cannot be set up must not cost the reports."""
    cell_options = options.cell_options(args)
    try:
        gate = make_gate(cell_options, narrowed_by(args))
    except UsageError as error:
        notice = f"The gate could not be applied: {error}"
        return replace(morning, notices=(notice, *morning.notices)), error.exit_code
    signoff = sign(results, gate, cell_options)
    return replace(morning, signoff=signoff), 0 if signoff.passed else 1
