"""Reading the host's files. Nothing here changes the host, or fails on a file that is missing or odd."""

from __future__ import annotations

import os
import stat
import sys
from pathlib import Path

from rocm_matrix.errors import UsageError
from rocm_matrix.records.host import Access
from rocm_matrix.text import decode, printable

SYSROOT = "ROCM_MATRIX_SYSROOT"
_MOST_BYTES = 1 << 20


def snapshot() -> Path | None:
    """Give the folder that stands in for `/`, if one is set. A mistyped one must not pass for a host without GPUs."""
    folder = os.environ.get(SYSROOT)
    if not folder:
        return None
    if not Path(folder).is_dir():
        raise UsageError(f"{SYSROOT}: {folder} is not a folder. Point it at a snapshot of a host, or unset it.")
    return Path(folder)


def root() -> Path:
    """Give the folder under which the host's files are read."""
    return snapshot() or Path("/")


def read(path: Path) -> str:
    """Read a small text file. The text is empty if it cannot be read."""
    try:
        if not path.is_file():  # Opening a pipe would wait for a writer.
            return ""
        with path.open("rb") as stream:
            content = stream.read(_MOST_BYTES)
    except OSError:
        return ""
    return printable(decode(content)).strip()


def read_number(path: Path) -> int | None:
    """Read a file that holds one whole number."""
    text = read(path)
    if text.isascii() and text.isdecimal() and len(text) <= 20:
        return int(text)
    return None


def children(folder: Path) -> list[Path]:
    """List a folder's entries, with numbers in numeric order."""
    try:
        return sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name))
    except OSError:
        return []


def status(path: Path) -> os.stat_result | None:
    """Give a file's status, or None if it cannot be had."""
    try:
        return path.stat()
    except (OSError, ValueError):
        return None


def exists(path: Path) -> bool:
    """Say whether a file is there. Unlike `Path.exists`, this does not raise for a closed folder."""
    return status(path) is not None


def access(path: Path) -> Access:
    """Say whether this user can read and write a device."""
    device = status(path)
    if device is None:
        return "missing"
    if snapshot():  # Root may open any file of a snapshot, which says nothing about the host that it shows.
        return "ok" if _mode_allows(device) else "denied"
    return "ok" if os.access(path, os.R_OK | os.W_OK) else "denied"


def in_group(gid: int) -> bool:
    """Say whether this process belongs to a group."""
    return sys.platform != "win32" and gid in (os.getegid(), *os.getgroups())


def _mode_allows(device: os.stat_result) -> bool:
    if sys.platform != "win32" and device.st_uid == os.geteuid():
        needed = stat.S_IRUSR | stat.S_IWUSR
    elif in_group(device.st_gid):
        needed = stat.S_IRGRP | stat.S_IWGRP
    else:
        needed = stat.S_IROTH | stat.S_IWOTH
    return device.st_mode & needed == needed
