"""What a file requires, read with as little of it as the server allows. Nothing in it is executed."""

from __future__ import annotations

import email.parser
import io
import re
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import tomli

from rocm_matrix.errors import BadWheels
from rocm_matrix.wheels.net.http import Http, Transient, with_retries
from rocm_matrix.wheels.net.store import total_size

_BLOCK = 1 << 16
_MAX_TEXT = 1 << 22


class Metadata(msgspec.Struct, frozen=True):
    requires: tuple[str, ...] = ()
    #: What an sdist needs in order to be built.
    build_requires: tuple[str, ...] = ()


class _NoRanges(Exception):
    pass


class _RemoteFile(io.RawIOBase):
    """Just enough of a file for `zipfile` to read one member over HTTP."""

    def __init__(self, http: Http, url: str) -> None:
        self._http, self._url = http, url
        self._position = self._start = self._size = 0
        self._buffer = b""
        self._load(0, 1)

    def _load(self, start: int, end: int) -> None:
        def attempt() -> None:
            headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
            with self._http.open(self._url, headers) as response:
                if response.status_code != 206 or (size := total_size(response)) is None:
                    raise _NoRanges
                if len(response.content) != end - start:
                    raise Transient("a range was cut short")
                self._start, self._buffer, self._size = start, response.content, size

        with_retries(self._url, attempt)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = min(self._position, self._size)
        end = self._size if size < 0 else min(self._size, start + size)
        if end - start > 64 * _MAX_TEXT:
            raise zipfile.BadZipFile("its directory claims an absurd size")
        if start < end and not self._start <= start <= end <= self._start + len(self._buffer):
            self._load(max(0, min(start, self._size - _BLOCK)), min(self._size, max(end, start + _BLOCK)))
        self._position = end
        return self._buffer[start - self._start : end - self._start]


def read_remotely(http: Http, url: str, *, has_sidecar: bool) -> Metadata | None:
    """A wheel's metadata from its PEP 658 sidecar or through range requests; None if the server has neither."""

    def sidecar() -> Metadata | None:
        path, mark, query = url.partition("?")
        with http.open(f"{path}.metadata{mark}{query}") as response:
            return _parse(response.content) if response.status_code == 200 else None

    if has_sidecar and (metadata := with_retries(url, sidecar)):
        return metadata
    try:
        return _read_wheel(cast(IO[bytes], _RemoteFile(http, url)), url)
    except _NoRanges:
        return None


def read_file(path: Path) -> Metadata:
    if path.suffix != ".whl":
        return _read_sdist(path)
    with path.open("rb") as file:
        return _read_wheel(file, path.name)


def _parse(content: bytes) -> Metadata:
    headers = email.parser.HeaderParser().parsestr(content.decode("utf-8", errors="replace"))
    return Metadata(tuple(headers.get_all("Requires-Dist", [])))


def _read_wheel(file: IO[bytes], name: str) -> Metadata:
    try:
        with zipfile.ZipFile(file) as wheel:
            member = next(n for n in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
            with wheel.open(member) as stream:
                return _parse(stream.read(_MAX_TEXT))
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, StopIteration) as error:
        raise BadWheels(f"{name}: invalid zip file structure, or no METADATA in it. {error}".strip()) from None


def _read_sdist(path: Path) -> Metadata:
    build: dict[str, Any] = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if re.fullmatch(r"[^/]+/pyproject\.toml", member.name) and member.isfile():
                    stream = archive.extractfile(member)
                    assert stream
                    build = tomli.loads(stream.read(_MAX_TEXT).decode("utf-8")).get("build-system", {})
    except (tarfile.TarError, zlib.error, EOFError, ValueError) as error:
        raise BadWheels(f"{path.name}: not a readable source archive. {error}") from None
    return Metadata(build_requires=tuple(build.get("requires", ["setuptools>=70.2"])))
