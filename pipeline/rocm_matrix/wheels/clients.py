"""The I/O that choosing and fetching wheels needs, set up once per run and process."""

from __future__ import annotations

from pathlib import Path

from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.wheels.net.http import Http
from rocm_matrix.wheels.net.mirror import local_path
from rocm_matrix.wheels.net.run_cache import RunCache
from rocm_matrix.wheels.net.store import Say, Store
from rocm_matrix.wheels.net.user_settings import user_network
from rocm_matrix.wheels.select import metadata
from rocm_matrix.wheels.select.index import IndexFile, Pages
from rocm_matrix.wheels.select.metadata import Metadata
from rocm_matrix.wheels.uv import UV_CACHE, Uv

# What these require follows from their names, so they are not worth gigabytes to read.
_PREDICTABLE = ("rocm-sdk-", "amd-torch-device-", "amd-torchvision-device-")


class Clients:
    def __init__(self, catalog: Catalog, cache: Path, scratch: Path) -> None:
        """`scratch` lives as long as the run."""
        network = user_network()
        self.catalog = catalog
        self.http = Http(network, (source.url for channel in catalog.channels.values() for source in channel.sources))
        self.run_cache = RunCache(scratch / "memo")
        self.pages = Pages(self.http, self.run_cache)
        self.store = Store(cache / "store", self.http)
        self.uv = Uv(network, cache / UV_CACHE)

    def metadata(self, offer: IndexFile, say: Say) -> Metadata:
        url = self.pages.locate(offer)
        if path := local_path(url):
            return metadata.read_file(path)

        def read() -> Metadata:
            if stored := self.store.current(url, offer.filename, offer.sha256):
                return metadata.read_file(stored.path)
            if offer.tags and (found := metadata.read_remotely(self.http, url, has_sidecar=offer.link.has_metadata)):
                return found
            if offer.name.startswith(_PREDICTABLE):
                return Metadata()
            return metadata.read_file(self.store.fetch(url, offer.filename, offer.sha256, say).path)

        return self.run_cache.get(f"metadata {url}", Metadata, read)

    def size(self, url: str) -> int | None:
        return self.run_cache.get(f"size {url}", int, lambda: self.store.size(url) or 0) or None
