"""Downloading one file, over several connections where the server serves ranges, for as long as it makes progress."""

from __future__ import annotations

import contextlib
import queue
import shutil
import threading
from collections.abc import Iterator

import requests

from rocm_matrix.util import threads
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.interrupt import pause
from rocm_matrix.util.live import DownloadProgress, NoProgress
from rocm_matrix.util.text import human_size
from rocm_matrix.util.threads import Cancelled
from rocm_matrix.wheels.net import archives
from rocm_matrix.wheels.net.http import (
    BACKOFF_SECONDS,
    MISSING,
    TRANSIENT,
    UNCOMPRESSED,
    ByteRange,
    Http,
    Transient,
    byte_range,
    file_size,
    root_cause,
    validator,
)
from rocm_matrix.wheels.net.partial import FIRST_PIECE_BYTES, PartialFile, Piece, Pieces
from rocm_matrix.wheels.net.urls import filename_of

_CHUNK_BYTES = 1 << 18
_MOST_RESTARTS = 1


class Batch:
    """Adds up the progress of several downloads, and lets them be cancelled together."""

    def __init__(self, progress: DownloadProgress | None = None, cancelled: threading.Event | None = None) -> None:
        self.cancelled = cancelled or threading.Event()
        #: The bytes that arrived for the first time. A download that starts again and gets no further adds none.
        self.bytes_gained = 0
        self._progress = progress or NoProgress()
        self._lock = threading.Lock()
        self._done: dict[str, int] = {}
        self._furthest: dict[str, int] = {}

    def report(self, url: str, done_bytes: int) -> None:
        """Record how much of one file is on disk."""
        with self._lock:
            self._done[url] = done_bytes
            gained = max(0, done_bytes - self._furthest.get(url, 0))
            self._furthest[url] = self._furthest.get(url, 0) + gained
            self.bytes_gained += gained
            if not self.cancelled.is_set():
                self._progress.advance(sum(self._done.values()))

    def pause(self, seconds: float = 0) -> None:
        """Wait, and raise if the batch was cancelled or the user pressed Ctrl-C."""
        if self.cancelled.wait(seconds):
            raise Cancelled
        pause()


class _FileChanged(Exception):
    """The server no longer has the version of the file whose pieces are on disk."""


