"""Downloads, fetched once and shared by all cells and runs.

A file is kept under its URL, not its name: per-family indexes give different builds the same name.
"""

from __future__ import annotations

import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
import requests

from rocm_matrix.errors import NoVerdict
from rocm_matrix.files import file_digest, short_digest, write_atomically
from rocm_matrix.interrupt import locked, pause
from rocm_matrix.text import human_size
from rocm_matrix.wheels.net.http import BACKOFF_SECONDS, MISSING, TRANSIENT, Http, Transient, reason
from rocm_matrix.wheels.net.mirror import local_path

#: Its modification time says when the entry was last used.
RECEIPT = "receipt.json"
_MAX_TRIES = 25
_PROGRESS_SECONDS = 5
_RAW = {"Accept-Encoding": "identity"}
Say = Callable[[str], None]


class Stored(NamedTuple):
    path: Path
    sha256: str


class _Receipt(msgspec.Struct, frozen=True):
    #: The server's ETag or Last-Modified.
    validator: str | None = None
    sha256: str | None = None
    size: int | None = None
    mtime_ns: int | None = None


class Store:
    def __init__(self, folder: Path, http: Http) -> None:
        self._folder, self._http = folder, http
        self._confirmed: set[str] = set()

    def peek(self, url: str, filename: str) -> Path | None:
        """The file, if it is on disk already."""
        path = local_path(url) or self._path(url, filename)
        return path if path.is_file() else None

    def size(self, url: str) -> int | None:
        if path := local_path(url):
            return path.stat().st_size if path.is_file() else None
        return self._ask(url).size

    def current(self, url: str, filename: str, sha256: str | None = None) -> Stored | None:
        """The stored file, unless it was altered here or replaced on the server."""
        path = self._path(url, filename)
        receipt = _read_receipt(path)
        if not (receipt.sha256 and path.is_file()):
            return None
        if (path.stat().st_size, path.stat().st_mtime_ns) != (receipt.size, receipt.mtime_ns):
            return None
        if sha256 not in (None, receipt.sha256):
            return None
        if sha256 is None and url not in self._confirmed:  # Without a hash, only the server can tell.
            now = self._ask(url)
            if now.size not in (None, receipt.size) or now.validator not in (None, receipt.validator or now.validator):
                return None
            self._confirmed.add(url)
        path.with_name(RECEIPT).touch()
        return Stored(path, receipt.sha256)

    def fetch(self, url: str, filename: str, sha256: str | None, say: Say) -> Stored:
        if path := local_path(url):
            return verified(path, sha256)
        path = self._path(url, filename)
        with locked(path.with_name("lock"), lambda: say(f"waiting for another download of {filename}")):
            if stored := self.current(url, filename, sha256):
                return stored
            partial = path.with_name("partial")
            self._download(url, partial, lambda progress: say(f"downloading {filename}{progress}"))
            digest = file_digest(partial)
            if sha256 not in (None, digest):
                partial.unlink()
                raise _mismatch(url)
            validator = _read_receipt(path).validator
            stat = partial.replace(path).stat()
            _write_receipt(path, _Receipt(validator, digest, stat.st_size, stat.st_mtime_ns))
            self._confirmed.add(url)
            return Stored(path, digest)

    def _path(self, url: str, filename: str) -> Path:
        return self._folder / short_digest(url) / Path(filename).name

    def _ask(self, url: str) -> _Receipt:
        """What the server says of a file now. Silence is no reason to distrust a stored one."""
        try:
            with self._http.open(url, _RAW, "HEAD") as response:
                if response.status_code == 200:
                    return _Receipt(_validator(response), size=total_size(response))
        except (*TRANSIENT, NoVerdict):
            pass
        return _Receipt()

    def _download(self, url: str, partial: Path, say: Say) -> None:
        say("")
        furthest = stalls = 0
        for tries in range(1, _MAX_TRIES + 1):
            try:
                self._continue(url, partial, say)
                return
            except TRANSIENT as error:
                have = partial.stat().st_size if partial.exists() else 0
                # A try that got further costs no patience: a bad line still finishes a large file.
                stalls, furthest = (0, have) if have > furthest else (stalls + 1, furthest)
                if stalls > len(BACKOFF_SECONDS) or tries == _MAX_TRIES:
                    problem = f"the download was cut at {human_size(have)}" if have else "cannot be reached"
                    raise NoVerdict(
                        f"{url}: {problem}: {reason(error)} ({tries} tries). Run again to resume."
                    ) from None
                pause(BACKOFF_SECONDS[stalls - 1] if stalls else 0.1)

    def _continue(self, url: str, partial: Path, say: Say) -> None:
        have = partial.stat().st_size if partial.exists() else 0
        known = _read_receipt(partial).validator
        resume = {"Range": f"bytes={have}-"} | ({"If-Range": known} if known else {}) if have else {}
        with self._http.open(url, _RAW | resume) as response:
            if response.status_code in MISSING:
                raise NoVerdict(f"{url} cannot be reached: HTTP {response.status_code}.")
            if response.status_code == 200:
                have = 0
            elif not response.headers.get("Content-Range", "").startswith(f"bytes {have}-") or (
                _validator(response) not in (None, known)
            ):
                partial.unlink(missing_ok=True)
                raise Transient("the server cannot resume this file")
            _write_receipt(partial, _Receipt(_validator(response)))
            total, shown = total_size(response), time.monotonic()
            with partial.open("ab" if have else "wb") as file:
                for chunk in response.raw.stream(1 << 16, decode_content=False):
                    have += file.write(chunk)
                    pause()
                    if time.monotonic() - shown > _PROGRESS_SECONDS:
                        shown = time.monotonic()
                        say(f": {human_size(have)}" + (f" of {human_size(total)}" if total else ""))
        if total is not None and have != total:
            raise Transient(f"{have} of {total} bytes arrived")
        if total is None and url.partition("?")[0].endswith(".whl") and not zipfile.is_zipfile(partial):
            raise Transient("the server gave no length, and the wheel lacks its end")


def verified(path: Path, sha256: str | None) -> Stored:
    """A file from outside the store. It is hashed every time, as nothing guards it in between."""
    if not path.is_file():
        raise NoVerdict(f"{path} is missing. Lock the cell again, or copy the whole folder.")
    digest = file_digest(path)
    if sha256 not in (None, digest):
        raise _mismatch(str(path))
    return Stored(path, digest)


def _mismatch(place: str) -> NoVerdict:
    return NoVerdict(f"{place} does not match its sha256, so it is refused: it was altered or damaged. Fetch it again.")


def total_size(response: requests.Response) -> int | None:
    header = "Content-Range" if response.status_code == 206 else "Content-Length"
    text = response.headers.get(header, "").rpartition("/")[2]
    return int(text) if text.isdecimal() else None


def _validator(response: requests.Response) -> str | None:
    etag = response.headers.get("ETag", "")
    return etag if etag and not etag.startswith("W/") else response.headers.get("Last-Modified")


def _read_receipt(beside: Path) -> _Receipt:
    try:
        return msgspec.json.decode(beside.with_name(RECEIPT).read_bytes(), type=_Receipt)
    except (OSError, msgspec.DecodeError):
        return _Receipt()


def _write_receipt(beside: Path, receipt: _Receipt) -> None:
    write_atomically(beside.with_name(RECEIPT), msgspec.json.encode(receipt))
