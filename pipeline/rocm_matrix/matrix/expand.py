"""From a matrix file and the options to the cells."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from rocm_matrix.errors import UsageError, nearest
from rocm_matrix.matrix.axis_values import HOST
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import CPU, LOCAL, NO_RELEASE, REFERENCE, Cell, cell_id, is_amd
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.local import local_builds
from rocm_matrix.matrix.schema import AXES, Axes, Variant
from rocm_matrix.versions.platforms import host_os, running_python
from rocm_matrix.versions.release import LATEST, parse_candidate, release_within

MAX_CELLS = 20_000
#: Asks for the host's targets. It is called only if an axis says `host`.
HostTargets = Callable[[], Sequence[str]]


def expand(matrix: Matrix, options: Axes, host_targets: HostTargets) -> list[Cell]:
    """The cells in the file's order, without duplicates. Each option replaces its axis."""
    file = matrix.file
    axes_alone = bool(options.rocm or options.channel)
    grids = _grids(matrix, options, host_targets, axes_alone=axes_alone)
    _refuse_huge(grids, matrix.name)
    if axes_alone:
        _refuse_unserved(grids[0], options, matrix.catalog)
    cells: dict[str, Cell] = {}
    for grid in grids:
        for cell in _product(grid, matrix, options):
            cells[cell.id] = cell  # An extra cell replaces its twin in the grid, and keeps its place.
            if len(cells) > MAX_CELLS:
                raise _too_many(matrix.name)
    if axes_alone:
        return list(cells.values())
    kept = (
        cell
        for cell in cells.values()
        if not any(_matches(pattern, cell, host_targets, matrix.catalog) for pattern in file.exclude)
        and not (file.matrix.built_only and _is_unbuilt(cell, matrix.catalog))
    )
    return [_apply(cell, file.override, host_targets, matrix.catalog) for cell in kept]


def pick(cells: list[Cell], ids: Sequence[str]) -> list[Cell]:
    """The cells that `--cell` names, or all of them."""
    known = {cell.id: cell for cell in cells}
    for name in ids:
        if name not in known:
            close = nearest(name, known) if len(known) < 2000 else ""
            raise UsageError(f"--cell: {name!r} is not among the cells that `rocm-matrix list` shows. {close}")
    return [known[name] for name in dict.fromkeys(ids)] if ids else cells


def _grids(matrix: Matrix, options: Axes, host_targets: HostTargets, *, axes_alone: bool) -> list[Variant]:
    file = matrix.file
    usual = Axes(
        rocm=(LATEST,), channel=(LOCAL if file.local else "stable",), gfx=(HOST,), os=(host_os(),), python=("3.12",)
    )
    main = Variant(
        **{axis: getattr(options, axis) or getattr(file.matrix, axis) or getattr(usual, axis) for axis in AXES},
        pins={} if axes_alone else file.matrix.pins,
        device_all=file.matrix.device_all,
        env=file.matrix.env,
    )
    main = replace(main, gfx=_on_host(main.gfx, host_targets))
    if axes_alone:
        return [main]
    # A file that only lists extra cells has no grid of its own.
    grids = [main] if file.matrix.rocm or file.matrix.channel or file.local or not file.include else []
    grids += filter(None, (_extra(extra, main, options, host_targets) for extra in file.include))
    if file.matrix.reference or options.gfx == (CPU,):
        grids.append(Variant(rocm=(NO_RELEASE,), channel=(REFERENCE,), gfx=(CPU,), os=main.os, env=main.env))
    return grids


def _extra(extra: Variant, main: Variant, options: Axes, host_targets: HostTargets) -> Variant | None:
    """An `[[include]]` takes the axes it leaves out from the grid. `--gfx` and `--os` narrow those it names."""
    values = {
        axis: getattr(main if getattr(options, axis) or not getattr(extra, axis) else extra, axis) for axis in AXES
    }
    for axis, own in (("gfx", _on_host(extra.gfx, host_targets)), ("os", extra.os)):
        if getattr(extra, axis):
            values[axis] = tuple(value for value in own if not getattr(options, axis) or value in getattr(main, axis))
            if not values[axis]:
                return None
    device_all = main.device_all if extra.device_all is None else extra.device_all
    return Variant(**values, pins=main.pins | extra.pins, device_all=device_all, env=main.env | extra.env)


def _on_host(targets: tuple[str, ...], host_targets: HostTargets) -> tuple[str, ...]:
    return tuple(dict.fromkeys(gfx for value in targets for gfx in (host_targets() if value == HOST else [value])))


