"""Switch an environment to the wheel set of a cell, with its pins and settings, or take the last change back.

The switch happens completely or not at all. The old packages are kept in the environment until --forget deletes them.

examples:
  rocm-matrix use best --env .venv
  rocm-matrix use reference-cpu-linux-py3_12 --env .venv --from reports --yes
  rocm-matrix use --undo --env .venv
"""

from __future__ import annotations

import argparse
from pathlib import Path

from rocm_matrix.cli import options
from rocm_matrix.cli.dialog import TerminalDialog
from rocm_matrix.cli.parsing import Option, Positional
from rocm_matrix.errors import UsageError
from rocm_matrix.files import cache_root
from rocm_matrix.records.storage import lock_history
from rocm_matrix.tasks import use
from rocm_matrix.tasks.handover.choose import BEST, find_best, find_cell, read_known
from rocm_matrix.wheels.environment import read_environment

PARAMETERS = (
    Positional("cell", "`best`, or the id of a cell that was run or locked", metavar="CELL", count="?"),
    options.ENV.but(help="a venv, conda or embedded Python's folder, or its interpreter", required=True),
    Option("--from", "results (default: the newest that have the cell)", metavar="DIR", read=Path, store_as="results"),
    options.FOR.but(help="with `best`: the uses that count", in_matrix_file=False, group=None),
    options.GFX.but(help="with `best`: the target, if the results cover several", read=str.lower, group=None),
    Option("--undo", "take back the last `use`, `setup` or `tune --apply`", kind="switch"),
    Option("--forget", "delete the old packages that are kept for --undo", kind="switch"),
    options.YES,
    options.CACHE,
)


def main(args: argparse.Namespace) -> int:
    if [bool(args.cell), bool(args.undo), bool(args.forget)].count(True) != 1:
        raise UsageError("use takes one of: a cell's id, `best`, --undo or --forget.")
    environment = read_environment(Path(args.env), isolated=True)
    dialog = TerminalDialog(assume_yes=args.yes)
    if args.undo:
        use.undo(environment, dialog)
        return 0
    if args.forget:
        use.forget(environment, dialog)
        return 0
    known = read_known(args.results, [] if args.results else _recent_results(args))
    if args.cell == BEST:
        standing = find_best(known, environment.python, args.uses, args.gfx)
    else:
        standing = find_cell(args.cell, known)
    use.use_set(standing, environment, cache_root(args.cache), dialog)
    return 0


def _recent_results(args: argparse.Namespace) -> list[Path]:
    """List the results that `best` reads, and then what `lock` and `audit` chose, wherever their --out was."""
    locks = lock_history(cache_root(args.cache))
    return list(dict.fromkeys([*options.recent_results(args), *reversed(locks)]))
