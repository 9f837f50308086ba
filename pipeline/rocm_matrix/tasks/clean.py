"""Pruning the cache. Only names that this tool makes are touched, in case the folder is shared with other things."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rocm_matrix.wheels.cache_lock import is_in_use
from rocm_matrix.wheels.uv import UV_CACHE

_OURS = {
    "store": r"[0-9a-f]{16}",
    "venvs": r"[0-9a-f]{8}-\d+",
    "bytecode": r"[0-9a-f]{8}",
    "audit": r"[0-9a-f]{16}(\.\w+)*",
    "data": r"[0-9a-f]{16}|[0-9a-f]{32}",
}
_HISTORY = {"history": r"\d{8}T\d+-[0-9a-f]{6}\.json"}
_DAY = 86400


class Pruned(NamedTuple):
    size: int
    busy: bool


def prune(cache: Path, days: float, *, history: bool, dry_run: bool) -> Pruned:
    busy = is_in_use(cache)
    before = time.time() - _DAY * (max(days, 1) if busy else days)
    doomed = [
        path
        for folder, pattern in (_OURS | _HISTORY if history else _OURS).items()
        for path in (cache / folder).glob("*")
        if re.fullmatch(pattern, path.name) and _last_used(path) <= before
        if not (busy and folder in ("venvs", "data"))
    ]
    # uv's unpacked wheels cannot be told apart by age. They come back from the store, without a download.
    if not busy and (cache / UV_CACHE).is_dir() and (not days or any(path.parent.name == "store" for path in doomed)):
        doomed.append(cache / UV_CACHE)
    # Venvs are hard links into uv's cache; each file counts once.
    size = sum({(stat.st_dev, stat.st_ino): stat.st_size for path in doomed for stat in _stats(path)}.values())
    for path in () if dry_run else doomed:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
    return Pruned(size, busy)


def _last_used(path: Path) -> float:
    return max(each.lstat().st_mtime for each in (path, *path.glob("*")))


def _stats(path: Path) -> Iterator[os.stat_result]:
    inside = () if path.is_symlink() else os.walk(path)
    for file in (path, *(Path(folder, name) for folder, _, names in inside for name in names)):
        with contextlib.suppress(OSError):
            yield file.lstat()
