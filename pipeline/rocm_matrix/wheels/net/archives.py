"""Telling a whole wheel or source archive from what a network can deliver in its place."""

from __future__ import annotations

import gzip
import re
import tarfile
import zipfile
import zlib
from pathlib import Path

#: What reading a damaged zip, gzip or tar file can raise, apart from the host's own errors.
UNREADABLE = (
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    tarfile.TarError,
    zlib.error,
    EOFError,
    NotImplementedError,
    ValueError,
)
WEB_PAGE = "a web page arrived in its place, such as a sign-in or block page"

_HTML = re.compile(rb"(?is)(?:\xef\xbb\xbf)?\s*<(?:!doctype|!--|\?xml|html|head|body|meta|script|title|form|h1|div|p)")
_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 1024


def is_web_page(head: bytes) -> bool:
    """Return whether the first bytes of an answer are HTML or XML."""
    return _HTML.match(head) is not None


def holds_web_page(path: Path) -> bool:
    """Return whether a downloaded file is HTML or XML."""
    return is_web_page(_head(path))


def find_problem(path: Path, filename: str, *, every_member: bool = False) -> str | None:
    """Say why a download is not the archive that its name promises, or return None if it is.

    Of a wheel only the list of members is read, unless `every_member` asks to check each one's CRC too.
    """
    if holds_web_page(path):
        return WEB_PAGE
    try:
        if filename.endswith(".whl"):
            return _wheel_problem(path, every_member=every_member)
        _read_tar_to_end(path)
    except UNREADABLE as error:
        return f"what arrived is cut short or damaged ({error})"
    return None


def _wheel_problem(path: Path, *, every_member: bool) -> str | None:
    if _head(path).startswith(_GZIP_MAGIC):
        return "it arrived compressed with gzip, although its own bytes were asked for"
    with zipfile.ZipFile(path) as wheel:
        if any(member.header_offset < 0 for member in wheel.infolist()):
            return "what arrived lacks a part of the file"
        damaged_member = wheel.testzip() if every_member else None
    if damaged_member:
        return f"what arrived is damaged at {damaged_member}"
    return None


def _read_tar_to_end(path: Path) -> None:
    with gzip.open(path) as stream:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            archive.getmembers()
        while stream.read(1 << 20):  # The checksum comes last.
            pass


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
