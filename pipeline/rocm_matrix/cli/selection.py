"""The options that choose cells, shared by every command that takes them."""

from __future__ import annotations

import argparse
import functools
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.errors import UsageError
from rocm_matrix.host.detect import detect_gpus, host_targets
from rocm_matrix.matrix.axis_values import HOST, read_axis
from rocm_matrix.matrix.cell import LOCAL, Cell
from rocm_matrix.matrix.expand import expand, pick
from rocm_matrix.matrix.load import Matrix, load_matrix
from rocm_matrix.matrix.local import with_wheels
from rocm_matrix.matrix.schema import AXES, Axes

_AXIS_HELP = {
    "rocm": "ROCm releases, such as 7.2,7.14,latest",
    "channel": "stable, multi-arch, nightly, rc, pytorch, local or reference",
    "gfx": "targets such as gfx1151; host for those detected; cpu or cuda for local wheels",
    "os": "linux or windows (default: this host's)",
    "python": "Python versions, such as 3.12",
    "torch": "torch series, such as 2.9",
}

NO_CELL = (
    "the selection makes no cell: `host` found no AMD GPU, or no chosen channel serves the release. "
    "Name a target with --gfx; `rocm-matrix list --matrix full` shows every release, channel and target."
)


class Selection(NamedTuple):
    matrix: Matrix
    cells: list[Cell]
    #: The targets that an option named.
    named: tuple[str, ...]
    #: The options that led to the cells, to repeat in a rerun command.
    arguments: tuple[str, ...]


def add_selection(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("choosing cells (lists take commas; each replaces that axis of the matrix file)")
    group.add_argument("--matrix", metavar="FILE|NAME", help="a matrix file, or default, full, release or ci")
    for axis in AXES:
        group.add_argument(f"--{axis}", action="append", default=[], metavar="LIST", help=_AXIS_HELP[axis])
    group.add_argument("--wheels", metavar="DIR", help="a folder of wheels, as the local channel")
    group.add_argument("--cell", action="append", default=[], metavar="IDS", help="only these of the cells")


def words(lists: list[str]) -> tuple[str, ...]:
    return tuple(word.strip() for entry in lists for word in entry.split(",") if word.strip())


def select(args: argparse.Namespace) -> Selection:
    matrix = load_matrix(args.matrix or "default")
    if args.wheels:
        matrix = with_wheels(matrix, args.wheels)
    options = read_options(args, matrix)
    ids = words(args.cell)
    cells = pick(expand(matrix, options, functools.cache(lambda: host_targets(detect_gpus()))), ids)
    named = [*options.gfx, *(cell.gfx for cell in cells if ids)]
    given = {"matrix": args.matrix, "wheels": args.wheels} | {axis: ",".join(getattr(args, axis)) for axis in AXES}
    arguments = tuple(part for option, value in given.items() if value for part in (f"--{option}", value))
    return Selection(matrix, cells, tuple(dict.fromkeys(gfx for gfx in named if gfx != HOST)), arguments)


def require_cells(selection: Selection) -> None:
    if not selection.cells:
        raise UsageError(f"{selection.matrix.name}: {NO_CELL}")


def named_targets(typed: list[str], matrix: Matrix) -> tuple[str, ...]:
    """The targets of `--gfx` where there are no cells to choose: an environment may be built for any GPU."""
    targets = read_axis("gfx", typed, matrix.catalog, "--gfx", other_targets=None)
    detected = host_targets(detect_gpus()) if HOST in targets else ()
    if targets == (HOST,) and not detected:
        raise UsageError("--gfx host: no AMD GPU with a known target was found. See `rocm-matrix doctor`.")
    return tuple(dict.fromkeys(gfx for gfx in (*targets, *detected) if gfx != HOST))


def read_options(args: argparse.Namespace, matrix: Matrix) -> Axes:
    # A GPU that is newer than the catalog is accepted if it is really there, or if the wheels are the user's own.
    unlisted = any(gfx not in matrix.catalog.targets for gfx in words(args.gfx))
    other_targets = None if matrix.file.local else host_targets(detect_gpus()) if unlisted else ()
    options = Axes(
        **{
            axis: read_axis(axis, getattr(args, axis), matrix.catalog, f"--{axis}", other_targets=other_targets)
            for axis in AXES
        }
    )
    return replace(options, channel=(*options.channel, LOCAL)) if args.wheels else options
