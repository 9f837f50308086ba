"""From a cell to its lock."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocm_matrix.errors import NoVerdict, Unavailable
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import LOCAL, REFERENCE, Cell
from rocm_matrix.records.lock import Lock, LockedFile
from rocm_matrix.versions.release import full_name, within
from rocm_matrix.versions.tags import read_tag
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.net.mirror import local_path
from rocm_matrix.wheels.net.store import Say
from rocm_matrix.wheels.select import dependencies
from rocm_matrix.wheels.select.assemble import Place, WheelSet
from rocm_matrix.wheels.select.choose import channel_places, choose, folder_place


def lock_cell(cell: Cell, clients: Clients, say: Say, folder: Path | None = None) -> Lock:
    """`folder` holds the wheels of a local cell."""
    if cell.channel == REFERENCE:
        return _lock_reference(cell, clients, say)
    if cell.channel == LOCAL and folder:
        return _lock(choose(cell, [folder_place(folder, cell, clients)], clients, say), cell, clients, folder)
    return _lock(choose(cell, channel_places(cell, clients.catalog, clients.pages), clients, say), cell, clients)


def _lock_reference(cell: Cell, clients: Clients, say: Say) -> Lock:
    """Plain torch: from the user's wheel folders, else PyTorch's CPU index, else the user's index."""

    def places() -> Iterator[Place]:
        for link in clients.uv.network.find_links:
            if folder := (local_path(link) if "://" in link else Path(link)):
                yield folder_place(folder, cell, clients)
        if not clients.uv.network.no_index:
            yield from channel_places(cell, clients.catalog, clients.pages)

    try:
        found = choose(cell, places(), clients, say)
    except (Unavailable, NoVerdict) as error:
        note = f"torch comes from your package index, and may be a large CUDA build, because: {error}"
    else:
        return _lock(found, cell, clients)
    say(note)
    wanted = [f"torch=={cell.torch}.*" if cell.torch else "torch", "numpy", *_pins(cell)]
    files = dependencies.resolve(wanted, cell, clients)
    files = [replace(file, role="set") if file.name == "torch" else file for file in files]
    files.sort(key=lambda file: file.role != "set")
    return Lock(cell=cell.id, layout="index", files=tuple(files), notes=(note,))


def _lock(found: WheelSet, cell: Cell, clients: Clients, folder: Path | None = None) -> Lock:
    catalog = clients.catalog
    build = read_tag(found.offers[0].version)
    release = full_name(build.release) if build.release else found.place.release
    files = [
        LockedFile(
            name=offer.name,
            version=offer.version,
            filename=offer.filename,
            url=(url := clients.pages.locate(offer)),
            sha256=offer.sha256,
            size=clients.size(url),
        )
        for offer in found.offers
    ]
    names = {file.name for file in files}
    pins = [pin for pin in _pins(cell) if canonicalize_name(Requirement(pin).name) not in names]
    requirements = [*found.requirements, *_undeclared(cell, release, catalog), *pins]
    # torch requires neither, but nobody uses it without NumPy, and before Python 3.12 torch.compile counts on the
    # setuptools that other tools than uv put into every venv.
    usual = ["numpy", *(["setuptools"] if within(cell.python, "<3.12") else [])]
    reserved = [] if cell.channel == REFERENCE else [name for name in catalog.channel_packages if "*" not in name]
    resolve = functools.partial(
        dependencies.resolve, cell=cell, clients=clients, never={*names, *reserved}, folder=folder
    )
    notes = found.notes
    try:
        others = resolve([*requirements, *usual])
        requirements += usual
    except NoVerdict as error:
        if not folder and "No solution found" not in str(error):
            raise
        others = resolve(requirements)
        notes += (f"{' or '.join(usual)} cannot be had, so only what the set requires is installed.",)
    if strays := [file.name for file in others if reserved and catalog.is_channel_package(file.name)]:
        raise NoVerdict(f"{', '.join(strays)} would come from your package index, not the channel. Remove its pin.")
    tools = dependencies.resolve(found.build_requirements, cell, clients, role="build", folder=folder)
    nightly = build.date if build.stage == "nightly" else None
    return Lock(
        cell=cell.id,
        release=release,
        layout=found.place.layout,
        date=nightly.isoformat() if nightly else None,
        guessed=found.guessed,
        family=found.place.family,
        files=(*files, *others, *tools),
        requirements=tuple(dict.fromkeys(requirements)),
        notes=(*([_age(nightly)] if nightly else []), *notes),
    )


def _pins(cell: Cell) -> list[str]:
    return [f"{name}=={version}" for name, version in cell.pins.items()]


def _undeclared(cell: Cell, release: str | None, catalog: Catalog) -> Iterator[str]:
    for rule in catalog.undeclared:
        if rule.channel == cell.channel and release and within(release, rule.releases):
            yield from rule.requires if within(cell.python, rule.python) else ()


def _age(built: datetime.date) -> str:
    days = max(0, (datetime.datetime.now(datetime.timezone.utc).date() - built).days)
    return f"This nightly was built on {built}, {days} day{'' if days == 1 else 's'} ago."
