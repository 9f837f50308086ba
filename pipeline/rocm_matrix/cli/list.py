"""Show the cells of a matrix. The network is not used.

examples:
  rocm-matrix list
  rocm-matrix list --matrix full --gfx gfx1151 --format json
  rocm-matrix list --matrix ci.toml --format github
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

from rocm_matrix.cli import options
from rocm_matrix.matrix.runners import github_jobs
from rocm_matrix.matrix.schema import AXES
from rocm_matrix.run.selection import NO_CELL

PARAMETERS = (
    *options.CHOOSING_CELLS,
    options.FORMAT.but(
        help="ids, an array of cells, or the job matrix for GitHub Actions", choices=("text", "json", "github")
    ),
)


def main(args: argparse.Namespace) -> int:
    matrix, cells, *_ = options.selection(args)
    if matrix.file.run.checks:  # `list` is how people check a file.
        from rocm_matrix.cell.suite import select_checks

        select_checks(None, matrix.file.run.checks, f"{matrix.name}: run.checks")
    if args.format == "json":
        # A cell's variables are left out: they may hold secrets.
        fields = ("id", *AXES, "build", "pins", "device_all", "tags")
        print(json.dumps([{field: getattr(cell, field) for field in fields} for cell in cells]))
    elif args.format == "github":
        jobs = github_jobs(matrix, cells)
        print(text := json.dumps({"include": jobs}))
        if outputs := os.environ.get("GITHUB_OUTPUT"):  # GitHub fails on an empty matrix, so a job needs the flag.
            with Path(outputs).open("a", encoding="utf-8") as file:
                file.write(f"matrix={text}\nenabled={json.dumps(bool(jobs))}\n")
    else:
        sys.stdout.write("".join(f"{cell.id}\n" for cell in cells))
        if not cells:
            print(f"{matrix.name}: {NO_CELL}", file=sys.stderr)
    return 0
