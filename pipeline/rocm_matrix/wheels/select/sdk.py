"""What the `rocm` sdist stands for. Asking it would run its code, and its answer depends on the host's GPU."""

from __future__ import annotations

from packaging.utils import canonicalize_name

from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import LOCAL, Cell
from rocm_matrix.wheels.select.places import Place


def sdk_packages(version: str, extra: str, cell: Cell, catalog: Catalog, place: Place) -> list[str]:
    """Return the packages that one extra of `rocm` requires. The empty extra is the sdist itself."""
    own_device = f"rocm-sdk-device-{cell.gfx}"
    if extra == "libraries":
        return [_libraries_package(cell, catalog, place)]
    if extra == "device-all":
        devices = [f"rocm-sdk-device-{gfx}" for gfx in catalog.targets]
        published = [name for name in devices if version in place.listing.versions(name)]
        return [own_device, *published]
    special_names = {"": "rocm-sdk-core", "device": own_device, "profiler": "rocm-profiler"}
    return [special_names.get(extra, f"rocm-sdk-{extra}")]


def _libraries_package(cell: Cell, catalog: Catalog, place: Place) -> str:
    """Return the first name for the libraries that the place lists, or else the one that it should list."""
    if place.family:
        names = [f"rocm-sdk-libraries-{place.family}"]
    elif place.layout == "flat":
        names = ["rocm-sdk-libraries-custom"]
    else:
        names = ["rocm-sdk-libraries"]
    if cell.channel == LOCAL:  # A folder does not say which layout its files come from.
        names += [f"rocm-sdk-libraries-{family}" for family in (*catalog.target(cell.gfx).families, "custom")]

    for name in map(canonicalize_name, names):
        if place.listing.listed(name):
            return name
    return canonicalize_name(names[0])
