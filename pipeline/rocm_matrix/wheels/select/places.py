"""Where a cell's wheels may be: the sources of its channel, with their placeholders filled in."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import msgspec

from rocm_matrix.matrix.catalog import Catalog, Layout, Source
from rocm_matrix.matrix.cell import NO_RELEASE, Cell
from rocm_matrix.versions.release import LATEST, Release, full_name, parse_release, short_name
from rocm_matrix.wheels.net.urls import read_typed_url
from rocm_matrix.wheels.select.index import IndexReader, Listing


class Place(msgspec.Struct, frozen=True):
    """One index or folder."""

    listing: Listing
    layout: Layout
    family: str | None = None
    #: The release that a flat folder is named after; its files need not name one.
    release: str | None = None


def folder_place(folder: Path, cell: Cell, reader: IndexReader) -> Place:
    """Return a folder of wheels as a place."""
    listing = Listing(reader, folder.absolute().as_uri(), flat=True, os=cell.os, python=cell.python)
    return Place(listing, "folder")


def channel_places(cell: Cell, catalog: Catalog, reader: IndexReader) -> Iterator[Place]:
    """Yield the places of the cell's channel, newest layout first."""
    for source in catalog.channels[cell.channel].sources:
        if cell.rocm != NO_RELEASE and not source.serves(cell.rocm, cell.os):
            continue
        families: Sequence[str | None] = [None]
        if "{family}" in source.url:
            families = catalog.target(cell.gfx).families
        for release in _folder_releases(cell, source, catalog, reader):
            for family in families:
                yield _fill_in(source, release, family, cell, reader)


def _fill_in(source: Source, release: Release | None, family: str | None, cell: Cell, reader: IndexReader) -> Place:
    url = read_typed_url(source.url).replace("{family}", family or "")
    release_name = None
    if release:
        url = url.replace("{release}", short_name(release))
        release_name = full_name(release)
    listing = Listing(reader, url, flat=source.layout == "flat", os=cell.os, python=cell.python)
    return Place(listing, source.layout, family, release_name)


def _folder_releases(cell: Cell, source: Source, catalog: Catalog, reader: IndexReader) -> Sequence[Release | None]:
    """Return the releases whose folders to look in, newest first, or None for a source without such folders."""
    before, placeholder, _ = read_typed_url(source.url).partition("{release}")
    if not placeholder:
        return [None]
    if cell.rocm != LATEST:
        return [parse_release(cell.rocm)]

    # The parent folder shows releases that are newer than the catalog.
    parent, _, prefix = before.rpartition("/")
    release_folder = re.compile(rf"(?:^|/){re.escape(prefix)}([0-9.]+)(?:/|$)")
    names = set(catalog.releases)
    for link in reader.page(f"{parent}/").links:
        found = release_folder.search(unquote(link.href))
        if found:
            names.add(found[1])
    served = {parse_release(name) for name in names if source.serves(name, cell.os)}
    return sorted(filter(None, served), reverse=True)
