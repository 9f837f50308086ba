"""Which self-hosted CI runner takes which cell."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rocm_matrix.errors import UsageError
from rocm_matrix.matrix.cell import CPU, Point
from rocm_matrix.matrix.load import Matrix

GITHUB_JOB_LIMIT = 256
_HOSTED_RUNNERS = {"linux": "ubuntu-latest", "windows": "windows-latest"}


def runner_labels(matrix: Matrix, cell: Point) -> tuple[str, ...]:
    """Give the labels of the runner that takes a cell, or none. The CPU needs no special machine."""
    key = cell.gfx if cell.os == "linux" else f"{cell.gfx}-{cell.os}"
    if key in matrix.file.runners:
        return matrix.file.runners[key]
    if cell.gfx == CPU:
        return (_HOSTED_RUNNERS[cell.os],)
    return ()


def github_jobs(matrix: Matrix, cells: Iterable[Point]) -> list[dict[str, Any]]:
    """Make one job per target and OS, which loops over its cells. A job per cell would soon pass GitHub's limit."""
    groups: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}
    for cell in cells:
        labels = runner_labels(matrix, cell)
        if labels:
            groups.setdefault((cell.gfx, cell.os, labels), []).append(cell.id)
    if len(groups) > GITHUB_JOB_LIMIT:
        raise UsageError(f"{matrix.name}: runners: GitHub allows {GITHUB_JOB_LIMIT} jobs. Split the matrix file.")
    return [
        {"name": f"{gfx}-{os}", "runs-on": list(labels), "gfx": gfx, "os": os, "cells": ",".join(ids)}
        for (gfx, os, labels), ids in groups.items()
    ]
