"""Keeping what a scan found, so that a file is read once however many cells and processes ask."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import filelock
import msgspec

from rocm_matrix.audit.byte_reader import ByteReader
from rocm_matrix.audit.package import name_patterns
from rocm_matrix.files import short_digest, write_atomically

T = TypeVar("T")
#: Raise this whenever a scan of the same file would come out differently.
_SCANNER_VERSION = 2


def read_cached(path: Path, scan_cache: Path, kind: type[T], read: Callable[[ByteReader], T]) -> T:
    """Apply `read` to a file, or give its earlier result if the file has not changed since."""
    with path.open("rb") as stream, contextlib.ExitStack() as locks:
        status = os.fstat(stream.fileno())
        identity = (str(path.absolute()), status.st_size, status.st_mtime_ns)
        key = short_digest(repr((identity, _SCANNER_VERSION, name_patterns().vendored)))
        entry = scan_cache / f"{key}.msgpack"
        # A cache that is missing, damaged or read-only costs time and nothing else.
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
            scan_cache.mkdir(parents=True, exist_ok=True)
            locks.enter_context(filelock.FileLock(scan_cache / f"{key}.lock"))
            return msgspec.msgpack.decode(entry.read_bytes(), type=kind)
        result = read(ByteReader(stream, status.st_size))
        with contextlib.suppress(OSError, UnicodeError):
            write_atomically(entry, msgspec.msgpack.encode(result))
        return result