def _product(grid: Variant, matrix: Matrix, options: Axes) -> Iterator[Cell]:
    def cell(rocm: str, channel: str, gfx: str, os: str, python: str, torch: str | None, **local: str | None) -> Cell:
        version = local.pop("version", None)
        return Cell(
            id=cell_id(rocm, channel, gfx, os, python, torch, local.get("build")),
            rocm=rocm,
            channel=channel,
            gfx=gfx,
            os=os,
            python=python,
            torch=torch,
            build=local.get("build"),
            source=local.get("source"),
            pins=grid.pins | {"torch": version} if version else grid.pins,
            device_all=bool(grid.device_all),
            env=grid.env,
        )

    series: Iterable[str | None] = grid.torch or [None]
    for rocm, asked, os in itertools.product(grid.rocm, grid.channel, grid.os):
        if channel := _serving(matrix.catalog, asked, rocm, os):
            for gfx, python, torch in itertools.product(filter(is_amd, grid.gfx), grid.python, series):
                yield cell(rocm, channel, gfx, os, python, torch)
    if LOCAL in grid.channel:
        for gfx, os, python, torch in itertools.product(grid.gfx, grid.os, grid.python, series):
            for source, build, version in local_builds(matrix, gfx, os, python, torch):
                yield cell(NO_RELEASE, LOCAL, gfx, os, python, torch, source=source, build=build, version=version)
    if REFERENCE in grid.channel:
        for os, python, torch in itertools.product(grid.os, options.python or [running_python()], series):
            yield cell(NO_RELEASE, REFERENCE, CPU, os, python, torch)


def _serving(catalog: Catalog, name: str, rocm: str, os: str) -> str | None:
    """The channel whose cell this is: `name`, the one that continues it, or None if neither has the release."""
    if name in (LOCAL, REFERENCE):
        return None
    if parse_candidate(rocm) is not None:
        if name == "stable":  # The default channel stands for the one that has the candidates.
            name = "rc"
        if catalog.channels[name].stage not in ("rc", None):
            return None
    later = catalog.channels[name].continues_as
    for channel in filter(None, (later, name)):
        if any(source.serves(rocm, os) for source in catalog.channels[channel].sources):
            return channel
    return None


def _refuse_unserved(grid: Variant, options: Axes, catalog: Catalog) -> None:
    """A release or channel that was asked for by name must make a cell."""
    channels = [name for name in grid.channel if name not in (LOCAL, REFERENCE)]

    def served(rocm: str, channel: str) -> bool:
        return any(_serving(catalog, channel, rocm, os) for os in grid.os)

    unserved = [(rocm, channels) for rocm in options.rocm if channels and not any(served(rocm, c) for c in channels)]
    if options.rocm != catalog.releases or len(unserved) == len(options.rocm):  # `all` asks for none by name.
        if len(options.channel) == 1 and channels and not any(served(rocm, channels[0]) for rocm in grid.rocm):
            unserved.append((grid.rocm[0], channels))
        for rocm, asked in unserved[:1]:
            others = [name for name in catalog.channels if served(rocm, name)]
            advice = (
                f"Use --channel {' or '.join(others)}." if others else f"No channel has it. {_known(rocm, catalog)}"
            )
            raise UsageError(f"ROCm {rocm} for {' or '.join(grid.os)} is not on {' or '.join(asked)}. {advice}")


def _known(rocm: str, catalog: Catalog) -> str:
    return nearest(rocm, (release for release in catalog.releases if release != rocm))


def _refuse_huge(grids: list[Variant], name: str) -> None:
    points = sum(math.prod(len(getattr(grid, axis)) or 1 for axis in AXES) for grid in grids)
    # Many points make no cell, so the exact count decides, unless even making them would take long.
    if points > 5 * MAX_CELLS:
        raise _too_many(name)


def _too_many(name: str) -> UsageError:
    return UsageError(f"{name}: matrix: it makes over {MAX_CELLS:,} cells. Shorten an axis, or split the file.")


def _matches(pattern: Axes, cell: Cell, host_targets: HostTargets, catalog: Catalog) -> bool:
    if HOST in pattern.gfx and cell.gfx in host_targets():
        pattern = replace(pattern, gfx=(cell.gfx,))
    # `stable` also names the multi-arch cells that it stands for.
    if any(catalog.channels[name].continues_as == cell.channel for name in pattern.channel):
        pattern = replace(pattern, channel=(cell.channel,))
    return pattern.matches(cell)


def _is_unbuilt(cell: Cell, catalog: Catalog) -> bool:
    if cell.rocm == NO_RELEASE:
        return False
    return cell.os not in catalog.target(cell.gfx).os or any(
        (built.channel, built.os) == (cell.channel, cell.os)
        and release_within(cell.rocm, built.releases)
        and cell.gfx not in built.targets
        for built in catalog.built
    )


def _apply(cell: Cell, overrides: Iterable[Variant], host_targets: HostTargets, catalog: Catalog) -> Cell:
    for override in overrides:
        if _matches(override, cell, host_targets, catalog):
            device_all = cell.device_all if override.device_all is None else override.device_all
            cell = replace(cell, pins=cell.pins | override.pins, env=cell.env | override.env, device_all=device_all)
    return cell
