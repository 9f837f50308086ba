"""ROCM_MATRIX_MIRROR: one server or folder that stands for all of the catalog's hosts."""

from __future__ import annotations

import os
from urllib.parse import urljoin, urlsplit

import msgspec

from rocm_matrix.errors import UsageError
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.wheels.net.urls import is_well_formed, local_path, read_typed_url, split_credentials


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
