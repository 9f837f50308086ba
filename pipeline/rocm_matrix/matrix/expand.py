"""From a matrix file and the options to the cells."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from rocm_matrix.matrix.axis_values import HOST
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import (
    CPU,
    LOCAL,
    NO_RELEASE,
    NO_SETTINGS,
    REFERENCE,
    Cell,
    cell_id,
    is_amd,
    with_settings_name,
)
from rocm_matrix.matrix.channels import is_unbuilt, refuse_unserved, serving_channel
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.local import local_builds
from rocm_matrix.matrix.platforms import host_os, running_python
from rocm_matrix.matrix.schema import ALL_AXES, Axes, MatrixFile, Variant, widened
from rocm_matrix.matrix.versions import LATEST
from rocm_matrix.util.errors import UsageError, nearest

MAX_CELLS = 20_000
# Many points of a grid make no cell, so the exact count decides, unless even making them would take long.
_MAX_POINTS = 5 * MAX_CELLS
# With more cells than this, looking for the nearest id takes too long.
_MOST_SUGGESTED = 2000
#: Asks for the host's targets. It is called only if an axis says `host`.
HostTargets = Callable[[], Sequence[str]]
# An option narrows these axes of an `[[include]]` that names them. It replaces the others.
_NARROWED = ("gfx", "os", "settings")


def expand(matrix: Matrix, options: Axes, host_targets: HostTargets) -> list[Cell]:
    """List the cells in the file's order, without duplicates. Each option replaces its axis."""
    file = matrix.file
    main = main_grid(file, options, host_targets)
    cells = _Cells(matrix, options)
    if options.rocm or options.channel:  # The file's pins, extra cells and patterns are meant for its own releases.
        refuse_unserved(main, options, matrix.catalog)
        cells.add(replace(main, pins={}))
        return cells.in_order()
    if has_own_grid(file):
        cells.add(main)
    for position, include in enumerate(file.include):
        grid = included_grid(include, main, options, host_targets)
        if grid:
            cells.add(grid, include=position)
    if file.matrix.reference or options.gfx == (CPU,):
        cells.add(reference_grid(main, options))
    kept = [cell for cell in cells.in_order() if not _is_excluded(cell, matrix, host_targets)]
    return [_overridden(cell, matrix, host_targets) for cell in kept]


def pick(cells: list[Cell], ids: Sequence[str]) -> list[Cell]:
    """Give the cells that `--cell` names, or all of them."""
    if not ids:
        return cells
    by_id = {cell.id: cell for cell in cells}
    for name in ids:
        if name not in by_id:
            advice = nearest(name, by_id) if len(by_id) < _MOST_SUGGESTED else ""
            raise UsageError(f"--cell: {name!r} is not among the cells that `rocm-matrix list` shows. {advice}")
    return [by_id[name] for name in dict.fromkeys(ids)]


class _Cells:
    """The cells of several grids. A later cell replaces an earlier one with its id, and takes its place."""

    def __init__(self, matrix: Matrix, options: Axes) -> None:
        self._matrix = matrix
        self._options = options
        self._by_id: dict[str, Cell] = {}
        #: The position of the `[[include]]` that made a cell.
        self._include_of: dict[str, int] = {}
        self._points = 0

    def in_order(self) -> list[Cell]:
        return list(self._by_id.values())

    def add(self, grid: Variant, include: int | None = None) -> None:
        self._points += math.prod(len(getattr(grid, axis)) or 1 for axis in ALL_AXES)
        self._refuse_if(self._points > _MAX_POINTS)
        for cell in _product(grid, self._matrix, self._options):
            if include is not None:
                self._keep_twin(cell, include)
                self._include_of[cell.id] = include
            self._put(cell)

    def _put(self, cell: Cell) -> None:
        earlier = self._by_id.get(cell.id, cell)
        if earlier.settings_name != cell.settings_name:
            name = cell.settings_name or earlier.settings_name
            raise UsageError(f"{self._matrix.name}: settings.{name}: two cells get the id {cell.id}. Rename the table.")
        self._by_id[cell.id] = cell
        self._refuse_if(len(self._by_id) > MAX_CELLS)

    def _keep_twin(self, cell: Cell, include: int) -> None:
        """Keep an earlier include's cell that differs from this one only in `env`, under a name of its own."""
        if cell.id not in self._include_of:
            return
        twin = self._by_id[cell.id]
        if twin.env == cell.env or twin.pins != cell.pins or twin.device_all != cell.device_all:
            return
        position = self._include_of[cell.id]
        if twin.settings_name:
            raise UsageError(
                f"{self._matrix.name}: include[{position}] and include[{include}] both make {cell.id}, with different "
                "`env`. Put each one's variables in a [settings.NAME] table, and name that in its `settings`."
            )
        self._put(with_settings_name(twin, f"include{position}"))

    def _refuse_if(self, too_many: bool) -> None:
        if too_many:
            name = self._matrix.name
            raise UsageError(f"{name}: matrix: it makes over {MAX_CELLS:,} cells. Shorten an axis, or split the file.")


def _product(grid: Variant, matrix: Matrix, options: Axes) -> Iterator[Cell]:
    """Make a grid's cells: each wheel set, once for each of its settings."""
    cells = itertools.chain(_index_cells(grid, matrix.catalog), _local_cells(grid, matrix), _cpu_cells(grid, options))
    for cell in cells:
        for name in grid.settings:
            if name in matrix.file.settings:
                yield replace(with_settings_name(cell, name), env=cell.env | matrix.file.settings[name])
            else:
                yield cell


