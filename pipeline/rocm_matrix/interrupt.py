"""Waiting in ways that Ctrl-C can end, also in the threads that Python does not interrupt."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

#: Set by the main thread; every other thread then raises KeyboardInterrupt at its next pause.
STOP = threading.Event()


def pause(seconds: float = 0) -> None:
    if STOP.wait(seconds):
        raise KeyboardInterrupt


def try_lock(path: Path) -> filelock.BaseFileLock | None:
    """A lock that the OS releases when its process dies; None if someone else holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path, thread_local=False, mode=0o666)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        return None
    return lock


@contextlib.contextmanager
def locked(path: Path, waiting: Callable[[], None] | None = None) -> Iterator[None]:
    while (lock := try_lock(path)) is None:
        if waiting:
            waiting()
            waiting = None
        pause(0.05)
    try:
        yield
    finally:
        lock.release()
