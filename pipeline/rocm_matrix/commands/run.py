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
from rocm_matrix.cli.parsing import Option

PARAMETERS = (
    *options.CHOOSING_CELLS,
    *options.CHOOSING_CHECKS,
    options.OUT,
    options.CACHE,
    options.JOBS,
    options.RESUME,
    options.WAIVERS,
    options.VERBOSE,
    options.LOCKS,
    Option("--keep-venvs", "keep each cell's venv, and say where it is", kind="switch"),
    Option("--reuse-venvs", "keep venvs, and reuse those that fit", kind="switch", aliases=("-r",)),
    options.REBUILD,
    options.EXECUTOR,
)


def main(args: argparse.Namespace) -> int:
    from rocm_matrix.run.execute import execute  # `nox -l` needs only the options.

    return execute("test-set", options.run_options(args), options.selection(args))
