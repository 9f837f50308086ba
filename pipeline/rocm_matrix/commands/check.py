"""Run the checks on an existing environment, which stays untouched.

examples:
  rocm-matrix check --env .venv
  rocm-matrix check --env .venv --gfx gfx1151 --suite smoke --data cifar10
  rocm-matrix check --env .venv -- python main.py --steps 4
"""

from __future__ import annotations

import argparse

from rocm_matrix.cell.job import Mode
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, UserCommand
from rocm_matrix.run.execute import RunOptions, execute_on_environment
from rocm_matrix.util.errors import UsageError

_REPLACED_BY_A_PROGRAM = (options.SUITE, options.CHECKS, options.SKIP, options.FOR, options.EACH_GPU, options.DATA)


def _unless_a_program_is_given(option: Option) -> Option:
    """Make a program on the command line win over the variable of an option that it replaces."""
    if option in _REPLACED_BY_A_PROGRAM:
        return option.but(overruled_by=(*option.overruled_by, "--"))
    return option


PARAMETERS = (
    options.ENV.but(required=True),
    options.GFX.but(help="fail on anything but this target, cuda or cpu", group=None),
    options.MATRIX.but(help="take [run] and [project] from this matrix file", group=None),
    *map(_unless_a_program_is_given, options.CHOOSING_CHECKS),
    options.EVERY_CALL,
    options.OUT,
    options.CACHE,
    options.VERBOSE,
    UserCommand("a Python program of yours, whose operator calls are compared with the CPU's"),
)


def main(args: argparse.Namespace) -> int:
    run_options = options.run_options(args)
    mode: Mode = "check-environment"
    if run_options.command:
        _refuse_choice_of_checks(run_options)
        mode = "check-program"
    elif run_options.every_call:
        raise UsageError("--every-call needs a program. Name it after --, as in: -- python main.py")
    return execute_on_environment(mode, args.env, run_options, options.cell_options(args))


def _refuse_choice_of_checks(given: RunOptions) -> None:
    choices = {
        "--suite": given.suite,
        "--checks": given.checks,
        "--skip": given.skip,
        "--for": given.uses,
        "--each-gpu": given.each_gpu,
        "--data": given.data,
    }
    for option, value in choices.items():
        if value:
            raise UsageError(f"{option}: your program takes the place of the checks. Drop {option}, or the command.")
