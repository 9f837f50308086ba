"""Taking URLs apart, and ROCM_MATRIX_MIRROR: one server or folder that stands for all of the catalog's hosts."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from urllib.parse import quote, unquote, unquote_to_bytes, urljoin, urlsplit
from urllib.request import url2pathname

import msgspec

from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.redaction import remember_url, split_typed_url


def read_typed_url(url: str) -> str:
    """Return a user's URL with its password percent-encoded, and keep its secrets out of all text from now on."""
    remember_url(url)
    scheme, userinfo, location = split_typed_url(url)
    if not userinfo:
        return url
    user, colon, password = userinfo.partition(":")
    encoded = f"{_encode(user)}{colon}{_encode(password)}"
    return f"{scheme or 'http'}://{encoded}@{location}"  # A proxy may be written without a scheme.


def _encode(text: str) -> str:
    return quote(unquote_to_bytes(os.fsencode(text)), safe="")


def split_credentials(url: str) -> tuple[str, tuple[str, str] | None]:
    """Return a well-formed URL without its credentials, and its user and password if it has any."""
    parts = urlsplit(url)
    userinfo, at_sign, host = parts.netloc.rpartition("@")
    if not at_sign:
        return url, None
    user, _, password = userinfo.partition(":")
    return parts._replace(netloc=host).geturl(), (unquote(user), unquote(password))


def is_well_formed(url: str) -> bool:
    """Return whether a text is an http, https or file URL that can be requested."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return False
    if parts.scheme == "file":
        return True
    return parts.scheme in ("http", "https") and bool(parts.hostname) and port != 0


def without_query(url: str) -> str:
    """Return a URL without its query and fragment, and so without the signature of a signed link."""
    return url.partition("#")[0].partition("?")[0]


def filename_of(url: str) -> str:
    """Return the name of the file that a URL or a link ends with."""
    return unquote(without_query(url).rpartition("/")[2])


def local_path(url: str) -> Path | None:
    """Return the path of a `file:` URL, or None for any other URL."""
    if not url.lower().startswith("file:"):
        return None
    # Such URLs have no query or fragment here, so a `#` that was not encoded belongs to a folder's name.
    parts = urlsplit(url.replace("#", "%23").replace("?", "%3F"))
    path = parts.path
    if parts.netloc not in ("", "localhost"):
        path = f"//{parts.netloc}{path}"
    if sys.platform == "win32":
        return Path(url2pathname(path))
    return Path(os.fsdecode(unquote_to_bytes(os.fsencode(path))))  # The bytes of the name, in any locale.


def mirror_setting() -> str:
    """Return the URL in ROCM_MATRIX_MIRROR, with its credentials, or "" if there is none."""
    typed = os.environ.get("ROCM_MATRIX_MIRROR", "").strip().rstrip("/")
    if not typed:
        return ""
    url = read_typed_url(typed)
    if not is_well_formed(url):
        raise UsageError("ROCM_MATRIX_MIRROR is not a URL. Write it like https://mirror.example/amd.")
    folder = local_path(url)
    if folder:
        return folder.absolute().as_uri()
    return url


class Mirror(msgspec.Struct, frozen=True):
    """Sends `https://HOST/PATH` to `base/HOST/PATH`, for the catalog's hosts. An empty `base` is no mirror."""

    base: str
    hosts: frozenset[str]

    @classmethod
    def from_environment(cls) -> Mirror:
        catalog = load_catalog()
        hosts = {urlsplit(catalog.cifar10.url).netloc, *catalog.file_hosts}
        for channel in catalog.channels.values():
            hosts.update(urlsplit(source.url).netloc for source in channel.sources)
        base, _ = split_credentials(mirror_setting())
        return cls(base, frozenset(hosts))

    def route(self, url: str) -> str:
        """Return the URL to fetch, without credentials."""
        url, _ = split_credentials(url)
        if self.base and url.startswith("https://") and urlsplit(url).netloc in self.hosts:
            return f"{self.base}/{url.removeprefix('https://')}"
        return url

    def follow(self, page: str, link: str) -> str:
        """Return where a link or a redirect on a fetched page leads. A malformed link raises ValueError."""
        page_is_mirrored = bool(self.base) and page.startswith(f"{self.base}/")
        link_starts_at_root = link.startswith("/") and not link.startswith("//")
        if page_is_mirrored and link_starts_at_root:
            # A mirror that copies pages unchanged leaves links relative to the root of the original host.
            host = page.removeprefix(f"{self.base}/").partition("/")[0]
            base_path = urlsplit(self.base).path
            is_rewritten = any(link.startswith(f"{base_path}/{known}/") for known in self.hosts)
            if host in self.hosts and not is_rewritten:
                return f"{self.base}/{host}{link}"
        return self.route(urljoin(page, link))
