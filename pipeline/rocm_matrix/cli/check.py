"""Run the checks on an existing environment, which stays untouched.

examples:
  rocm-matrix check --env .venv
  rocm-matrix check --env .venv --gfx gfx1151 --suite smoke --data cifar10
"""

from __future__ import annotations

import argparse

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import UserCommand
from rocm_matrix.run.execute import execute_on_environment

PARAMETERS = (
    options.ENV.but(required=True),
    options.GFX.but(help="fail on anything but this target, cuda or cpu", group=None),
    options.MATRIX.but(help="take the [run] settings from this matrix file", group=None),
    *options.CHOOSING_CHECKS,
    options.OUT,
    options.CACHE,
    UserCommand("a Python program of yours, whose operator calls are compared with the CPU's"),
)


def main(args: argparse.Namespace) -> int:
    return execute_on_environment("check", args.env, options.run_options(args), options.cell_options(args))
