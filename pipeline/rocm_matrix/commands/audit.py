"""Lock, download and inspect wheels, without a GPU and without running them. The best verdict is `resolved`.

examples:
  rocm-matrix audit --rocm 7.14 --channel multi-arch --gfx all
  rocm-matrix audit --wheels dist --gfx gfx1151 --python 3.11
  rocm-matrix audit --env .venv --gfx gfx1100
"""

from __future__ import annotations

import argparse

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option
from rocm_matrix.run.execute import execute, execute_on_environment
from rocm_matrix.run.selection import runner_labels

PARAMETERS = (
    *options.CHOOSING_CELLS,
    options.ENV.but(help="audit this environment (a folder or an interpreter) instead"),
    Option("--without-runner", "only the cells that [runners] does not cover", kind="switch"),
    options.OUT,
    options.CACHE,
    options.VERBOSE,
    options.JOBS,
    options.RESUME,
    options.LOCKS,
)


def main(args: argparse.Namespace) -> int:
    if args.env:
        return execute_on_environment(
            "audit-environment", args.env, options.run_options(args), options.cell_options(args)
        )
    selection = options.selection(args)
    if args.without_runner:
        uncovered = [cell for cell in selection.cells if not runner_labels(selection.matrix, cell)]
        selection = selection._replace(cells=uncovered)
        if not selection.cells:
            print("Every cell has a runner, so there is nothing to audit.")
            return 0
    return execute("audit", options.run_options(args), selection)
