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
import contextlib
import datetime
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, Positional
from rocm_matrix.commands.qualify import make_gate, narrowed_by, require_its_matrix
from rocm_matrix.matrix.load import Matrix, load_matrix, no_matrix
from rocm_matrix.matrix.schema import Waiver
from rocm_matrix.report import terminal
from rocm_matrix.report.night import Night, night_lines
from rocm_matrix.report.terminal_report import print_results
from rocm_matrix.report.waivers import how_to_waive
from rocm_matrix.report.write import write_reports
from rocm_matrix.results.faults import mark_worse
from rocm_matrix.results.gate import apply_gate
from rocm_matrix.results.gate.needs import with_pinned_candidates
from rocm_matrix.results.history import NightHistory, add_night, read_nights
from rocm_matrix.results.merge import expect
from rocm_matrix.results.news import news_of
from rocm_matrix.results.rates import threshold_of
from rocm_matrix.results.reading import baseline_of, read_evidence, set_aside
from rocm_matrix.results.standing import with_earlier
from rocm_matrix.results.storage import new_run_id, timestamp
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.results.verdict import verdict
from rocm_matrix.results.waivers import mark_known, valid_waivers
from rocm_matrix.run.selection import require_cells, runner_labels
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.text import some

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
_MOST_NOTICES = 5


def main(args: argparse.Namespace) -> int:
    if args.out.exists() and not args.out.is_dir():
        raise UsageError(f"--out: {args.out} is a file. Name a folder.")
    matrix = _matrix(args)
    waivers = valid_waivers(matrix) if args.waivers or args.gate else []
    results = mark_known(_merged(args, matrix), waivers)

    night = Night()
    if args.history_dir:
        results, night = tell_and_remember(results, args.history_dir, threshold_of(matrix.file.policy), waivers)
        results = with_earlier(results, night.standing_failures)
    if results.earlier_failures:
        night = replace(night, notices=(*night.notices, _earlier_failures_notice(results)))
    exit_code = verdict(results).exit_code
    if args.gate:
        night, exit_code = _apply_gate(args, results, night)

    set_aside(args.out)
    write_reports(results, args.out, night)
    print_results(results, args.out, verbose=True)
    terminal.print_lines(night_lines(night, terminal.width()))
    return exit_code


def _matrix(args: argparse.Namespace) -> Matrix:
    """Load the matrix file, if an option needs its policy."""
    if args.waivers and not args.matrix:
        raise UsageError("--waivers takes them from a matrix file's [policy]. Name the file with --matrix.")
    if args.matrix and (args.waivers or args.gate or args.history_dir):
        return load_matrix(args.matrix)
    return no_matrix()


def _merged(args: argparse.Namespace, matrix: Matrix) -> Results:
    results = read_evidence(args.paths, missing_ok=args.expect, rewriting=args.out)
    if args.expect:
        selection = options.selection(args)
        require_cells(selection)
        expected = [(cell, bool(runner_labels(selection.matrix, cell))) for cell in selection.cells]
        results = expect(with_pinned_candidates(results, selection.cells), expected)
    if args.waivers or args.gate:
        with contextlib.suppress(UsageError):  # The gate tells of a baseline that cannot be read.
            results = mark_worse(results, baseline=baseline_of(matrix))
    return results


def _earlier_failures_notice(results: Results) -> str:
    cells = some(sorted({cell.id for cell in results.earlier_failures}), 4)
    where = "under earlier-runs/ or in the history"
    return f"{cells} failed in an earlier run, {where}. The gate still counts that, unless it is waived."


def _apply_gate(args: argparse.Namespace, results: Results, night: Night) -> tuple[Night, int]:
    """Add the gate's verdict, and give its exit code. A gate that cannot be set up must not cost the reports."""
    cell_options = options.cell_options(args)
    try:
        gate = make_gate(cell_options, narrowed_by(args))
        require_its_matrix(results, gate)
    except UsageError as error:
        notice = f"The gate could not be applied: {error}"
        return replace(night, notices=(notice, *night.notices)), error.exit_code
    judgement = apply_gate(results, gate, datetime.datetime.now(datetime.timezone.utc))
    advice = how_to_waive(judgement, args.out, cell_options.all_arguments)
    return replace(night, judgement=judgement, advice=advice), 0 if judgement.passed else 1


def tell_and_remember(
    results: Results, folder: Path, threshold: float, waivers: Sequence[Waiver] = ()
) -> tuple[Results, Night]:
    """Find what changed since the earlier nights in `folder`, and store this one. No fault of the folder is raised.

    The results come back with the failures marked that have got worse, and those that are still known.
    """
    # A night on which no host reported has no id or time of its own.
    run = results.run or new_run_id()
    damaged: list[Path] = []
    history = NightHistory(read_nights(folder, run, damaged), watched=results.cells)
    last_night = [before for cell in results.cells if cell.failures for before in history.last_outcomes(cell)]
    results = mark_known(mark_worse(results, last_night=last_night), waivers)
    tonight = replace(results, run=run, started=results.started or timestamp())

    notices = [f"{path} is damaged or unreadable, and was left out. Delete it." for path in damaged[:_MOST_NOTICES]]
    if len(damaged) > _MOST_NOTICES:
        notices.append(f"{len(damaged) - _MOST_NOTICES} more files of the history are damaged.")
    if not history.days and not damaged:
        notices.append(f"{folder} holds no earlier night, so nothing could be compared.")
    news = news_of(tonight, history, threshold)
    standing_failures = _standing_failures(tonight, history)
    history.add(tonight)
    try:
        add_night(folder, tonight)
    except (OSError, UsageError) as error:
        notices.append(f"This night could not be added to the history in {folder}: {error}")
    return results, Night(
        history=history,
        news=tuple(news),
        notices=tuple(notices),
        standing_failures=standing_failures,
        matrix=results.matrix,
    )


def _standing_failures(tonight: Results, history: NightHistory) -> tuple[CellResult, ...]:
    """List the failures of earlier nights that still count against tonight's wheels, and that tonight lacks."""
    failing = {(cell.id, check.name) for cell in tonight.cells for check in cell.failures}
    failures = []
    for cell in tonight.cells:
        for earlier in history.standing_of(cell).counted_runs:
            checks = [check for check in earlier.checks if (cell.id, check.name) not in failing]
            if checks:
                failures.append(replace(earlier, checks=tuple(checks)))
    return tuple(failures)
