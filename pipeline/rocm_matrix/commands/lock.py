"""Choose each cell's wheel set, and lock it to exact URLs. Needs no GPU, and works for another OS.

examples:
  rocm-matrix lock --rocm 7.1.1 --channel stable --gfx gfx1100 --os windows
  rocm-matrix lock --gfx gfx942 --download wheelhouse
"""

from __future__ import annotations

import argparse

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option
from rocm_matrix.run.execute import execute

PARAMETERS = (
    *options.CHOOSING_CELLS,
    options.OUT,
    options.CACHE,
    options.VERBOSE,
    options.JOBS,
    options.RESUME,
    Option("--no-build", "start no build command of a local source", kind="switch"),
    options.DOWNLOAD,
)


def main(args: argparse.Namespace) -> int:
    return execute("lock", options.run_options(args), options.selection(args))
