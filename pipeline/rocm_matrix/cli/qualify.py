"""Apply the [policy] of a matrix file to results, and write a sign-off: signoff.md and signoff.json.

With no policy, every cell in DIR must have run and passed. Exits with 0 if the release qualifies, else with 1.

examples:
  rocm-matrix qualify reports
  rocm-matrix qualify artifacts --matrix release --out signoff
"""

from __future__ import annotations

import argparse
import datetime
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.analysis.gate import qualify
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Positional
from rocm_matrix.errors import UsageError
from rocm_matrix.files import write_atomically
from rocm_matrix.matrix.load import Matrix, load_matrix, no_matrix
from rocm_matrix.records import storage
from rocm_matrix.records.merge import read_evidence, read_results
from rocm_matrix.records.results import Results
from rocm_matrix.records.search import UNREADABLE
from rocm_matrix.report import signoff, terminal
from rocm_matrix.report.wording import one_line
from rocm_matrix.run.selection import named_targets, read_axes

PARAMETERS = (
    Positional("path", "an output folder, or a folder of them", metavar="DIR", read=Path),
    options.OUT.but(help="where the sign-off goes (default: beside the results)", read=Path, default=None),
    *options.CHOOSING_CELLS,
)


def main(args: argparse.Namespace) -> int:
    out = args.out or (args.path.parent if args.path.is_file() else args.path)
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out: {out} is a file. Name a folder.")
    now = datetime.datetime.now(datetime.timezone.utc)
    matrix = load_matrix(args.matrix) if args.matrix else None
    if matrix and matrix.file.policy:
        selection = options.selection(args)
        results = read_evidence(args.path, missing_ok=args.path.is_dir())
        signed = qualify(results, now, selection.matrix, selection.cells, _baseline(matrix))
        signed = replace(signed, selection=(*selection.arguments, *(f"--cell={ids}" for ids in args.cell)))
    else:
        results, named = read_evidence(args.path), read_axes(options.cell_options(args), matrix or no_matrix())
        named = replace(named, gfx=named_targets(args.gfx, matrix or no_matrix()))
        if args.cell:
            raise UsageError(
                "--cell picks among the cells of a policy. Name a matrix file that has one, with --matrix."
            )
        signed = qualify(results, now, matrix, named=named)
    storage.write_json(out / signoff.JSON, signed)
    write_atomically(out / signoff.MARKDOWN, signoff.render_signoff(signed))
    terminal.print_lines([[(one_line(f"Sign-off: {out / signoff.MARKDOWN}"), "")], []])
    terminal.print_lines(signoff.signoff_lines(signed, terminal.width()))
    return 0 if signed.passed else 1


def _baseline(matrix: Matrix) -> Results | None:
    if not matrix.file.policy or not matrix.file.policy.baseline:
        return None
    try:
        baseline = read_results([matrix.folder / Path(matrix.file.policy.baseline).expanduser()])
    except UsageError as error:
        raise UsageError(f"{matrix.name}: policy.baseline: {error}") from None
    for cell in baseline.cells:
        if cell.channel == UNREADABLE:
            raise UsageError(f"{matrix.name}: policy.baseline: {cell.reason}")
    return baseline