def _index_cells(grid: Variant, catalog: Catalog) -> Iterator[Cell]:
    for rocm, asked, os in itertools.product(grid.rocm, grid.channel, grid.os):
        channel = serving_channel(catalog, asked, rocm, os)
        if channel is None:
            continue
        for gfx, python, torch in itertools.product(filter(is_amd, grid.gfx), grid.python, _series(grid)):
            yield _cell(grid, rocm, channel, gfx, os, python, torch)


def _local_cells(grid: Variant, matrix: Matrix) -> Iterator[Cell]:
    if LOCAL not in grid.channel:
        return
    for gfx, os, python, torch in itertools.product(grid.gfx, grid.os, grid.python, _series(grid)):
        for build in local_builds(matrix, gfx, os, python, torch):
            cell = _cell(grid, NO_RELEASE, LOCAL, gfx, os, python, torch, build.label)
            yield replace(cell, source=build.source, pins=cell.pins | build.pins)


def _cpu_cells(grid: Variant, options: Axes) -> Iterator[Cell]:
    if REFERENCE not in grid.channel:
        return
    for os, python, torch in itertools.product(grid.os, options.python or [running_python()], _series(grid)):
        yield _cell(grid, NO_RELEASE, REFERENCE, CPU, os, python, torch)


def _series(grid: Variant) -> Iterable[str | None]:
    return grid.torch or [None]


def _cell(
    grid: Variant, rocm: str, channel: str, gfx: str, os: str, python: str, torch: str | None, build: str | None = None
) -> Cell:
    return Cell(
        id=cell_id(rocm, channel, gfx, os, python, torch, build),
        rocm=rocm,
        channel=channel,
        gfx=gfx,
        os=os,
        python=python,
        torch=torch,
        build=build,
        pins=grid.pins,
        device_all=bool(grid.device_all),
        env=grid.env,
    )


def _is_excluded(cell: Cell, matrix: Matrix, host_targets: HostTargets) -> bool:
    if any(_matches(pattern, cell, host_targets, matrix.catalog) for pattern in matrix.file.exclude):
        return True
    return matrix.file.matrix.built_only and is_unbuilt(cell, matrix.catalog)


def _overridden(cell: Cell, matrix: Matrix, host_targets: HostTargets) -> Cell:
    """Apply each `[[override]]` that matches. Only one that names the cell's settings can change their variables."""
    named_variables = matrix.file.settings.get(cell.settings_name or "", {})
    for override in matrix.file.override:
        if not _matches(override, cell, host_targets, matrix.catalog):
            continue
        env = {name: value for name, value in override.env.items() if override.settings or name not in named_variables}
        device_all = cell.device_all if override.device_all is None else override.device_all
        cell = replace(cell, pins=cell.pins | override.pins, env=cell.env | env, device_all=device_all)
    return cell


def _matches(pattern: Axes, cell: Cell, host_targets: HostTargets, catalog: Catalog) -> bool:
    if HOST in pattern.gfx and cell.gfx in host_targets():
        pattern = replace(pattern, gfx=(cell.gfx,))
    return widened(pattern, catalog).matches(cell)


def main_grid(file: MatrixFile, options: Axes, host_targets: HostTargets) -> Variant:
    """Give `[matrix]`, with each axis taken from its option, else from the file, else from its default."""
    default = Axes(
        rocm=(LATEST,),
        channel=(LOCAL if file.local else "stable",),
        gfx=(HOST,),
        os=(host_os(),),
        python=("3.12",),
        settings=(NO_SETTINGS,),
    )
    axes = {axis: getattr(options, axis) or getattr(file.matrix, axis) or getattr(default, axis) for axis in ALL_AXES}
    axes["gfx"] = _with_host_targets(axes["gfx"], host_targets)
    return Variant(**axes, pins=file.matrix.pins, device_all=file.matrix.device_all, env=file.matrix.env)


def has_own_grid(file: MatrixFile) -> bool:
    """Say whether `[matrix]` makes cells. In a file that only lists extra cells, it just gives them defaults."""
    return bool(file.matrix.rocm or file.matrix.channel or file.local or not file.include)


def included_grid(include: Variant, main: Variant, options: Axes, host_targets: HostTargets) -> Variant | None:
    """Fill in an `[[include]]` from the main grid. Gives None if the options leave it no cell."""
    own = replace(include, gfx=_with_host_targets(include.gfx, host_targets))
    axes = {}
    for axis in ALL_AXES:
        if not getattr(include, axis):
            axes[axis] = getattr(main, axis)
            continue
        if not getattr(options, axis):
            axes[axis] = getattr(own, axis)
        elif axis in _NARROWED:
            axes[axis] = tuple(value for value in getattr(own, axis) if value in getattr(main, axis))
        else:
            axes[axis] = getattr(main, axis)
        if not axes[axis]:
            return None
    device_all = main.device_all if include.device_all is None else include.device_all
    return Variant(**axes, pins=main.pins | include.pins, device_all=device_all, env=main.env | include.env)


def reference_grid(main: Variant, options: Axes) -> Variant:
    """Give the grid of the CPU cell that `reference = true` adds."""
    settings = options.settings or (NO_SETTINGS,)
    return Variant(rocm=(NO_RELEASE,), channel=(REFERENCE,), gfx=(CPU,), os=main.os, settings=settings, env=main.env)


def _with_host_targets(targets: Sequence[str], host_targets: HostTargets) -> tuple[str, ...]:
    """Put the detected targets in the place of `host`."""
    named: list[str] = []
    for gfx in targets:
        named += host_targets() if gfx == HOST else [gfx]
    return tuple(dict.fromkeys(named))
