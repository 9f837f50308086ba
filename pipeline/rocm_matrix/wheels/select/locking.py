"""From a cell to its lock."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import LOCAL, REFERENCE, Cell
from rocm_matrix.matrix.pairing import COMPANIONS, is_paired
from rocm_matrix.matrix.versions import build_of, full_name, matches_pin, read_tag, within
from rocm_matrix.results.lock import Lock, LockedFile
from rocm_matrix.util.errors import NoVerdict, Unavailable
from rocm_matrix.util.live import Say
from rocm_matrix.util.threads import map_in_parallel
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.net.urls import local_path, split_credentials
from rocm_matrix.wheels.select import dependencies
from rocm_matrix.wheels.select.assemble import WheelSet
from rocm_matrix.wheels.select.choose import choose, torch_versions
from rocm_matrix.wheels.select.index import IndexFile, Place, channel_places, folder_place


class _Dependencies(NamedTuple):
    files: list[LockedFile]
    requirements: list[str]
    notes: tuple[str, ...] = ()


def lock_cell(cell: Cell, clients: Clients, say: Say, folder: Path | None = None) -> Lock:
    """Choose the cell's wheel set, and add its dependencies. `folder` holds the wheels of a local cell."""
    if cell.channel == REFERENCE:
        return _lock_reference(cell, clients, say)
    if cell.channel == LOCAL and folder:
        wheel_set = choose(cell, [folder_place(folder, cell, clients.index)], clients, say)
        return _lock_set(wheel_set, cell, clients, folder)
    wheel_set = choose(cell, channel_places(cell, clients.catalog, clients.index), clients, say)
    return _lock_set(wheel_set, cell, clients)


def contradicted_pins(cell: Cell, lock: Lock) -> list[str]:
    """Describe each pin of a cell that a lock, made earlier, does not meet."""
    contradictions = []
    for name, pin in cell.pins.items():
        version = lock.packages.get(canonicalize_name(name))
        if version is None:
            contradictions.append(f"it has no {name}, which is pinned to {pin}")
        elif not matches_pin(version, pin):
            contradictions.append(f"it has {name} {version}, which is pinned to {pin}")
    return contradictions


def _lock_reference(cell: Cell, clients: Clients, say: Say) -> Lock:
    """Lock plain torch: from the user's wheel folders, else PyTorch's CPU index, else the user's index."""
    try:
        wheel_set = choose(cell, _reference_places(cell, clients), clients, say)
    except (Unavailable, NoVerdict) as error:
        note = f"torch comes from your package index, and may be a large CUDA build, because: {error}"
    else:
        return _lock_set(wheel_set, cell, clients)

    torch = f"torch=={cell.torch}.*" if cell.torch else "torch"
    files = dependencies.resolve([torch, "numpy", *_pin_requirements(cell, set())], cell, clients)
    torch_files = [replace(file, role="set") for file in files if file.name == "torch"]
    other_files = [file for file in files if file.name != "torch"]
    return Lock(cell=cell.id, layout="index", files=(*torch_files, *other_files), notes=(note,))


def _reference_places(cell: Cell, clients: Clients) -> Iterator[Place]:
    network = clients.uv.network
    for link in network.find_links:
        folder = local_path(link)
        if folder:
            yield folder_place(folder, cell, clients.index)
    if not network.no_index:
        yield from channel_places(cell, clients.catalog, clients.index)


def _lock_set(wheel_set: WheelSet, cell: Cell, clients: Clients, folder: Path | None = None) -> Lock:
    build = read_tag(wheel_set.files[0].version)
    release = full_name(build.release) if build.release else wheel_set.place.release
    locked_file = functools.partial(_locked_file, clients=clients)
    set_files = map_in_parallel(locked_file, wheel_set.files, clients.http.network.connections)
    others = _resolve_dependencies(wheel_set, release, cell, clients, folder)
    build_tools = dependencies.resolve(wheel_set.build_requirements, cell, clients, role="build", folder=folder)

    notes = (*wheel_set.notes, *others.notes)
    date = None
    if build.stage == "nightly" and build.date:
        date = build.date.isoformat()
        notes = (_describe_age(build.date), *notes)
    return Lock(
        cell=cell.id,
        release=release,
        layout=wheel_set.place.layout,
        date=date,
        guessed=wheel_set.guessed,
        family=wheel_set.place.family,
        files=(*set_files, *others.files, *build_tools),
        requirements=tuple(dict.fromkeys(others.requirements)),
        notes=notes,
    )


def _locked_file(file: IndexFile, clients: Clients) -> LockedFile:
    url = clients.index.locate(file)
    may_be_signed = "?" in url
    return LockedFile(
        name=file.name,
        version=file.version,
        filename=file.filename,
        url=url,
        sha256=file.sha256,
        size=clients.size(url),
        page=split_credentials(file.page)[0] if may_be_signed else None,
    )


def _resolve_dependencies(
    wheel_set: WheelSet, release: str | None, cell: Cell, clients: Clients, folder: Path | None
) -> _Dependencies:
    """Resolve what the set needs from the user's index, which may never stand in for the channel."""
    catalog = clients.catalog
    in_set = {file.name for file in wheel_set.files}
    never = set(in_set)
    if cell.channel != REFERENCE:
        never.update(name for name in catalog.channel_packages if "*" not in name)
    resolve = functools.partial(dependencies.resolve, cell=cell, clients=clients, never=never, folder=folder)

    required = [*wheel_set.requirements, *_undeclared(cell, release, catalog), *_pin_requirements(cell, in_set)]
    # torch requires neither, but nobody uses it without NumPy, and before Python 3.12 torch.compile counts on the
    # setuptools that other tools than uv put into every venv.
    usual = ["numpy", "setuptools"] if within(cell.python, "<3.12") else ["numpy"]
    try:
        found = _Dependencies(resolve([*required, *usual]), [*required, *usual])
    except NoVerdict as error:
        # A folder of wheels must work without a network.
        if folder is None and not isinstance(error, dependencies.NoSolution):
            raise
        note = f"{' or '.join(usual)} cannot be had, so only what the set requires is installed."
        found = _Dependencies(resolve(required), required, (note,))

    strays = [file.name for file in found.files if catalog.is_channel_package(file.name)]
    if strays and cell.channel != REFERENCE:
        raise NoVerdict(f"{', '.join(strays)} would come from your package index, not the channel. Remove its pin.")
    return found


def _pin_requirements(cell: Cell, already_met: set[str]) -> list[str]:
    return [f"{name}=={pin}" for name, pin in cell.pins.items() if canonicalize_name(name) not in already_met]


def _undeclared(cell: Cell, release: str | None, catalog: Catalog) -> list[str]:
    """Return the requirements that the catalog knows a release's wheels to have without saying so."""
    requirements: list[str] = []
    for rule in catalog.undeclared:
        is_for_this_release = rule.channel == cell.channel and release is not None and within(release, rule.releases)
        if is_for_this_release and within(cell.python, rule.python):
            requirements += rule.requires
    return requirements


def _describe_age(built: datetime.date) -> str:
    today = datetime.datetime.now(datetime.timezone.utc).date()
    days = max(0, (today - built).days)
    age = "1 day" if days == 1 else f"{days} days"
    return f"This nightly was built on {built}, {age} ago."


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
