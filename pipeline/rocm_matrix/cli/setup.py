"""Find a wheel set that does your work on this GPU, install it with its pins and settings, and verify it.

A venv is made if PATH is new. An environment that already works is left alone, and so is one for which no set works.
`rocm-matrix use --undo --env PATH` takes the change back.

examples:
  rocm-matrix setup --env .venv
  rocm-matrix setup --env ComfyUI/venv --for image,video --yes
  rocm-matrix setup --env .venv --channel reference
"""

from __future__ import annotations

import argparse

from rocm_matrix.cli import options
from rocm_matrix.cli.dialog import TerminalDialog
from rocm_matrix.files import user_path
from rocm_matrix.tasks.setup.steps import set_up

PARAMETERS = (
    options.ENV.but(help="a new folder, or a venv, conda environment or embedded Python", required=True),
    options.FOR.but(help="what it must be able to do, such as image,video (default: everything)", group=None),
    options.YES,
    *options.CHOOSING_CELLS,
    options.SUITE,
    options.CHECKS,
    options.TIMEOUT,
    options.OUT,
    options.CACHE,
    options.VERBOSE,
)


def main(args: argparse.Namespace) -> int:
    dialog = TerminalDialog(assume_yes=args.yes)
    return set_up(user_path(args.env), options.cell_options(args), options.run_options(args), dialog)
