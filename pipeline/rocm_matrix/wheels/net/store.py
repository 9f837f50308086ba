"""Downloads, fetched once and shared by all cells and runs. Nothing enters the store before it has been checked.

A file is kept under its URL, not its name: per-family indexes give different builds the same name.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import msgspec
import requests

from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.files import file_digest, rename_patiently, short_digest, write_atomically
from rocm_matrix.util.interrupt import try_lock
from rocm_matrix.util.live import DownloadProgress
from rocm_matrix.util.threads import map_in_parallel
from rocm_matrix.wheels.net import archives
from rocm_matrix.wheels.net.download import Batch, Download
from rocm_matrix.wheels.net.http import TRANSIENT, UNCOMPRESSED, Http, file_size, validator
from rocm_matrix.wheels.net.partial import PartialFile
from rocm_matrix.wheels.net.urls import local_path, without_query

#: Its modification time says when the entry was last used.
_RECEIPT = "receipt.json"
#: A wheel ends with the CRCs of its last members, RECORD among them, and a gzip file with that of all it holds.
_TAIL_BYTES = 1 << 16


class RemoteFile(NamedTuple):
    url: str
    filename: str
    #: What the index or the lock says that it must hash to.
    sha256: str | None = None
    #: Serves only to show progress.
    size: int | None = None


class Stored(NamedTuple):
    path: Path
    sha256: str


class _Receipt(msgspec.Struct, frozen=True):
    """What was known of a stored file when it was last hashed."""

    #: The server's ETag or Last-Modified.
    validator: str | None = None
    sha256: str | None = None
    size: int | None = None
    mtime_ns: int | None = None
    #: On POSIX every write changes this time, and no program can set it back.
    ctime_ns: int | None = None


class _OnServer(NamedTuple):
    size: int | None
    validator: str | None


class Store:
    def __init__(self, folder: Path, http: Http) -> None:
        self._folder = folder
        self._http = http
        #: The stored files that this process has compared with the server's, and those that it has hashed.
        self._confirmed: set[Path] = set()
        self._hashed: set[Path] = set()

    def peek(self, url: str, filename: str) -> Path | None:
        """Return the file if it is on disk already, without checking it."""
        path = local_path(url) or self._path(RemoteFile(url, filename))
        return path if path.is_file() else None

    def size(self, url: str) -> int | None:
        """Return a file's size without downloading it, if the server tells."""
        path = local_path(url)
        if path:
            return path.stat().st_size if path.is_file() else None
        on_server = self._ask_server(url)
        return on_server.size if on_server else None

    def current(self, file: RemoteFile, *, rehash: bool = False) -> Stored | None:
        """Return the stored copy, unless it was damaged here or may have been replaced on the server.

        A copy whose size and times are unchanged is trusted, unless `rehash` asks to hash it once in this process.
        """
        path = self._path(file)
        receipt = _read_receipt(path)
        if receipt.sha256 is None or file.sha256 not in (None, receipt.sha256) or not path.is_file():
            return None
        receipt_now = _receipt_for(path, receipt.sha256, receipt.validator)
        if receipt_now != receipt or (rehash and path not in self._hashed):
            if file_digest(path) != receipt.sha256:
                return None
            self._hashed.add(path)
            _write_receipt(path, receipt_now)
        if file.sha256 is None and path not in self._confirmed:
            if not self._is_same_on_server(file.url, path, receipt):
                return None
            self._confirmed.add(path)
        path.with_name(_RECEIPT).touch()
        return Stored(path, receipt.sha256)

    def fetch(self, file: RemoteFile, batch: Batch, *, rehash: bool = False, connections: int | None = None) -> Stored:
        """Return the stored copy, after downloading it if there is no current one."""
        outside = local_path(file.url)
        if outside:
            return verified(outside, file.sha256)
        path = self._path(file)
        partial = PartialFile(path.parent)
        with _sole_downloader(file.url, partial, batch):
            stored = self.current(file, rehash=rehash)
            if stored is None:
                download = Download(self._http, file.url, partial, batch, connections or self._http.network.connections)
                download.run()
                stored = self._admit(file, partial, download)
        batch.report(file.url, stored.path.stat().st_size)
        return stored

    def fetch_all(
        self,
        files: Sequence[RemoteFile],
        progress: DownloadProgress,
        *,
        rehash: bool = False,
        cancelled: threading.Event | None = None,
    ) -> list[Stored]:
        """Return the stored copies of several files, after downloading those that are needed, several at once."""

        def on_disk(file: RemoteFile) -> Stored | None:
            outside = local_path(file.url)
            if outside:
                return verified(outside, file.sha256)
            return self.current(file, rehash=rehash)

        at_once = self._http.network.connections
        distinct = list(dict.fromkeys(files))
        copies = dict(zip(distinct, map_in_parallel(on_disk, distinct, at_once, cancelled), strict=True))
        missing = [file for file, copy in copies.items() if copy is None]
        if missing:
            missing.sort(key=lambda file: file.size or 0, reverse=True)
            batch = Batch(progress, cancelled)
            download = functools.partial(self.fetch, batch=batch, rehash=rehash)
            progress.start(len(missing), sum(file.size or 0 for file in missing))
            try:
                copies.update(zip(missing, map_in_parallel(download, missing, at_once, batch.cancelled), strict=True))
            finally:
                progress.finish()
        return [cast(Stored, copies[file]) for file in files]

    def forget_hashes(self) -> None:
        """Have each file hashed again the next time that `rehash` asks for it."""
        self._hashed.clear()

    def require_sound_archive(self, file: RemoteFile) -> None:
        """Check every member of a download that came without a hash. A damaged one is deleted, and is an error."""
        if file.sha256 or local_path(file.url):
            return
        path = self._path(file)
        problem = archives.find_problem(path, file.filename, every_member=True)
        if problem:
            path.unlink()
            raise _not_the_file(file.url, problem)

    def _path(self, file: RemoteFile) -> Path:
        return self._folder / short_digest(without_query(file.url)) / Path(file.filename).name

    def _admit(self, file: RemoteFile, partial: PartialFile, download: Download) -> Stored:
        """Check a finished download and move it into place. A bad one is deleted, and replaces nothing."""
        path = self._path(file)
        try:
            digest = file_digest(partial.path)
            _check_download(file, partial.path, digest, every_member=download.may_mix_versions)
            rename_patiently(partial.path, path)
        finally:
            partial.discard()
        _write_receipt(path, _receipt_for(path, digest, download.validator))
        self._confirmed.add(path)
        self._hashed.add(path)
        return Stored(path, digest)

    def _is_same_on_server(self, url: str, path: Path, receipt: _Receipt) -> bool:
        """Return whether the server shows that it still has the stored bytes. Without a hash, only it can tell."""
        on_server = self._ask_server(url)
        if on_server is None or on_server.size not in (None, receipt.size):
            return False
        same_validator = receipt.validator is not None and on_server.validator == receipt.validator
        if same_validator and str(receipt.validator).startswith('"'):  # An ETag says more than a date.
            return True
        if receipt.validator and on_server.validator and not same_validator:
            return False

        size = path.stat().st_size
        start = max(0, size - _TAIL_BYTES)
        answer = self._http.read_range(url, start, size)
        if answer is None:
            return same_validator
        with path.open("rb") as stored:
            stored.seek(start)
            return stored.read() == answer.body and file_size(answer.response) == size

    def _ask_server(self, url: str) -> _OnServer | None:
        """Ask for a file's size and version. Some servers, and all signed links, refuse HEAD and allow GET."""
        for method, headers in (("HEAD", UNCOMPRESSED), ("GET", UNCOMPRESSED | {"Range": "bytes=0-0"})):
            with contextlib.suppress(*TRANSIENT, NoVerdict), self._http.open(url, headers, method) as response:
                if _is_about_the_file(response):
                    return _OnServer(file_size(response), validator(response))
        return None


