"""ROCM_MATRIX_MIRROR, and keeping credentials out of URLs."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import url2pathname

import msgspec

from rocm_matrix.errors import UsageError
from rocm_matrix.matrix.catalog import load_catalog


def split_credentials(url: str) -> tuple[str, tuple[str, str] | None]:
    parts = urlsplit(url)
    userinfo, at, host = parts.netloc.rpartition("@")
    if not at:
        return url, None
    user, _, password = userinfo.partition(":")
    return parts._replace(netloc=host).geturl(), (unquote(user), unquote(password))


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    if parts.scheme != "file":
        return None
    share = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
    return Path(url2pathname(share + parts.path))


def mirror_setting() -> str:
    base = os.environ.get("ROCM_MATRIX_MIRROR", "").strip().rstrip("/")
    try:
        valid = not base or (urlsplit(base).scheme in ("http", "https", "file") and urlsplit(base).port != 0)
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(
            "ROCM_MATRIX_MIRROR is not a URL. Write it like https://mirror.example/amd, "
            "with any special character of a password percent-encoded."
        )
    return base


class Mirror(msgspec.Struct, frozen=True):
    """Sends `https://HOST/PATH` to `base/HOST/PATH`, for the catalog's hosts."""

    base: str
    hosts: frozenset[str]

    @classmethod
    def from_environment(cls) -> Mirror:
        catalog = load_catalog()
        urls = [
            catalog.cifar10.url,
            *(source.url for channel in catalog.channels.values() for source in channel.sources),
        ]
        hosts = {*(urlsplit(url).netloc for url in urls), *catalog.file_hosts}
        return cls(split_credentials(mirror_setting())[0], frozenset(hosts))

    def route(self, url: str) -> str:
        """The URL to fetch, without credentials."""
        url = split_credentials(url)[0]
        if self.base and url.startswith("https://") and urlsplit(url).netloc in self.hosts:
            return f"{self.base}/{url.removeprefix('https://')}"
        return url

    def follow(self, page: str, link: str) -> str:
        """Where a link or a redirect on a fetched page leads."""
        if self.base and page.startswith(f"{self.base}/") and link.startswith("/") and not link.startswith("//"):
            host = page.removeprefix(f"{self.base}/").partition("/")[0]
            # A mirror that copies pages unchanged leaves links relative to the root of the original host.
            rewritten = any(link.startswith(f"{urlsplit(self.base).path}/{known}/") for known in self.hosts)
            if host in self.hosts and not rewritten:
                return f"{self.base}/{host}{link}"
        return self.route(urljoin(page, link))
