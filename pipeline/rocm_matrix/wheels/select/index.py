"""Where a cell's wheels may be, the files that are listed there, and which of them fit the cell."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import msgspec
from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocm_matrix.matrix.catalog import Catalog, Layout, Source
from rocm_matrix.matrix.cell import NO_RELEASE, Cell
from rocm_matrix.matrix.platforms import rank
from rocm_matrix.matrix.versions import LATEST, Release, full_name, parse_release, short_name
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.wheels.net.http import Http
from rocm_matrix.wheels.net.run_cache import RunCache
from rocm_matrix.wheels.net.urls import filename_of, is_well_formed, local_path, read_typed_url
from rocm_matrix.wheels.select.pages import Link, Page, fetch_page, read_folder

_FILENAME = re.compile(
    r"(?P<name>[\w.]+)-(?P<version>[\w.+!]+)(?:-\d[\w.]*)?-(?P<tags>[\w.]+-[\w.]+-[\w.]+)\.whl"
    r"|(?P<sdist>rocm)-(?P<sdist_version>[\w.+!]+)\.tar\.gz",  # `rocm` is the one package without wheels.
    re.ASCII,
)
#: An sdist fits everywhere, but worse than any wheel.
_SDIST_RANK = 1 << 20


class IndexFile(NamedTuple):
    """A file that an index lists."""

    name: str
    version: str
    filename: str
    #: A wheel's tags, such as `cp312-cp312-linux_x86_64`; None for an sdist.
    tags: str | None
    link: Link
    #: The page that was asked for, and where that led.
    page: str
    page_after_redirects: str

    @property
    def is_sdist(self) -> bool:
        return self.tags is None

    @property
    def sha256(self) -> str | None:
        found = re.search(r"#sha256=([0-9a-fA-F]{64})", self.link.href)
        return found[1].lower() if found else None


class IndexReader:
    """Reads each page once per run."""

    def __init__(self, http: Http, run_cache: RunCache) -> None:
        self._http = http
        self._run_cache = run_cache
        #: Returns the files of a page by package name, except those that were yanked.
        self.files: Callable[[str], dict[str, list[IndexFile]]] = functools.lru_cache(maxsize=16)(self._files)

    def page(self, url: str) -> Page:
        """Return the links of a page or a folder, through the mirror if there is one."""
        if not is_well_formed(url):
            raise NoVerdict(f"{url} is not a URL. Check the channel's `url`.")
        url = self._http.mirror.route(url)
        folder = local_path(url)
        if folder:  # Not remembered: a build command may fill the folder during the run.
            return read_folder(folder.absolute(), self._http.mirror.base)
        return self._run_cache.get(url, Page, lambda: fetch_page(self._http, url))

    def locate(self, file: IndexFile) -> str:
        """Return the URL of a listed file."""
        link = file.link.href.partition("#")[0]
        try:
            url = self._http.mirror.follow(file.page_after_redirects, link)
        except ValueError:
            raise NoVerdict(f"{file.page} has a malformed link to {file.filename}. Check the mirror.") from None
        path, question_mark, query = url.partition("?")
        return path.replace("+", "%2B") + question_mark + query  # S3 reads a bare plus as a space.

    def _files(self, url: str) -> dict[str, list[IndexFile]]:
        page = self.page(url)
        by_name: dict[str, list[IndexFile]] = {}
        for link in page.links:
            filename = filename_of(link.href)
            parts = _FILENAME.fullmatch(filename)
            if link.yanked or parts is None:
                continue
            identity = _normalize(parts["name"] or parts["sdist"], parts["version"] or parts["sdist_version"])
            if identity:
                name, version = identity
                file = IndexFile(name, version, filename, parts["tags"], link, url, page.url)
                by_name.setdefault(name, []).append(file)
        return by_name


@functools.lru_cache(maxsize=1 << 12)
def _normalize(name: str, version: str) -> tuple[str, str] | None:
    try:
        return canonicalize_name(name), str(Version(version))
    except ValueError:
        return None


@functools.lru_cache(maxsize=256)
def _parse_tags(text: str) -> frozenset[Tag]:
    try:
        return parse_tag(text)
    except ValueError:
        return frozenset()


class Listing:
    """What one index or flat folder has for one OS and Python."""

    def __init__(self, reader: IndexReader, url: str, *, flat: bool, os: str, python: str) -> None:
        """A `flat` listing has all its files on one page. Any other has a page per package."""
        self.url = url.rstrip("/") + "/"
        self._reader = reader
        self._flat = flat
        self._os = os
        self._python = python
        self._fitting: dict[str, dict[str, IndexFile]] = {}

    def listed(self, name: str) -> list[IndexFile]:
        """Return a package's files for any OS and Python."""
        page = self.url if self._flat else f"{self.url}{name}/"
        return self._reader.files(page).get(name, [])

    def versions(self, name: str) -> dict[str, IndexFile]:
        """Return the closest-fitting file of each version of a package."""
        if name not in self._fitting:
            closest: dict[str, IndexFile] = {}
            ranks: dict[str, int] = {}
            for file in self.listed(name):
                file_rank = self._rank(file)
                if file_rank is not None and file_rank <= ranks.get(file.version, file_rank):
                    closest[file.version] = file
                    ranks[file.version] = file_rank
            self._fitting[name] = closest
        return self._fitting[name]

    def _rank(self, file: IndexFile) -> int | None:
        if file.tags is None:
            return _SDIST_RANK
        return rank(_parse_tags(file.tags), self._os, self._python)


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
