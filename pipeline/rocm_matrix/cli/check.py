"""Run the checks on an existing environment, which stays untouched.

examples:
  rocm-matrix check --env .venv
  rocm-matrix check --env .venv --gfx gfx1151 --suite smoke --data cifar10
"""

from __future__ import annotations

import argparse

from rocm_matrix.cli import options
from rocm_matrix.cli.execute import execute_on_environment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", metavar="PATH", required=True, help="a venv or conda folder, or an interpreter")
    parser.add_argument(
        "--gfx", action="append", default=[], metavar="LIST", help="fail on anything but this target, cuda or cpu"
    )
    parser.add_argument("--matrix", metavar="FILE|NAME", help="take the [run] settings from this matrix file")
    options.add_checks(parser)
    options.add_folders(parser)


def main(args: argparse.Namespace) -> int:
    return execute_on_environment("check", args)