def _is_about_the_file(response: requests.Response) -> bool:
    is_web_page = response.headers.get("Content-Type", "").startswith("text/html")
    return response.status_code in (200, 206) and not is_web_page


@contextlib.contextmanager
def _sole_downloader(url: str, partial: PartialFile, batch: Batch) -> Iterator[None]:
    """Lock a file's folder. While another thread or process downloads it, show that one's progress."""
    lock_path = partial.path.with_name("lock")
    lock = try_lock(lock_path)
    while lock is None:
        record = partial.read_record()
        batch.report(url, record.have if record else 0)
        batch.pause(0.1)
        lock = try_lock(lock_path)
    try:
        yield
    finally:
        lock.release()


def _check_download(file: RemoteFile, path: Path, digest: str, *, every_member: bool) -> None:
    """Raise unless a download is the file that was asked for. Only a matching hash can prove a broken file genuine."""
    if digest == file.sha256:
        return
    problem = archives.find_problem(path, file.filename, every_member=every_member and file.sha256 is None)
    if file.sha256 and problem != archives.WEB_PAGE:
        raise _hash_mismatch(file.url)
    if problem:
        raise _not_the_file(file.url, problem)


def verified(path: Path, sha256: str | None) -> Stored:
    """Hash a file from outside the store. That is done every time, as nothing guards it in between."""
    if not path.is_file():
        raise NoVerdict(f"{path} is missing. Lock the cell again, or copy the whole folder.")
    digest = file_digest(path)
    if sha256 not in (None, digest):
        raise _hash_mismatch(str(path))
    return Stored(path, digest)


def _hash_mismatch(place: str) -> NoVerdict:
    return NoVerdict(f"{place} does not match its sha256, so it is refused: it was altered or damaged. Fetch it again.")


def _not_the_file(url: str, problem: str) -> NoVerdict:
    return NoVerdict(f"{url}: {problem}. It was not kept. Check the network, the proxy and the mirror, and run again.")


def _receipt_for(path: Path, sha256: str, server_validator: str | None) -> _Receipt:
    stat = path.stat()
    return _Receipt(server_validator, sha256, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def _read_receipt(beside: Path) -> _Receipt:
    try:
        return msgspec.json.decode(beside.with_name(_RECEIPT).read_bytes(), type=_Receipt)
    except (OSError, ValueError, msgspec.DecodeError):
        return _Receipt()


def _write_receipt(beside: Path, receipt: _Receipt) -> None:
    write_atomically(beside.with_name(_RECEIPT), msgspec.json.encode(receipt))
