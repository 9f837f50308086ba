"""The grids of a matrix file: its own, one per `[[include]]`, and the reference cell's. Each is a product of axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from rocm_matrix.matrix.axis_values import HOST
from rocm_matrix.matrix.cell import CPU, LOCAL, NO_RELEASE, NO_SETTINGS, REFERENCE
from rocm_matrix.matrix.schema import ALL_AXES, Axes, MatrixFile, Variant
from rocm_matrix.versions.platforms import host_os
from rocm_matrix.versions.release import LATEST

#: Asks for the host's targets. It is called only if an axis says `host`.
HostTargets = Callable[[], Sequence[str]]
# An option narrows these axes of an `[[include]]` that names them. It replaces the others.
_NARROWED = ("gfx", "os", "settings")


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
