"""Choosing a cell's wheel set: the newest build that is whole, and in it the highest final torch."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.version import Version

from rocm_matrix.errors import Unavailable
from rocm_matrix.matrix.catalog import Catalog, Source
from rocm_matrix.matrix.cell import NO_RELEASE, Cell
from rocm_matrix.versions.release import LATEST, Release, full_name, parse_candidate, parse_release, short_name
from rocm_matrix.versions.tags import Build, Stage, read_tag
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.net.store import Say
from rocm_matrix.wheels.select.assemble import Assembly, Lacking, Place, WheelSet, is_pinned
from rocm_matrix.wheels.select.index import Listing, Pages

_SHOWN = 8


def choose(cell: Cell, places: Iterable[Place], clients: Clients, say: Say) -> WheelSet:
    """The first whole set. Its notes name what was passed over on the way."""
    passed_over: dict[str, str] = {}
    searched: list[str] = []
    silent: list[str] = []

    def listed() -> Iterator[tuple[Place, str]]:
        for place in places:
            searched.append(clients.http.mirror.route(place.listing.url))
            if cell.rocm == LATEST and not place.release and not place.listing.listed("torch"):
                silent.append(
                    f"Passed over {searched[-1]}, which lists no torch at all. Is it blocked, or has it moved?"
                )
            yield from ((place, version) for version in torch_versions(cell, place, clients.catalog))

    candidates: Iterable[tuple[Place, str]] = listed()
    if clients.catalog.channels[cell.channel].stage == "nightly" and cell.rocm != LATEST:
        # One release's nightlies may lie on two layouts, whose dates overlap.
        candidates = sorted(candidates, key=lambda each: read_tag(each[1]).date or datetime.date.min, reverse=True)
    for place, version in candidates:
        if not (torch := place.listing.versions("torch").get(version)):
            passed_over.setdefault(version, f"no wheel for {cell.os} and Python {cell.python}")
            continue
        try:
            whole = Assembly(cell, clients.catalog, place, torch, lambda each: clients.metadata(each, say)).complete()
        except Lacking as lack:
            passed_over[version] = str(lack)
        else:
            passed_over.pop(version, None)
            return replace(whole, notes=(*silent, *_passed_over_notes(passed_over, version), *whole.notes))
    wanted = " ".join(filter(None, ["torch", cell.pins.get("torch") or cell.torch]))
    release = "" if cell.rocm in (LATEST, NO_RELEASE) else f" for ROCm {cell.rocm}"
    reasons = _listed([f"torch {version}: {lack}" for version, lack in passed_over.items()])
    where = " or ".join(searched[:3]) or f"the {cell.channel} channel"
    raise Unavailable(f"no whole set: {reasons or f'no {wanted}{release} is listed'} (at {where})")


def folder_place(folder: Path, cell: Cell, clients: Clients) -> Place:
    return Place(Listing(clients.pages, folder.as_uri(), flat=True, os=cell.os, python=cell.python), "folder")


def channel_places(cell: Cell, catalog: Catalog, pages: Pages) -> Iterator[Place]:
    """Where the cell's channel may have its wheels, newest layout first."""
    for source in catalog.channels[cell.channel].sources:
        if cell.rocm != NO_RELEASE and not source.serves(cell.rocm, cell.os):
            continue
        families = catalog.target(cell.gfx).families if "{family}" in source.url else [None]
        for release in _folder_releases(cell, source, catalog, pages):
            for family in families:
                url = source.url.replace("{family}", family or "")
                url = url.replace("{release}", short_name(release) if release else "")
                listing = Listing(pages, url, flat=source.layout == "flat", os=cell.os, python=cell.python)
                yield Place(listing, source.layout, family, release and full_name(release))


def _folder_releases(cell: Cell, source: Source, catalog: Catalog, pages: Pages) -> Iterable[Release | None]:
    before, placeholder, _ = source.url.partition("{release}")
    if not placeholder:
        return [None]
    if cell.rocm != LATEST:
        return [parse_release(cell.rocm)]
    # The parent folder shows releases that are newer than the catalog.
    parent, _, prefix = before.rpartition("/")
    folder = re.compile(rf"(?:^|/){re.escape(prefix)}([0-9.]+)(?:/|$)")
    listed = [found[1] for link in pages.read(f"{parent}/").links if (found := folder.search(unquote(link.href)))]
    served = (parse_release(name) for name in {*listed, *catalog.releases} if source.serves(name, cell.os))
    return sorted(set(filter(None, served)), reverse=True)


def torch_versions(cell: Cell, place: Place, catalog: Catalog) -> list[str]:
    """The versions of torch, for any OS and Python, that the cell could mean. Best first."""
    stage = catalog.channels[cell.channel].stage
    known = {each["torch"] for each in catalog.known_sets}

    def preference(text: str) -> tuple[object, ...]:
        version, build = Version(text), read_tag(text)
        # A flat folder is one build, whatever its tags say.
        newness = () if place.release else _newness(build, stage)
        plain = cell.rocm == NO_RELEASE and build.platform == "cpu"
        tie = (text in known, build.platform == "rocm", ".lw." in text, version)
        return plain, newness, not version.is_prerelease, Version(version.public), tie

    versions = {
        offer.version
        for offer in place.listing.listed("torch")
        if is_pinned(cell, "torch", offer.version)
        and (not cell.torch or re.match(rf"{re.escape(cell.torch)}(?!\d)", offer.version))
        and _belongs(offer.version, cell, place, stage)
    }
    return sorted(versions, key=preference, reverse=True)


def _belongs(version: str, cell: Cell, place: Place, stage: Stage | None) -> bool:
    build = read_tag(version)
    if cell.rocm == NO_RELEASE:
        return cell.source is not None or build.platform not in ("rocm", "xpu")
    if build.release is None:  # Such tags occur in release folders: `+rocmsdk20251116`, `+gitfc14c65`.
        return place.layout == "flat" and "+" in version and build.platform in ("rocm", "unknown")
    if parse_candidate(cell.rocm) not in (None, build.candidate):
        return False
    wanted = parse_release(place.release or cell.rocm)
    return wanted in (None, build.release) and stage in (None, build.stage)


def _newness(build: Build, stage: Stage | None) -> tuple[object, ...]:
    date = build.date or datetime.date.min
    candidate = int(build.serial) if build.stage == "rc" else 0
    return date if stage == "nightly" else None, build.release or (), build.stage == "release", candidate, date


def _passed_over_notes(passed_over: dict[str, str], chosen: str) -> list[str]:
    """Newer builds by their date or release, and higher torch versions of the chosen build by their own name."""
    newer: dict[str, str] = {}
    for version, lack in passed_over.items():
        build = read_tag(version)
        if build.agrees_with(read_tag(chosen)) or not (build.date or build.release):
            newer[f"torch {version}"] = lack
        else:
            release = full_name(build.release) if build.release else ""
            newer.setdefault(str(build.date or f"ROCm {release}{build.serial and f'rc{build.serial}'}"), lack)
    return [f"Passed over: {_listed([f'{name} ({lack})' for name, lack in newer.items()], 40)}."] if newer else []


def _listed(entries: list[str], limit: int = _SHOWN) -> str:
    return "; ".join(entries[:limit]) + (f"; and {len(entries) - limit} more" if len(entries) > limit else "")