class Download:
    """Fills a partial file. Whether the result is the right file is for the store to check."""

    def __init__(self, http: Http, url: str, partial: PartialFile, batch: Batch, connections: int) -> None:
        self._http = http
        self._url = url
        self._partial = partial
        self._batch = batch
        self._connections = connections
        self._streamed_bytes = 0
        self._was_interrupted = False
        self._asks_for_ranges = True
        self.validator: str | None = None

    @property
    def may_mix_versions(self) -> bool:
        """Whether the file could have been replaced on the server between two pieces without our noticing."""
        record = self._partial.record
        return record is not None and (self._was_interrupted or record.validator is None)

    def run(self) -> None:
        """Fetch the bytes that are missing. If that fails, keep those that can be resumed."""
        self._partial.resume()
        self._was_interrupted = self._partial.record is not None
        try:
            self._try_until_stalled()
        except BaseException:
            with contextlib.suppress(OSError):
                self._keep_what_can_be_resumed()
            raise

    def _keep_what_can_be_resumed(self) -> None:
        if self._partial.record is None:
            self._partial.discard()
        else:
            self._partial.save()

    def _try_until_stalled(self) -> None:
        tries = stalls = restarts = 0
        self._report()
        while True:
            tries += 1
            gained_before = self._batch.bytes_gained
            try:
                self._try_once()
                return
            except _FileChanged:
                self._partial.discard()
                restarts += 1
                # A server's nodes may each have their own ETag, or ignore a range. One request cannot mix versions.
                self._asks_for_ranges = restarts <= _MOST_RESTARTS
            except TRANSIENT as error:
                self._was_interrupted = True
                if stalls == len(BACKOFF_SECONDS) and self._batch.bytes_gained == gained_before:
                    raise self._give_up(error, tries) from None
                # The other files' progress counts too: a server may refuse us only while they use its connections.
                self._batch.pause(BACKOFF_SECONDS[min(stalls, len(BACKOFF_SECONDS) - 1)])
                stalls = 0 if self._batch.bytes_gained > gained_before else stalls + 1

    def _give_up(self, error: BaseException, tries: int) -> NoVerdict:
        have = self._bytes_on_disk()
        if not have:
            return NoVerdict(f"{self._url} cannot be reached: {root_cause(error)} ({tries} tries).")
        problem = f"the download was cut at {human_size(have)}: {root_cause(error)}"
        return NoVerdict(f"{self._url}: {problem} ({tries} tries). Run again to resume.")

    def _try_once(self) -> None:
        if not self._asks_for_ranges:
            self._make_plain_request()
        elif self._partial.record is None:
            self._make_first_request()
        record = self._partial.record
        if record is not None:
            self.validator = record.validator
            self._fetch_missing_pieces(record)

    def _make_first_request(self) -> None:
        """Ask for the first piece. A server that has no ranges sends the whole file instead."""
        with self._request({"Range": f"bytes=0-{FIRST_PIECE_BYTES - 1}"}) as response:
            served = byte_range(response)
            if served and served.start == 0:
                self._require_room(served.file_size)
                record = self._partial.begin(served.file_size, validator(response))
                self._write_piece(response, record.pieces[0])
                return
            if response.status_code == 200:
                self._write_whole_file(response)
                return
        self._make_plain_request()

    def _make_plain_request(self) -> None:
        with self._request({}) as response:
            if response.status_code != 200:
                raise Transient(f"HTTP {response.status_code}")
            self._write_whole_file(response)

    def _require_room(self, size: int) -> None:
        folder = self._partial.path.parent
        if size > shutil.disk_usage(folder).free:
            raise NoVerdict(f"No space left on device: {folder} has no room for the {human_size(size)} of {self._url}.")

    def _write_whole_file(self, response: requests.Response) -> None:
        self.validator = validator(response)
        self._streamed_bytes = 0
        path = self._partial.path
        with path.open("wb") as file:
            for chunk in self._chunks(response):
                self._streamed_bytes += file.write(chunk)
                self._report()

        size = file_size(response)
        if size not in (None, self._streamed_bytes):
            raise Transient(f"{self._streamed_bytes} of {size} bytes arrived")
        # Without a length, a connection that broke looks like the file's end.
        if size is None and not archives.holds_web_page(path):
            problem = archives.find_problem(path, filename_of(self._url))
            if problem:
                raise Transient(problem)

    def _fetch_missing_pieces(self, record: Pieces) -> None:
        """Work through the pieces over several connections. One that gets nowhere leaves its piece to the others."""
        missing: queue.SimpleQueue[Piece] = queue.SimpleQueue()
        for piece in record.pieces:
            if not piece.is_complete:
                missing.put(piece)
        abandoned = threading.Event()
        faults: list[BaseException] = []

        def work() -> None:
            while not abandoned.is_set():
                try:
                    piece = missing.get_nowait()
                except queue.Empty:
                    return
                try:
                    self._fetch_piece(record, piece)
                except TRANSIENT as fault:
                    faults.append(fault)
                    missing.put(piece)
                    return
                except BaseException:
                    abandoned.set()
                    raise

        workers = [threads.start(work) for _ in range(min(self._connections, missing.qsize()))]
        for worker in workers:
            worker.exception()  # All must have stopped writing before the file can be discarded.
        for worker in workers:
            worker.result()
        if not missing.empty():
            raise faults[-1]

    def _fetch_piece(self, record: Pieces, piece: Piece) -> None:
        """Request the rest of a piece, again and again while each request brings more of it."""
        while not piece.is_complete:
            had = piece.have
            try:
                self._request_rest_of_piece(record, piece)
            except TRANSIENT:
                self._was_interrupted = True
                if piece.have == had:
                    raise

    def _request_rest_of_piece(self, record: Pieces, piece: Piece) -> None:
        headers = {"Range": f"bytes={piece.next_byte}-{piece.end - 1}"}
        if record.validator:
            headers["If-Range"] = record.validator
        with self._request(headers) as response:
            is_the_range = byte_range(response) == ByteRange(piece.next_byte, record.size)
            if is_the_range and validator(response) in (None, record.validator):
                self._write_piece(response, piece)
            elif archives.is_web_page(next(self._chunks(response), b"")):
                raise NoVerdict(f"{self._url}: {archives.WEB_PAGE}. Check the network, and run again to resume.")
            else:
                raise _FileChanged

    def _write_piece(self, response: requests.Response, piece: Piece) -> None:
        with self._partial.path.open("r+b") as file:
            file.seek(piece.next_byte)
            for chunk in self._chunks(response):
                wanted = chunk[: piece.end - piece.next_byte]
                file.write(wanted)
                file.flush()
                self._partial.count(piece, wanted)
                self._report()
                if len(wanted) < len(chunk):
                    break
        if not piece.is_complete:
            raise Transient("the answer was cut short")

    @contextlib.contextmanager
    def _request(self, headers: dict[str, str]) -> Iterator[requests.Response]:
        with self._http.download_slots:
            self._batch.pause()
            with self._http.open(self._url, UNCOMPRESSED | headers) as response:
                if response.status_code in MISSING:
                    raise NoVerdict(f"{self._url} cannot be reached: HTTP {response.status_code}.")
                yield response

    def _chunks(self, response: requests.Response) -> Iterator[bytes]:
        """Yield bytes as they arrive, however few: on a slow line too, they are kept and Ctrl-C is noticed."""
        while True:
            chunk = response.raw.read1(_CHUNK_BYTES, decode_content=False)
            if not chunk:
                return
            yield chunk
            self._batch.pause()

    def _bytes_on_disk(self) -> int:
        record = self._partial.record
        if record is None:
            return self._streamed_bytes
        return record.have

    def _report(self) -> None:
        self._batch.report(self._url, self._bytes_on_disk())
