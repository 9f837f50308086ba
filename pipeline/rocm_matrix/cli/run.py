"""Run the cells that this host can: lock, venv, install, tag, checks and benchmarks. The rest are skipped.

examples:
  rocm-matrix run
  rocm-matrix run --rocm 7.14,latest --channel stable --suite smoke
  rocm-matrix run --wheels dist --gfx gfx1151
  rocm-matrix run --matrix cluster.toml --executor slurm
"""

from __future__ import annotations

import argparse

from rocm_matrix.cli import options
from rocm_matrix.cli.selection import add_selection, select


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    options.add_checks(parser)
    options.add_folders(parser)
    options.add_jobs(parser)
    options.add_locks(parser)
    parser.add_argument("--keep-venvs", action="store_true", help="keep each cell's venv, and say where it lies")
    parser.add_argument("-r", "--reuse-venvs", action="store_true", help="keep venvs, and reuse those that fit")
    parser.add_argument("--rebuild", action="store_true", help="run local sources' build commands in any case")
    parser.add_argument("--executor", choices=("local", "slurm"), default="local", help="where the cells run")


def main(args: argparse.Namespace) -> int:
    from rocm_matrix.cli.execute import execute, execute_on_slurm  # `nox -l` needs only the options.

    return execute_on_slurm(args, select(args)) if args.executor == "slurm" else execute("run", args, select(args))
