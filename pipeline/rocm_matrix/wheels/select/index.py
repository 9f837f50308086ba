"""Index pages and folders, read as lists of files.

The parser is the standard library's: a nightly page has tens of thousands of links, of which a dozen are ever
resolved, and they must be resolved by the mirror's rules.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import quote, unquote

import msgspec
from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocm_matrix.errors import NoVerdict
from rocm_matrix.text import decode
from rocm_matrix.versions.platforms import rank
from rocm_matrix.wheels.net.http import MISSING, Http, Transient, with_retries
from rocm_matrix.wheels.net.mirror import local_path
from rocm_matrix.wheels.net.run_cache import RunCache

_FILENAME = re.compile(
    r"(?P<name>[\w.]+)-(?P<version>[\w.+!]+)(?:-\d[\w.]*)?-(?P<tags>[\w.]+-[\w.]+-[\w.]+)\.whl"
    r"|(?P<sdist>rocm)-(?P<sdist_version>[\w.+!]+)\.tar\.gz",  # `rocm` is the one package without wheels.
    re.ASCII,
)
_MAX_PAGE_BYTES = 200_000_000


class Link(msgspec.Struct, frozen=True, array_like=True, gc=False):
    href: str
    has_metadata: bool = False
    yanked: bool = False


class Page(msgspec.Struct, frozen=True):
    #: After redirects.
    url: str
    links: list[Link] = []
    found: bool = True


class IndexFile(NamedTuple):
    """A file that an index lists."""

    name: str
    version: str
    filename: str
    tags: str | None
    link: Link
    page: str

    @property
    def sha256(self) -> str | None:
        found = re.search(r"#sha256=([0-9a-fA-F]{64})", self.link.href)
        return found[1].lower() if found else None


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        if tag == "a" and (href := values.get("href")):
            sidecar = values.get("data-core-metadata", values.get("data-dist-info-metadata", "false"))
            self.links.append(Link(href.strip(), sidecar != "false", "data-yanked" in values))


class Pages:
    """Reads each page once per run."""

    def __init__(self, http: Http, run_cache: RunCache) -> None:
        self._http, self._run_cache = http, run_cache
        self.offers: Callable[[str], dict[str, list[IndexFile]]] = functools.lru_cache(maxsize=16)(self._offers)

    def read(self, url: str) -> Page:
        url = self._http.mirror.route(url)
        if local_path(url):  # Not remembered: a build command may fill the folder during the run.
            return self._read_folder(url)
        return self._run_cache.get(url, Page, lambda: with_retries(url, lambda: self._fetch(url)))

    def locate(self, offer: IndexFile) -> str:
        url = self._http.mirror.follow(offer.page, offer.link.href.partition("#")[0])
        path, mark, query = url.partition("?")
        return path.replace("+", "%2B") + mark + query  # S3 reads a bare plus as a space.

    def _fetch(self, url: str) -> Page:
        with self._http.open(url, {"Accept": "text/html"}) as response:
            if response.status_code in MISSING:
                return Page(url, found=False)
            if response.status_code != 200:
                raise Transient(f"HTTP {response.status_code}")
            body = bytearray()
            for chunk in response.iter_content(1 << 20):
                body += chunk
                if len(body) > _MAX_PAGE_BYTES:
                    raise NoVerdict(f"{url} is too large to be an index page. Check the channel's URL.")
            # Without a length, a connection that broke looks like the page's end.
            unframed = not any(name in response.headers for name in ("Content-Length", "Transfer-Encoding"))
            if unframed and b"<html" in body[:1000].lower() and b"</html" not in body[-1000:].lower():
                raise Transient("the page was cut short")
            if b".whl" not in body and re.search(rb"(?i)<form|http-equiv=.?refresh", body):
                raise NoVerdict(f"{url} cannot be reached: a sign-in page answered in its place. Check the network.")
            return _parse(response.url, bytes(body))

    def _read_folder(self, url: str) -> Page:
        folder, mirror = local_path(url), local_path(self._http.mirror.base)
        assert folder
        if mirror and mirror in folder.parents and not mirror.is_dir():
            raise NoVerdict(f"{url} cannot be reached: ROCM_MATRIX_MIRROR names a folder that is not there.")
        if not folder.is_dir():
            return Page(url, found=False)
        if (folder / "index.html").is_file() and not any(folder.glob("*.whl")):
            return _parse(url, (folder / "index.html").read_bytes())
        return Page(url, [Link(quote(entry.name)) for entry in sorted(folder.iterdir())])

    def _offers(self, url: str) -> dict[str, list[IndexFile]]:
        page = self.read(url)
        offers: dict[str, list[IndexFile]] = {}
        for link in page.links:
            filename = unquote(link.href.partition("#")[0].partition("?")[0].rpartition("/")[2])
            if not link.yanked and (found := _FILENAME.fullmatch(filename)):
                name, version = found["name"] or found["sdist"], found["version"] or found["sdist_version"]
                if identity := _identify(name, version):
                    offers.setdefault(identity[0], []).append(
                        IndexFile(*identity, filename, found["tags"], link, page.url)
                    )
        return offers


def _parse(url: str, body: bytes) -> Page:
    parser = _Links()
    parser.feed(decode(body))
    return Page(url, parser.links)


@functools.lru_cache(maxsize=1 << 12)
def _identify(name: str, version: str) -> tuple[str, str] | None:
    try:
        return canonicalize_name(name), str(Version(version))
    except ValueError:
        return None


@functools.lru_cache(maxsize=256)
def _tags(text: str) -> frozenset[Tag]:
    try:
        return parse_tag(text)
    except ValueError:
        return frozenset()


class Listing:
    """What one index or flat folder has for one OS and Python."""

    def __init__(self, pages: Pages, url: str, *, flat: bool, os: str, python: str) -> None:
        self.url = url.rstrip("/") + "/"
        self._pages, self._flat, self._os, self._python = pages, flat, os, python
        self._fitting: dict[str, dict[str, IndexFile]] = {}

    def listed(self, name: str) -> list[IndexFile]:
        """For any OS and Python."""
        return self._pages.offers(self.url if self._flat else f"{self.url}{name}/").get(name, [])

    def versions(self, name: str) -> dict[str, IndexFile]:
        """The closest-fitting file of each version."""
        if name not in self._fitting:
            ranked = ((self._rank(offer), offer) for offer in self.listed(name))
            fitting = sorted(((place, offer) for place, offer in ranked if place is not None), key=lambda e: -e[0])
            self._fitting[name] = {offer.version: offer for _, offer in fitting}
        return self._fitting[name]

    def _rank(self, offer: IndexFile) -> int | None:
        return 1 << 20 if offer.tags is None else rank(_tags(offer.tags), self._os, self._python)
