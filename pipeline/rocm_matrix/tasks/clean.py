"""Pruning the cache. Only names that this tool makes are touched, in case the folder is shared with other things."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rocm_matrix.files import remove_tree
from rocm_matrix.wheels.cache_lock import is_in_use
from rocm_matrix.wheels.uv import UV_CACHE

_DAY_SECONDS = 86400


class _CacheFolder(NamedTuple):
    name: str
    #: The names that this tool gives to the folder's entries.
    entry_pattern: str
    #: Whether a run that is under way may need an entry however old it is.
    kept_while_busy: bool = False


_STORE = _CacheFolder("store", r"[0-9a-f]{16}")
_FOLDERS = (
    _STORE,
    _CacheFolder("venvs", r"[0-9a-f]{8}-\d+", kept_while_busy=True),
    _CacheFolder("bytecode", r"[0-9a-f]{8}"),
    _CacheFolder("audit", r"[0-9a-f]{16}(\.\w+)*"),
    _CacheFolder("data", r"[0-9a-f]{16}|[0-9a-f]{32}", kept_while_busy=True),
    _CacheFolder("sightings", r"[0-9a-f]{16}", kept_while_busy=True),
)
_RUN_FILE = r"\d{8}T\d+-[0-9a-f]{6}\.json"
_HISTORY = (
    _CacheFolder("history", _RUN_FILE),
    _CacheFolder("locked", _RUN_FILE),
)


class Pruned(NamedTuple):
    #: The bytes that were removed or, in a dry run, that would be.
    size: int
    #: Whether a run was under way.
    busy: bool
    #: What could not be removed, each with the reason.
    left: tuple[str, ...] = ()
    left_size: int = 0


def prune(cache: Path, days: float, *, history: bool, dry_run: bool) -> Pruned:
    """Remove what has not been used for `days`."""
    busy = is_in_use(cache)
    folders = [*_FOLDERS, *_HISTORY] if history else [*_FOLDERS]
    if busy:
        folders = [folder for folder in folders if not folder.kept_while_busy]
        days = max(days, 1)
    cutoff = time.time() - days * _DAY_SECONDS
    unused: list[Path] = []
    for folder in folders:
        unused += _unused_entries(cache, folder, cutoff)
    # uv's unpacked wheels cannot be told apart by age. They come back from the store, without a download.
    loses_wheels = days == 0 or any(path.parent.name == _STORE.name for path in unused)
    if loses_wheels and not busy and (cache / UV_CACHE).is_dir():
        unused.append(cache / UV_CACHE)

    size = disk_usage(unused)
    if dry_run:
        return Pruned(size, busy)
    failures = []
    for path in unused:
        failures += remove_tree(path)
    left = tuple(f"{failure.filename}: {failure.strerror}" for failure in failures)
    left_size = disk_usage(unused)
    return Pruned(size - left_size, busy, left, left_size)


def _unused_entries(cache: Path, folder: _CacheFolder, cutoff: float) -> Iterator[Path]:
    for path in (cache / folder.name).glob("*"):
        if re.fullmatch(folder.entry_pattern, path.name) and _last_used(path) <= cutoff:
            yield path


def _last_used(entry: Path) -> float:
    times = [0.0]
    for path in (entry, *entry.glob("*")):
        with contextlib.suppress(OSError):
            times.append(path.lstat().st_mtime)
    return max(times)


def disk_usage(paths: Iterable[Path]) -> int:
    """Add up the sizes of the files at or under these paths. Hard links to one file count once."""
    sizes = {}
    for path in paths:
        for file in _files_in(path):
            with contextlib.suppress(OSError):
                status = file.lstat()
                sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())


def _files_in(path: Path) -> Iterator[Path]:
    if path.is_symlink() or not path.is_dir():
        yield path
        return
    for folder, _, names in os.walk(path):
        for name in names:
            yield Path(folder, name)
