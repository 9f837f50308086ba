"""Telling `clean`, in any process, that a run is using the cache."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path

from rocm_matrix.interrupt import locked, try_lock

_LOCKS = "live"


@contextlib.contextmanager
def in_use(cache: Path) -> Iterator[None]:
    """Mark the cache as in use for as long as the block runs."""
    path = cache / _LOCKS / f"{uuid.uuid4().hex}.lock"
    try:
        with locked(path):
            yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


def is_in_use(cache: Path) -> bool:
    """Say whether any process has marked the cache as in use."""
    for path in (cache / _LOCKS).glob("*.lock"):
        lock = try_lock(path)
        if lock is None:
            return True
        lock.release()
    return False
