"""Which self-hosted CI runner takes which cell."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rocm_matrix.errors import UsageError
from rocm_matrix.matrix.cell import CPU, Point
from rocm_matrix.matrix.load import Matrix

GITHUB_JOB_LIMIT = 256


def runner_labels(matrix: Matrix, cell: Point) -> tuple[str, ...]:
    """Empty for a cell that no runner takes. The CPU needs no special machine."""
    key = cell.gfx if cell.os == "linux" else f"{cell.gfx}-{cell.os}"
    hosted = ("windows-latest" if cell.os == "windows" else "ubuntu-latest",) if cell.gfx == CPU else ()
    return matrix.file.runners.get(key, hosted)


def github_jobs(matrix: Matrix, cells: Iterable[Point]) -> list[dict[str, Any]]:
    """One job per target and OS, which loops over its cells: a job per cell would soon pass GitHub's limit."""
    groups: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}
    for cell in cells:
        if labels := runner_labels(matrix, cell):
            groups.setdefault((cell.gfx, cell.os, labels), []).append(cell.id)
    if len(groups) > GITHUB_JOB_LIMIT:
        raise UsageError(f"{matrix.name}: runners: GitHub allows {GITHUB_JOB_LIMIT} jobs. Split the matrix file.")
    return [
        {"name": f"{gfx}-{os}", "runs-on": list(labels), "gfx": gfx, "os": os, "cells": ",".join(ids)}
        for (gfx, os, labels), ids in groups.items()
    ]
