"""Choosing the cells of a run, from a matrix file, the options, this host's GPUs and the CI runners."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_matrix.host.detect import detect_gpus, host_targets
from rocm_matrix.matrix.axis_values import HOST, read_axis, read_settings_axis
from rocm_matrix.matrix.cell import CPU, LOCAL, Cell, Point, is_amd
from rocm_matrix.matrix.expand import expand, pick
from rocm_matrix.matrix.load import Matrix, load_matrix
from rocm_matrix.matrix.local import with_wheels
from rocm_matrix.matrix.platforms import host_os
from rocm_matrix.matrix.schema import AXES, Axes
from rocm_matrix.util.errors import UsageError

NO_CELL = (
    "the selection makes no cell: `host` found no AMD GPU, or no chosen channel has the release. "
    "Name a target with --gfx; `rocm-matrix list --matrix full` shows every release, channel and target."
)
GITHUB_JOB_LIMIT = 256
_HOSTED_RUNNERS = {"linux": "ubuntu-latest", "windows": "windows-latest"}


class CellOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The options that choose cells, as the user typed them."""

    matrix: str | None = None
    rocm: tuple[str, ...] = ()
    channel: tuple[str, ...] = ()
    gfx: tuple[str, ...] = ()
    os: tuple[str, ...] = ()
    python: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    wheels: str | None = None
    cell: tuple[str, ...] = ()
    #: These options but `--cell`, as words for a rerun command.
    arguments: tuple[str, ...] = ()

    @property
    def all_arguments(self) -> tuple[str, ...]:
        return (*self.arguments, *(f"--cell={cell_id}" for cell_id in self.cell))


class Selection(NamedTuple):
    matrix: Matrix
    cells: list[Cell]
    #: The targets that an option named.
    named: tuple[str, ...]
    #: The options that led to the cells, to repeat in a rerun command.
    arguments: tuple[str, ...]


def select(options: CellOptions) -> Selection:
    """Load the matrix file, and choose the cells that the options ask for."""
    matrix = load_matrix(options.matrix or "default")
    if options.wheels:
        matrix = with_wheels(matrix, options.wheels)
    axes = read_axes(options, matrix)
    cells = pick(expand(matrix, axes, functools.cache(lambda: _meant_by_host(matrix, axes))), options.cell)
    if options.matrix in (None, "default") and not (options.rocm or options.cell):
        cells = [replace(cell, by_default=True) for cell in cells]
    named = [gfx for gfx in axes.gfx if gfx != HOST]
    if options.cell:
        named += [cell.gfx for cell in cells]
    return Selection(matrix, cells, tuple(dict.fromkeys(named)), options.arguments)


def require_cells(selection: Selection) -> None:
    """Refuse a selection that has no cell."""
    if not selection.cells:
        raise UsageError(f"{selection.matrix.name}: {NO_CELL}")


def named_targets(typed: Sequence[str], matrix: Matrix) -> tuple[str, ...]:
    """Read `--gfx` where there are no cells to choose. An environment may be built for any GPU."""
    targets = read_axis("gfx", typed, matrix.catalog, "--gfx", other_targets=None)
    named = [gfx for gfx in targets if gfx != HOST]
    if HOST in targets:
        named += _detected_targets()
        if not named:
            raise UsageError("--gfx host: no AMD GPU with a known target was found. See `rocm-matrix doctor`.")
    return tuple(dict.fromkeys(named))


def read_axes(options: CellOptions, matrix: Matrix) -> Axes:
    """Check the values of the axis options, and bring each to its one spelling."""
    # A GPU that is newer than the catalog is accepted if it is really there, or if the wheels are the user's own.
    other_targets: Sequence[str] | None = ()
    if matrix.file.local:
        other_targets = None
    elif any(gfx not in matrix.catalog.targets for gfx in options.gfx):
        other_targets = _detected_targets()
    values = {}
    for axis in AXES:
        typed = getattr(options, axis)
        values[axis] = read_axis(axis, typed, matrix.catalog, f"--{axis}", other_targets=other_targets)
    axes = Axes(**values, settings=read_settings_axis(options.settings, matrix.file.settings, "--settings"))
    if options.wheels:
        return replace(axes, channel=(*axes.channel, LOCAL))
    return axes


def _meant_by_host(matrix: Matrix, options: Axes) -> list[str]:
    """Return the targets that `host` stands for. In a file, the runners count too: CI plans on a host without GPUs."""
    targets = list(_detected_targets())
    if HOST not in options.gfx:
        systems = options.os or matrix.file.matrix.os or (host_os(),)
        for key in matrix.file.runners:
            gfx, _, os = key.partition("-")
            if is_amd(gfx) and (os or "linux") in systems:
                targets.append(gfx)
    return list(dict.fromkeys(targets))


def _detected_targets() -> Sequence[str]:
    return host_targets(detect_gpus())


def runner_labels(matrix: Matrix, cell: Point) -> list[tuple[str, ...]]:
    """Return the labels of each runner that takes a cell. The CPU needs no special machine."""
    if cell.gfx == CPU and (CPU if cell.os == "linux" else f"{CPU}-{cell.os}") not in matrix.file.runners:
        return [(_HOSTED_RUNNERS[cell.os],)]
    return matrix.file.runners_of(cell)


def github_jobs(matrix: Matrix, cells: Iterable[Point]) -> list[dict[str, Any]]:
    """Make one job per target, OS and runner, which loops over its cells. A job per cell would pass GitHub's limit."""
    groups: dict[tuple[str, str, str, tuple[str, ...]], list[str]] = {}
    for cell in cells:
        runners = runner_labels(matrix, cell)
        for number, labels in enumerate(runners, 1):
            name = f"{cell.gfx}-{cell.os}-{number}" if len(runners) > 1 else f"{cell.gfx}-{cell.os}"
            groups.setdefault((name, cell.gfx, cell.os, labels), []).append(cell.id)
    if len(groups) > GITHUB_JOB_LIMIT:
        raise UsageError(f"{matrix.name}: runners: GitHub allows {GITHUB_JOB_LIMIT} jobs. Split the matrix file.")
    return [
        {"name": name, "runs-on": list(labels), "gfx": gfx, "os": os, "cells": ",".join(ids)}
        for (name, gfx, os, labels), ids in groups.items()
    ]
