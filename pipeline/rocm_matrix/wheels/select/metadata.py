"""What a file requires, read with as little of it as the server allows. Nothing in it is executed."""

from __future__ import annotations

import io
import os
import re
import tarfile
import zipfile
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import tomli
from packaging.metadata import parse_email

from rocm_matrix.util.errors import BadWheels
from rocm_matrix.wheels.net.archives import UNREADABLE
from rocm_matrix.wheels.net.http import Http, file_size, with_retries

_BLOCK_BYTES = 1 << 16
_MOST_TEXT_BYTES = 1 << 22
_MOST_DIRECTORY_BYTES = 1 << 28


class Metadata(msgspec.Struct, frozen=True):
    requires: tuple[str, ...] = ()
    #: What an sdist needs in order to be built.
    build_requires: tuple[str, ...] = ()


class _NoRanges(Exception):
    """The server does not serve a part of the file."""


class _FileOnServer(io.RawIOBase):
    """Just enough of a file for `zipfile` to read one member over HTTP."""

    def __init__(self, http: Http, url: str) -> None:
        self._http = http
        self._url = url
        self._position = 0
        self._size = 0
        self._block = b""
        self._block_start = 0
        self._load(0, 1)  # The answer tells the size.

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = min(self._position, self._size)
        end = self._size if size < 0 else min(self._size, start + size)
        if end - start > _MOST_DIRECTORY_BYTES:
            raise zipfile.BadZipFile("its directory claims an absurd size")
        is_loaded = self._block_start <= start and end <= self._block_start + len(self._block)
        if start < end and not is_loaded:
            # A whole block, since zipfile reads in small steps; at the file's end, the block reaches backwards.
            block_start = max(0, min(start, self._size - _BLOCK_BYTES))
            self._load(block_start, min(self._size, max(end, start + _BLOCK_BYTES)))
        self._position = end
        return self._block[start - self._block_start : end - self._block_start]

    def _load(self, start: int, end: int) -> None:
        answer = self._http.read_range(self._url, start, end)
        if answer is None:
            raise _NoRanges
        self._size = file_size(answer.response) or 0
        self._block = answer.body
        self._block_start = start


def read_from_server(http: Http, url: str, *, has_sidecar: bool) -> Metadata | None:
    """Read a wheel's metadata from its PEP 658 sidecar, or through range requests.

    Return None if that does not work. Only a whole download can then tell whether the wheel or the network is at fault.
    """
    if has_sidecar:
        metadata = _read_sidecar(http, url)
        if metadata is not None:
            return metadata
    try:
        return _read_wheel(cast(IO[bytes], _FileOnServer(http, url)))
    except (_NoRanges, *UNREADABLE):
        return None


def read_file(path: Path) -> Metadata:
    """Read the metadata of a wheel or an sdist on disk."""
    if path.suffix != ".whl":
        return _read_sdist(path)
    try:
        with path.open("rb") as file:
            return _read_wheel(file)
    except UNREADABLE as error:
        raise BadWheels(f"{path.name}: invalid zip file structure, or no METADATA in it. {error}") from None


def _read_sidecar(http: Http, url: str) -> Metadata | None:
    path, question_mark, query = url.partition("?")
    sidecar = f"{path}.metadata{question_mark}{query}"
    answer = with_retries(url, lambda: http.read(sidecar, most_bytes=_MOST_TEXT_BYTES))
    has_length = "Content-Length" in answer.response.headers or "Transfer-Encoding" in answer.response.headers
    fields, _ = parse_email(answer.body)
    # A sign-in page would otherwise read as a wheel that requires nothing.
    if answer.response.status_code != 200 or not has_length or "name" not in fields:
        return None
    return Metadata(tuple(fields.get("requires_dist", ())))


def _read_wheel(file: IO[bytes]) -> Metadata:
    with zipfile.ZipFile(file) as wheel:
        names = [name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        if not names:
            raise zipfile.BadZipFile("It has no .dist-info folder.")
        with wheel.open(names[0]) as stream:
            fields, _ = parse_email(stream.read(_MOST_TEXT_BYTES).decode("utf-8", errors="replace"))
    return Metadata(tuple(fields.get("requires_dist", ())))


def _read_sdist(path: Path) -> Metadata:
    build_system: dict[str, Any] = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if re.fullmatch(r"[^/]+/pyproject\.toml", member.name) and member.isfile():
                    stream = archive.extractfile(member)
                    assert stream
                    project = tomli.loads(stream.read(_MOST_TEXT_BYTES).decode("utf-8"))
                    build_system = project.get("build-system", {})
    except UNREADABLE as error:
        raise BadWheels(f"{path.name}: not a readable source archive. {error}") from None
    return Metadata(build_requires=tuple(build_system.get("requires", ["setuptools>=70.2"])))
