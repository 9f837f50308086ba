"""Apply the [policy] of a matrix file to results, and write a sign-off: signoff.md and signoff.json.

With no policy, every cell of the file and every cell in DIR must have run and passed.
Exits with 0 if the release qualifies, else with 1.

examples:
  rocm-matrix qualify reports
  rocm-matrix qualify artifacts --matrix release --out signoff
  rocm-matrix qualify signoff --verify wheelhouse
"""

from __future__ import annotations

import argparse
import difflib
import os
from collections.abc import Sequence
from pathlib import Path

from rocm_matrix.analysis.gate.wheelhouse import read_wheelhouse, verify
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, Positional, as_words
from rocm_matrix.errors import UsageError
from rocm_matrix.records.merge import read_evidence
from rocm_matrix.report import signoff, terminal
from rocm_matrix.report.wording import one_line
from rocm_matrix.tasks.qualify import make_gate, sign

_VERIFY = Option(
    "--verify", "check that these wheels are the ones that the sign-off covers", metavar="WHEELS", read=Path
)
PARAMETERS = (
    Positional("path", "an output folder, or a folder of them; with --verify, a sign-off", metavar="DIR", read=Path),
    options.OUT.but(help="where the sign-off goes (default: beside the results)", read=Path, default=None),
    _VERIFY,
    *options.CHOOSING_CELLS,
)


def main(args: argparse.Namespace) -> int:
    if args.verify:
        return _verify(args.verify, args.path)
    if args.path.name == signoff.JSON:
        raise UsageError(f"{args.path} is a sign-off, not results. To hold wheels against it, add --verify WHEELS.")
    out = args.out or _folder_of(args.path)
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out: {out} is a file. Name a folder.")
    signoff.remove_signoff(out)  # An earlier pass must not outlive an error in what follows.

    cell_options = options.cell_options(args)
    gate = make_gate(cell_options, narrowed_by(args))
    results = read_evidence(args.path, missing_ok=args.path.is_dir() and bool(gate.cells))
    signed = sign(results, gate, cell_options)
    signoff.write_signoff(signed, out)
    terminal.print_lines([[(one_line(f"Sign-off: {out / signoff.MARKDOWN}"), "")], []])
    terminal.print_lines(signoff.signoff_lines(signed, terminal.width()))
    return 0 if signed.passed else 1


def after_bad_options(arguments: Sequence[str]) -> None:
    """Remove the sign-off that a mistyped command was to replace. With --verify, even misspelt, it is an input."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in PARAMETERS:
        if isinstance(option, Option):
            parser.add_argument(option.flag, nargs="?", default=os.environ.get(option.variables[0]))
    known, others = parser.parse_known_args(arguments)
    flags = [word.partition("=")[0] for word in arguments if word.startswith("-")]
    if known.verify or difflib.get_close_matches(_VERIFY.flag, flags, cutoff=0.7):
        return
    paths = [Path(word) for word in others if not word.startswith("-")]
    if known.out:
        out = Path(known.out)
    elif paths and paths[0].name != signoff.JSON:
        out = _folder_of(paths[0])
    else:
        return
    if out.is_dir():
        signoff.remove_signoff(out)


def _folder_of(results: Path) -> Path:
    return results.parent if results.is_file() else results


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


def _verify(wheels: Path, signoff_path: Path) -> int:
    signed = signoff.read_signoff(signoff_path)
    verification = verify(read_wheelhouse(wheels), signed)
    terminal.print_lines(signoff.verification_lines(verification, terminal.width()))
    return 0 if verification.passed else 1
