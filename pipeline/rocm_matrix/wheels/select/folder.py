"""What a folder of wheels holds for one cell, taken as it is: an audit must see the faults that choosing avoids."""

from __future__ import annotations

import functools
from pathlib import Path

from packaging.version import Version

from rocm_matrix.errors import Unavailable
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.lock import Lock, LockedFile
from rocm_matrix.versions.pairing import COMPANIONS, is_paired
from rocm_matrix.versions.release import full_name
from rocm_matrix.versions.tags import build_of, read_tag
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.select.choose import torch_versions
from rocm_matrix.wheels.select.index import IndexFile
from rocm_matrix.wheels.select.places import Place, folder_place


def folder_contents(cell: Cell, folder: Path, clients: Clients) -> Lock:
    """Return a lock with one file of each package in a folder, whether or not they make a complete set."""
    place = folder_place(folder, cell, clients.index)
    names = list(clients.index.files(place.listing.url))
    torch = _best_torch(cell, place, clients.catalog)
    is_empty = not any(map(place.listing.versions, names))
    if torch is None and ("torch" in names or is_empty):
        others = ", ".join(file.filename for file in place.listing.listed("torch")[:3]) or "no wheel"
        raise Unavailable(
            f"no complete set: {folder} has no torch for {cell.os} and Python {cell.python}, only {others}"
        )

    chosen = [torch] if torch else []
    for name in names:
        closest = _closest_file(name, torch, place, clients.catalog)
        if name != "torch" and closest:
            chosen.append(closest)
    files = [
        LockedFile(name=file.name, version=file.version, filename=file.filename, url=clients.index.locate(file))
        for file in chosen
    ]
    release = read_tag(torch.version).release if torch else None
    return Lock(cell=cell.id, layout="folder", release=release and full_name(release), files=tuple(files))


def _best_torch(cell: Cell, place: Place, catalog: Catalog) -> IndexFile | None:
    fitting = place.listing.versions("torch")
    for version in torch_versions(cell, place, catalog):
        if version in fitting:
            return fitting[version]
    return None


def _closest_file(name: str, torch: IndexFile | None, place: Place, catalog: Catalog) -> IndexFile | None:
    """Return the file of a package that was most likely meant to go with a torch."""
    files = place.listing.versions(name)
    if not files:
        return None
    if torch is None:
        return files[max(files, key=Version)]

    closeness = functools.partial(_closeness, catalog, torch.version, name)
    closest = max(files, key=lambda version: (closeness(version), Version(version)))
    # Beside several torches, a file that does not fit this one belongs to another.
    if all(closeness(closest)) or len(place.listing.versions("torch")) == 1:
        return files[closest]
    return None


def _closeness(catalog: Catalog, torch: str, name: str, version: str) -> tuple[bool, bool]:
    is_same_build = build_of(name, version).agrees_with(read_tag(torch))
    may_be_paired = name not in COMPANIONS or is_paired(catalog, torch, name, version) is not False
    return is_same_build, may_be_paired
