"""Noticing damage to files that we make and keep in the cache: bytecode, and CIFAR-10."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Container, Iterator
from pathlib import Path

from rocm_matrix.util.files import long_path, write_atomically
from rocm_matrix.wheels.verify import checksum

_RECORD = "checksums.json"
#: The size and CRC-32 of each file, by its path within the folder.
Checksums = dict[str, list[int]]


def measure(folder: Path, known: Container[str] = ()) -> Checksums:
    """Return the checksums of the files in a folder and below it, except those that are `known`."""
    root = str(long_path(folder))
    checksums = {}
    for parent, _, names in os.walk(root):
        for name in names:
            path = f"{parent}{os.sep}{name}"
            relative = path.removeprefix(root + os.sep)
            if name != _RECORD and relative not in known:
                checksums[relative] = list(checksum(path) or ())
    return checksums


def read_record(folder: Path) -> Checksums | None:
    """Return the checksums that were recorded for a folder, or None if there is no readable record."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) else None


def write_record(folder: Path, checksums: Checksums) -> None:
    """Record the checksums of a folder's files."""
    write_atomically(folder / _RECORD, json.dumps(checksums))


@contextlib.contextmanager
def guarded_bytecode(folder: Path) -> Iterator[None]:
    """Let Python use a folder of bytecode from earlier runs, but only the files that are as Python left them.

    Python does not check bytecode: a cut file breaks an import, and a changed one runs.
    """
    recorded = read_record(folder) or {}
    sound = {}
    for name, found in measure(folder).items():
        if recorded.get(name) == found:
            sound[name] = found
        else:
            (long_path(folder) / name).unlink(missing_ok=True)
    write_record(folder, sound)  # This also tells `clean` that the folder is in use.
    try:
        yield
    finally:
        # Files that changed meanwhile keep their old checksums, and so are compiled afresh next time.
        with contextlib.suppress(OSError):
            write_record(folder, measure(folder, known=sound) | sound)
