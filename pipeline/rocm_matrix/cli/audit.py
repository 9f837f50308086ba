"""Lock, download and inspect wheels, without a GPU and without running them. The best verdict is `resolved`.

examples:
  rocm-matrix audit --rocm 7.14 --channel multi-arch --gfx all
  rocm-matrix audit --wheels dist --gfx gfx1151 --python 3.11
  rocm-matrix audit --env .venv --gfx gfx1100
"""

from __future__ import annotations

import argparse

from rocm_matrix.cli import options
from rocm_matrix.cli.execute import execute, execute_on_environment
from rocm_matrix.cli.selection import add_selection, select
from rocm_matrix.matrix.runners import runner_labels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("--env", metavar="PATH", help="audit this environment (a folder or an interpreter) instead")
    parser.add_argument("--without-runner", action="store_true", help="only the cells that [runners] does not cover")
    options.add_folders(parser)
    options.add_jobs(parser)
    options.add_locks(parser)


def main(args: argparse.Namespace) -> int:
    if args.env:
        return execute_on_environment("audit", args)
    selection = select(args)
    if args.without_runner:
        selection = selection._replace(cells=[c for c in selection.cells if not runner_labels(selection.matrix, c)])
        if not selection.cells:
            print("Every cell has a runner, so there is nothing to audit.")
            return 0
    return execute("audit", args, selection)
