"""Apply the [policy] of a matrix file to results, and write a sign-off: signoff.md and signoff.json.

With no policy, every cell of the file and every cell in DIR must have run and passed.
Exits with 0 if the release qualifies, else with 1.

examples:
  rocm-matrix qualify reports
  rocm-matrix qualify artifacts --matrix release --out signoff
  rocm-matrix qualify reports --matrix rocm.toml --propose-waivers >> waivers.toml
  rocm-matrix qualify signoff --verify wheelhouse
"""

from __future__ import annotations

import argparse
import datetime
import itertools
import os
import sys
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, Positional, as_words
from rocm_matrix.matrix.load import load_matrix, no_matrix, read_waivers
from rocm_matrix.matrix.schema import ALL_AXES, MatrixFile, Policy
from rocm_matrix.report import signoff, terminal, waivers
from rocm_matrix.results import storage
from rocm_matrix.results.gate import Gate, apply_gate
from rocm_matrix.results.gate.rulings import any_blocks
from rocm_matrix.results.gate.wheelhouse import later_failures, read_wheelhouse, verify
from rocm_matrix.results.reading import baseline_of, read_evidence
from rocm_matrix.results.search import find_results
from rocm_matrix.results.types import Results
from rocm_matrix.run.selection import CellOptions, named_targets, read_axes, select
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import shipped_matrices
from rocm_matrix.util.text import one_line, printable

PARAMETERS = (
    Positional("path", "an output folder, or a folder of them; with --verify, a sign-off", metavar="DIR", read=Path),
    options.OUT.but(help="where the sign-off goes (default: beside the results)", read=Path, default=None),
    Option("--verify", "check that these wheels are the ones that the sign-off covers", metavar="WHEELS", read=Path),
    Option("--propose-waivers", "print, as TOML, the waivers that today's failures need; write nothing", kind="switch"),
    *options.CHOOSING_CELLS,
)


def main(args: argparse.Namespace) -> int:
    if args.verify and args.propose_waivers:
        raise UsageError("--verify and --propose-waivers do different jobs. Give one of them.")
    if args.verify:
        _refuse_choice_of_cells(args)
        return _verify(args.verify, args.path)
    if _is_only_a_signoff(args.path):
        raise UsageError(f"{args.path} is a sign-off, not results. To hold wheels against it, add --verify WHEELS.")
    if args.propose_waivers:
        return _propose_waivers(args)
    out = args.out or (args.path.parent if args.path.is_file() else args.path)
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out: {out} is a file. Name a folder.")

    earlier = storage.set_signoff_aside(out)  # An earlier pass must not outlive an error in what follows.
    if earlier:
        print(printable(f"The earlier sign-off is now in {earlier}"), file=sys.stderr)
    gate, results = _gate_and_results(args)
    judgement = apply_gate(results, gate, datetime.datetime.now(datetime.timezone.utc))

    signed = signoff.make_signoff(judgement, options.cell_options(args).all_arguments)
    signoff.write_signoff(signed, out)
    terminal.print_lines([[(one_line(f"Sign-off: {out / storage.SIGNOFF_MARKDOWN}"), "")], []])
    advice = waivers.how_to_waive(judgement, args.path, signed.selection)
    terminal.print_lines(signoff.signoff_lines(signed, advice, terminal.width()))
    return 0 if signed.passed else 1


def _gate_and_results(args: argparse.Namespace) -> tuple[Gate, Results]:
    gate = make_gate(options.cell_options(args), narrowed_by(args))
    results = read_evidence([args.path], missing_ok=args.path.is_dir() and bool(gate.cells))
    require_its_matrix(results, gate)
    return gate, results


def require_its_matrix(results: Results, gate: Gate) -> None:
    """Refuse to judge without a matrix file the results that were made with one, since it may demand more."""
    if gate.matrix.name:
        return
    # A merge has no name of its own if the hosts spelled the path differently.
    reruns = (itertools.pairwise(cell.rerun) for cell in results.cells)
    named = [results.matrix, *(value for pairs in reruns for flag, value in pairs if flag == "--matrix")]
    shipped = {path.stem for path in shipped_matrices().glob("*.toml")}
    for name in filter(None, dict.fromkeys(named)):
        if name not in shipped or load_matrix(name).file.policy:
            raise UsageError(
                f"these results were made with the matrix file {one_line(name)}, which says what they must show. "
                "Name it with --matrix."
            )


