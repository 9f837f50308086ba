"""Choosing a cell's wheel set: the newest build that is complete, and in it the highest final torch."""

from __future__ import annotations

import datetime
import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace
from packaging.version import Version

from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import NO_RELEASE, Cell
from rocm_matrix.matrix.versions import LATEST, Build, Stage, full_name, parse_candidate, parse_release, read_tag
from rocm_matrix.util.errors import Unavailable
from rocm_matrix.util.live import Say
from rocm_matrix.util.text import some
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.select.assemble import Assembly, Lacking, WheelSet, pins_allow
from rocm_matrix.wheels.select.index import Place

_MOST_IN_ERROR = 8
_MOST_IN_NOTE = 40


class _Candidate(NamedTuple):
    place: Place
    torch: str


def choose(cell: Cell, places: Iterable[Place], clients: Clients, say: Say) -> WheelSet:
    """Return the first complete set, with notes on what was passed over. Raise Unavailable if there is none."""
    searched: list[Place] = []
    lacks: dict[str, str] = {}
    metadata = functools.partial(clients.metadata, say=say)
    for place, version in _candidates(cell, places, clients.catalog, searched):
        torch = place.listing.versions("torch").get(version)
        if torch is None:
            lacks.setdefault(version, f"no wheel for {cell.os} and Python {cell.python}")
            continue
        try:
            whole = Assembly(cell, clients.catalog, place, torch, metadata).complete()
        except Lacking as lack:
            lacks[version] = str(lack)
            continue
        lacks.pop(version, None)
        notes = (*_empty_index_notes(cell, searched, clients), *_passed_over_notes(lacks, version), *whole.notes)
        return replace(whole, notes=notes)
    raise _unavailable(cell, [_address(place, clients) for place in searched], lacks)


def _candidates(cell: Cell, places: Iterable[Place], catalog: Catalog, searched: list[Place]) -> Iterable[_Candidate]:
    """Return the torch versions to try, best first. Places are read only when needed, and then join `searched`."""

    def place_by_place() -> Iterator[_Candidate]:
        for place in places:
            searched.append(place)
            for version in torch_versions(cell, place, catalog):
                yield _Candidate(place, version)

    if catalog.channels[cell.channel].stage == "nightly" and cell.rocm != LATEST:
        # One release's nightlies may be on two layouts, whose dates overlap.
        return sorted(place_by_place(), key=lambda each: read_tag(each.torch).date or datetime.date.min, reverse=True)
    return place_by_place()


def torch_versions(cell: Cell, place: Place, catalog: Catalog) -> list[str]:
    """Return the versions of torch, for any OS and Python, that the cell could mean. Best first."""
    stage = catalog.channels[cell.channel].stage
    known_torches = {known_set["torch"] for known_set in catalog.known_sets}

    def preference(text: str) -> tuple[object, ...]:
        version = Version(text)
        build = read_tag(text)
        is_wanted_cpu_build = cell.rocm == NO_RELEASE and build.platform == "cpu"
        # A flat folder is one build, whatever its tags say.
        newness = () if place.release else _newness(build, stage)
        is_spelled_as_pinned = text == cell.pins.get("torch")
        tie_break = (is_spelled_as_pinned, text in known_torches, build.platform == "rocm", ".lw." in text, version)
        return is_wanted_cpu_build, newness, not version.is_prerelease, Version(version.public), tie_break

    listed = {file.version for file in place.listing.listed("torch")}
    meant = [
        version
        for version in listed
        if pins_allow(cell, "torch", version) and _is_in_series(version, cell) and _is_of(version, cell, place, stage)
    ]
    return sorted(meant, key=preference, reverse=True)


def _is_in_series(version: str, cell: Cell) -> bool:
    return cell.torch is None or re.match(rf"{re.escape(cell.torch)}(?!\d)", version) is not None


def _is_of(version: str, cell: Cell, place: Place, stage: Stage | None) -> bool:
    """Return whether a torch is a build of the cell's release, at the stage of its channel."""
    build = read_tag(version)
    if cell.rocm == NO_RELEASE:
        return cell.source is not None or build.platform not in ("rocm", "xpu")
    if parse_candidate(cell.rocm) not in (None, build.candidate):
        return False
    if build.release is None:  # Such tags occur in release folders: `+rocmsdk20251116`, `+gitfc14c65`.
        return place.layout == "flat" and "+" in version and build.platform in ("rocm", "unknown")
    wanted = parse_release(place.release or cell.rocm)
    return wanted in (None, build.release) and stage in (None, build.stage)


def _newness(build: Build, stage: Stage | None) -> tuple[object, ...]:
    """Order nightlies by date, and all else by release. A release comes after its candidates."""
    date = build.date or datetime.date.min
    by_release = (build.release or (), build.stage == "release", build.candidate or 0, date)
    if stage == "nightly":
        return date, *by_release
    return by_release


def _address(place: Place, clients: Clients) -> str:
    return clients.http.mirror.route(place.listing.url)


def _empty_index_notes(cell: Cell, searched: list[Place], clients: Clients) -> list[str]:
    """Say when `latest` comes from an older index because a newer one is empty."""
    if cell.rocm != LATEST:
        return []
    empty = [place for place in searched if not place.release and not place.listing.listed("torch")]
    return [
        f"Passed over {_address(place, clients)}, which lists no torch at all. Is it blocked, or has it moved?"
        for place in empty
    ]


def _passed_over_notes(lacks: dict[str, str], chosen: str) -> list[str]:
    """Name newer builds by their date or release, and higher torch versions of the chosen build by their own name."""
    newer: dict[str, str] = {}
    for version, lack in lacks.items():
        build = read_tag(version)
        name = _build_name(build)
        if name is None or build.agrees_with(read_tag(chosen)):
            name = f"torch {version}"
        newer.setdefault(name, lack)
    if not newer:
        return []
    entries = [f"{name} ({lack})" for name, lack in newer.items()]
    return [f"Passed over: {some(entries, _MOST_IN_NOTE, '; ')}."]


def _build_name(build: Build) -> str | None:
    if build.date:
        return str(build.date)
    if build.release is None:
        return None
    if build.candidate is None:
        return f"ROCm {full_name(build.release)}"
    return f"ROCm {full_name(build.release)}rc{build.candidate}"


def _unavailable(cell: Cell, addresses: list[str], lacks: dict[str, str]) -> Unavailable:
    where = " or ".join(addresses[:3]) or f"the {cell.channel} channel"
    if lacks:
        reasons = some([f"torch {version}: {lack}" for version, lack in lacks.items()], _MOST_IN_ERROR, "; ")
        return Unavailable(f"no complete set: {reasons} (at {where})")
    wanted = f"torch {cell.pins.get('torch') or cell.torch or ''}".strip()
    if cell.rocm not in (LATEST, NO_RELEASE):
        wanted += f" for ROCm {cell.rocm}"
    return Unavailable(f"no complete set: no {wanted} is listed (at {where})")
