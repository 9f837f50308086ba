"""The I/O that choosing and fetching wheels needs, set up once per run and process."""

from __future__ import annotations

import contextlib
from pathlib import Path

from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.util.errors import BadWheels
from rocm_matrix.util.live import ProgressLines, Say
from rocm_matrix.wheels.net.http import Http
from rocm_matrix.wheels.net.run_cache import RunCache
from rocm_matrix.wheels.net.store import RemoteFile, Store
from rocm_matrix.wheels.net.urls import local_path
from rocm_matrix.wheels.net.user_config import user_network
from rocm_matrix.wheels.select import metadata
from rocm_matrix.wheels.select.index import IndexFile, IndexReader
from rocm_matrix.wheels.select.metadata import Metadata
from rocm_matrix.wheels.uv import UV_CACHE, Uv

# What these require follows from their names, so they are not worth gigabytes to read.
_PREDICTABLE = ("rocm-sdk-", "amd-torch-device-", "amd-torchvision-device-")


class Clients:
    def __init__(self, catalog: Catalog, cache: Path, scratch: Path) -> None:
        """`scratch` is a folder that lives as long as the run."""
        network = user_network()
        channel_urls = [source.url for channel in catalog.channels.values() for source in channel.sources]
        self.catalog = catalog
        self.http = Http(network, channel_urls)
        self.run_cache = RunCache(scratch / "answers")
        self.index = IndexReader(self.http, self.run_cache)
        self.store = Store(cache / "store", self.http)
        self.uv = Uv(network, cache / UV_CACHE)

    def metadata(self, file: IndexFile, say: Say) -> Metadata:
        """Return what a listed file requires."""
        url = self.index.locate(file)
        path = local_path(url)
        if path:
            return metadata.read_file(path)
        return self.run_cache.get(f"metadata {url}", Metadata, lambda: self._read_metadata(file, url, say))

    def size(self, url: str) -> int | None:
        """Return a file's size, if its server tells."""
        return self.run_cache.get(f"size {url}", int, lambda: self.store.size(url) or 0) or None

    def _read_metadata(self, file: IndexFile, url: str, say: Say) -> Metadata:
        """Read from the cheapest place: the store, then a part of the file on the server, then a whole download."""
        remote = RemoteFile(url, file.filename, file.sha256)
        stored = self.store.current(remote)
        if stored:
            with contextlib.suppress(BadWheels):  # The copy may be at fault. It is hashed again below.
                return metadata.read_file(stored.path)
        if not file.is_sdist:
            found = metadata.read_from_server(self.http, url, has_sidecar=file.link.has_metadata)
            if found is not None:
                return found
        if file.name.startswith(_PREDICTABLE):
            return Metadata()

        sized = remote._replace(size=self.size(url))
        (stored,) = self.store.fetch_all([sized], ProgressLines(say), rehash=True)
        try:
            return metadata.read_file(stored.path)
        except BadWheels:
            self.store.require_sound_archive(remote)
            raise