def _propose_waivers(args: argparse.Namespace) -> int:
    """Print the waivers, and try them as the policy will read them. Exit with 1 if something would still block."""
    gate, results = _gate_and_results(args)
    now = datetime.datetime.now(datetime.timezone.utc)
    text = waivers.as_toml(waivers.proposed_waivers(apply_gate(results, gate, now)))
    proposed = read_waivers(text.encode(), "the proposed waivers", gate.matrix)
    with_them = apply_gate(results, gate, now, proposed)
    print(text, end="")
    for line in waivers.outcome_lines(proposed, with_them):
        print(one_line(line), file=sys.stderr)
    return 0 if with_them.passed else 1


def _is_only_a_signoff(path: Path) -> bool:
    """Say whether a path is a sign-off, or a folder that holds one of some results and not those results."""
    if path.name in (storage.SIGNOFF, storage.SIGNOFF_MARKDOWN):
        return True
    if not (path / storage.SIGNOFF).is_file() or find_results(path, None):
        return False
    return bool(storage.read_signoff(path).evidence)


def narrowed_by(args: argparse.Namespace) -> str:
    """Describe the options that choose among a matrix file's cells, naming any variable that is set for one."""
    parts = []
    for option in options.CHOOSING_CELLS:
        words = " ".join(as_words([option], args))
        if option is options.MATRIX or not words:
            continue
        variable = option.variables[0]
        if os.environ.get(variable):
            words += f" ({variable} is set)"
        parts.append(words)
    return " ".join(parts)


def _refuse_choice_of_cells(args: argparse.Namespace) -> None:
    """Refuse options that `--verify` cannot honour. A variable may be meant for other commands, and gets a note."""
    why = "--verify goes by the cells of the sign-off"
    for option in options.CHOOSING_CELLS:
        words = one_line(" ".join(as_words([option], args)))
        if not words:
            continue
        if option is not options.MATRIX and not any(map(os.environ.get, option.variables)):
            raise UsageError(f"{words}: {why}. Leave it out, or make a sign-off of only those cells.")
        print(f"Note: {why}, so {words} has no effect.", file=sys.stderr)


def _verify(wheels: Path, signoff_path: Path) -> int:
    signed = storage.read_signoff(signoff_path)
    wheelhouse = read_wheelhouse(wheels)
    beside_it = read_evidence([signoff_path if signoff_path.is_dir() else signoff_path.parent], missing_ok=True)
    today = datetime.datetime.now(datetime.timezone.utc).date()
    rulings = [*verify(wheelhouse, signed), *later_failures(signed, beside_it, today)]
    terminal.print_lines(signoff.verification_lines(rulings, wheelhouse, signed, terminal.width()))
    return 1 if any_blocks(rulings) else 0


def make_gate(options: CellOptions, narrowed_by: str) -> Gate:
    """Load all that results are held against. `narrowed_by` describes the options, other than `--matrix`."""
    matrix = load_matrix(options.matrix) if options.matrix else no_matrix()
    if options.matrix and _says_nothing(matrix.file, options):
        raise UsageError(f"{matrix.name}: the file is empty, so it requires nothing. Add [matrix] and [policy] tables.")

    if matrix.file.policy is None and not _names_cells(matrix.file):
        if options.cell:
            raise UsageError("--cell picks among the cells of a matrix file. Name one that has cells, with --matrix.")
        named = replace(read_axes(options, matrix), gfx=named_targets(options.gfx, matrix))
        return Gate(matrix=matrix, named=named)

    selection = select(options)
    all_cells = selection.cells
    if narrowed_by:
        all_cells = select(CellOptions(matrix=options.matrix, wheels=options.wheels)).cells
    return Gate(
        matrix=selection.matrix,
        cells=selection.cells,
        all_cells=all_cells,
        narrowed_by=narrowed_by,
        baseline=baseline_of(matrix),
    )


def _says_nothing(file: MatrixFile, options: CellOptions) -> bool:
    """Say whether a file is empty. A bare [policy] line counts as content only if the options name the release."""
    if file == MatrixFile(policy=Policy()):
        return not (options.rocm or options.channel or options.wheels)
    return file == MatrixFile()


def _names_cells(file: MatrixFile) -> bool:
    has_axis = any(getattr(file.matrix, axis) for axis in ALL_AXES)
    return has_axis or file.matrix.reference or bool(file.include or file.local)
