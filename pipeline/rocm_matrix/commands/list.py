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
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rocm_matrix.cli import options
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import AXES
from rocm_matrix.run.selection import NO_CELL, github_jobs

PARAMETERS = (
    *options.CHOOSING_CELLS,
    options.FORMAT.but(
        help="ids, an array of cells, or the job matrix for GitHub Actions", choices=("text", "json", "github")
    ),
)


def main(args: argparse.Namespace) -> int:
    selection = options.selection(args)
    matrix, cells = selection.matrix, selection.cells
    if matrix.file.run.checks or matrix.file.run.skip:  # `list` is how people check a file.
        from rocm_matrix.cell.suite import require_skippable, select_checks

        select_checks(None, matrix.file.run.checks, f"{matrix.name}: run.checks")
        require_skippable(matrix.file.run.skip, f"{matrix.name}: run.skip")
    if args.format == "json":
        print(json.dumps([_as_json(cell) for cell in cells]))
    elif args.format == "github":
        _print_for_github(github_jobs(matrix, cells))
        _warn_of_idle_runners(matrix, cells)
    elif cells:
        print("\n".join(cell.id for cell in cells))
    else:
        print(f"{matrix.name}: {NO_CELL}", file=sys.stderr)
    return 0


def _as_json(cell: Cell) -> dict[str, Any]:
    """Describe a cell. Its variables are left out, as they may hold secrets."""
    described = {field: getattr(cell, field) for field in ("id", *AXES, "build", "pins", "device_all", "tags")}
    if cell.settings_name:
        described["settings"] = cell.settings_name
    return described


def _warn_of_idle_runners(matrix: Matrix, cells: Sequence[Cell]) -> None:
    used = {cell.gfx if cell.os == "linux" else f"{cell.gfx}-{cell.os}" for cell in cells}
    prefix = "::warning::" if os.environ.get("GITHUB_ACTIONS") else "warning: "
    for key in matrix.file.runners:
        if key not in used:
            print(f"{prefix}runners.{key} gets no job. Name its `gfx` and `os` under [matrix].", file=sys.stderr)


def _print_for_github(jobs: list[dict[str, Any]]) -> None:
    text = json.dumps({"include": jobs})
    print(text)
    outputs = os.environ.get("GITHUB_OUTPUT")
    if outputs:  # GitHub fails on an empty matrix, so a job needs to know whether there is one.
        with Path(outputs).open("a", encoding="utf-8") as file:
            file.write(f"matrix={text}\nenabled={json.dumps(bool(jobs))}\n")
