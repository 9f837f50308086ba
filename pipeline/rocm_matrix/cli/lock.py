"""Choose each cell's wheel set, and lock it to exact URLs. Needs no GPU, and works for another OS.

examples:
  rocm-matrix lock --rocm 7.1.1 --channel stable --gfx gfx1100 --os windows
  rocm-matrix lock --gfx gfx942 --download wheelhouse
"""

from __future__ import annotations

import argparse

from rocm_matrix.cli import options
from rocm_matrix.cli.execute import execute
from rocm_matrix.cli.selection import add_selection, select


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    options.add_folders(parser)
    options.add_jobs(parser)
    parser.add_argument("--no-build", action="store_true", help="start no build command of a local source")
    parser.add_argument("--download", metavar="DIR", help="also fetch the files, as a wheelhouse for `run --locks`")


def main(args: argparse.Namespace) -> int:
    return execute("lock", args, select(args))
