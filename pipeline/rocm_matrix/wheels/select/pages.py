"""Index pages and folders, read as lists of links.

The parser is the standard library's: a nightly page has tens of thousands of links, of which a dozen are ever
resolved, and they must be resolved by the mirror's rules.
"""

from __future__ import annotations

import os
import re
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import msgspec
from packaging.utils import canonicalize_name

from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.text import decode
from rocm_matrix.wheels.net.http import MISSING, Answer, Http, Transient, with_retries
from rocm_matrix.wheels.net.urls import filename_of, local_path

_MOST_PAGE_BYTES = 200_000_000
_DISTRIBUTIONS = (".whl", ".tar.gz")
_SUBFOLDER = re.compile(r"(?:\./)?[\w%+-][\w.%+-]*/")
#: How index servers and web servers head a listing, which matters when it is empty.
_LISTING_HEADING = re.compile(
    r"(?i)\s*(?:links for|index of|directory listing|(?:[\w-]+ ){0,3}(?:package|simple) index)"
)
#: What S3 and web servers say with a 403 for a page that does not exist.
_STOCK_REFUSAL = re.compile(r"(?is)\s*(?:AccessDenied|NoSuchKey).*|(?:403|forbidden|nginx\S*|\(\w+\)|\s)*")
#: How a filter heads the page that it sends with a 404.
_BLOCK_HEADING = re.compile(r"(?i)\b(?:blocked|denied by|filter(?:ed|ing)?|firewall|captive|sign in to|log in to)\b")
_HEADING_TEXTS = 2
_ERROR_PAGE_PATH = re.compile(r"(?i)404|not.?found|error")
_ACTIVE_TAGS = ("form", "script", "iframe", "frame", "img")


class BlockPage(NoVerdict):
    """A sign-in or block page answered in place of an index."""


class Link(msgspec.Struct, frozen=True, array_like=True, gc=False):
    href: str
    #: Whether the server has the wheel's METADATA as a file of its own (PEP 658).
    has_metadata: bool = False
    yanked: bool = False


class Page(msgspec.Struct, frozen=True):
    """A page that does not exist has no links."""

    #: After redirects.
    url: str
    links: list[Link] = []


class _Parser(HTMLParser):
    """Collects a page's links, and what is needed to tell whether it is an index at all."""

    def __init__(self, body: bytes) -> None:
        super().__init__()
        self.links: list[Link] = []
        #: The text outside the links.
        self.prose: list[str] = []
        #: Whether the page has a form, a script, a picture or a redirect.
        self.is_active = False
        self.asks_for_password = False
        #: Whether a link leads to a subfolder and reads as its name, as in a listing and unlike "Terms of use".
        self.names_a_subfolder = False
        self._in_link = False
        self.feed(decode(body))
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        href = values.get("href")
        if tag == "a" and href:
            self._in_link = True
            sidecar = values.get("data-core-metadata", values.get("data-dist-info-metadata", "false"))
            self.links.append(Link(href.strip(), has_metadata=sidecar != "false", yanked="data-yanked" in values))
        elif tag == "input" and values.get("type") == "password":
            self.asks_for_password = True
        elif tag in _ACTIVE_TAGS or str(values.get("http-equiv")).lower() == "refresh":
            self.is_active = True

    def handle_endtag(self, tag: str) -> None:
        if tag == "a":
            self._in_link = False

    def handle_data(self, data: str) -> None:
        if self._in_link:
            self.names_a_subfolder |= _is_subfolder_named(self.links[-1].href, data)
        elif not data.isspace():
            self.prose.append(data)

    def is_index(self) -> bool:
        """Tell a listing, even an empty one, from a sign-in or block page."""
        if any(filename_of(link.href).endswith(_DISTRIBUTIONS) for link in self.links):
            return True
        if self.names_a_subfolder and not self.asks_for_password:
            return True
        if any(_LISTING_HEADING.match(text) for text in self.prose):
            return True
        leads_elsewhere = any("://" in link.href for link in self.links)
        return not (self.prose or self.is_active or leads_elsewhere)


def _is_subfolder_named(href: str, text: str) -> bool:
    if not _SUBFOLDER.fullmatch(href):
        return False
    folder = unquote(href).removeprefix("./")
    return folder.strip("/").replace("_", "-") == text.strip().strip("/").replace("_", "-")


def fetch_page(http: Http, url: str) -> Page:
    """Read a page from a server. Anything but a listing, or the server's word that there is none, is an error."""
    return with_retries(
        url, lambda: _to_page(url, http.read(url, {"Accept": "text/html"}, most_bytes=_MOST_PAGE_BYTES))
    )


def _to_page(url: str, answer: Answer) -> Page:
    status = answer.response.status_code
    parser = _Parser(answer.body)
    if status in MISSING and _is_refused_on_the_way(url, answer, parser):
        raise _blocked(url, parser)
    if status in MISSING:
        return Page(url)
    if status != 200:
        raise Transient(f"HTTP {status}")
    if _is_cut_short(answer):
        raise Transient("the page was cut short")
    if not parser.is_index():
        raise _blocked(url, parser)
    return Page(answer.response.url, parser.links)


def _is_refused_on_the_way(url: str, answer: Answer, parser: _Parser) -> bool:
    """Tell a filter's or a portal's 403, 404 or 410 from the server's own word that there is no such page."""
    if answer.response.status_code == 403 and not _STOCK_REFUSAL.fullmatch(" ".join(parser.prose)):
        return True
    if _BLOCK_HEADING.search(" ".join(parser.prose[:_HEADING_TEXTS])):
        return True
    asked_for = urlsplit(url).path.rstrip("/").rpartition("/")[2]
    ended_at = urlsplit(answer.response.url).path
    led_elsewhere = canonicalize_name(unquote(asked_for)) not in canonicalize_name(unquote(ended_at))
    return led_elsewhere and not _ERROR_PAGE_PATH.search(ended_at)


def _is_cut_short(answer: Answer) -> bool:
    """Without a length, a connection that broke looks like the page's end."""
    if not answer.body:
        return True
    headers = answer.response.headers
    if "Content-Length" in headers or "Transfer-Encoding" in headers:
        return False
    return b"<html" in answer.body[:1000].lower() and b"</html" not in answer.body[-1000:].lower()


def _blocked(url: str, parser: _Parser) -> BlockPage:
    first_words = " ".join(" ".join(parser.prose).split())[:80]
    quoted = f" ({first_words!r})" if first_words else ""
    return BlockPage(
        f"{url} cannot be reached: a sign-in or block page answered in its place{quoted}. "
        "Check the network and the proxy."
    )


def read_folder(folder: Path, mirror: str) -> Page:
    """Read a folder of wheels, or the `index.html` of one that has none."""
    url = folder.as_uri() + "/"
    mirror_folder = local_path(mirror)
    if mirror_folder and mirror_folder in folder.parents and not mirror_folder.is_dir():
        raise NoVerdict(f"{url} cannot be reached: ROCM_MATRIX_MIRROR names a folder that is not there.")
    if not folder.is_dir():
        return Page(url)
    if (folder / "index.html").is_file() and not any(folder.glob("*.whl")):
        return Page(url, _Parser((folder / "index.html").read_bytes()).links)
    return Page(url, [Link(quote(os.fsencode(entry.name))) for entry in sorted(folder.iterdir())])
