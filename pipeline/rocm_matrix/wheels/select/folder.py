"""What a folder of wheels holds for one cell, taken as it is: an audit must see the faults that choosing avoids."""

from __future__ import annotations

from pathlib import Path

from packaging.version import Version

from rocm_matrix.errors import Unavailable
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.lock import Lock, LockedFile
from rocm_matrix.versions.pairing import COMPANIONS, is_paired
from rocm_matrix.versions.release import full_name
from rocm_matrix.versions.tags import build_of, read_tag
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.select.choose import folder_place, torch_versions


def folder_contents(cell: Cell, folder: Path, clients: Clients) -> Lock:
    place = folder_place(folder, cell, clients)
    offered = {name: place.listing.versions(name) for name in clients.pages.offers(place.listing.url)}
    torch = next((v for v in torch_versions(cell, place, clients.catalog) if v in offered["torch"]), None)
    if not torch and ("torch" in offered or not any(offered.values())):
        there = ", ".join(offer.filename for offer in place.listing.listed("torch")[:3]) or "no wheel"
        raise Unavailable(f"no whole set: {folder} has no torch for {cell.os} and Python {cell.python}, only {there}")

    def closeness(name: str, version: str) -> tuple[bool, bool]:
        paired = not torch or name not in COMPANIONS or is_paired(clients.catalog, torch, name, version) is not False
        return not torch or build_of(name, version).agrees_with(read_tag(torch)), paired

    files = []
    for name, versions in sorted(offered.items(), key=lambda item: item[0] != "torch"):
        if not versions:
            continue
        best = torch if torch and name == "torch" else max(versions, key=lambda v: (closeness(name, v), Version(v)))
        # Beside several torches, a file that does not fit this one belongs to another.
        if all(closeness(name, best)) or len(offered["torch"]) == 1:
            offer = versions[best]
            files.append(LockedFile(name=name, version=best, filename=offer.filename, url=clients.pages.locate(offer)))
    release = read_tag(torch or "").release
    return Lock(cell=cell.id, layout="folder", release=release and full_name(release), files=tuple(files))
