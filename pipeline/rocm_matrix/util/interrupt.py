"""Locks and waits that Ctrl-C can end, also in the threads that Python does not interrupt."""

from __future__ import annotations

import contextlib
import signal
import threading
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

#: Set by the main thread; every other thread then raises KeyboardInterrupt at its next pause.
STOP = threading.Event()
_LOCKS = "live"


def pause(seconds: float = 0) -> None:
    """Sleep, unless the run is being stopped."""
    if STOP.wait(seconds):
        raise KeyboardInterrupt


def try_lock(path: Path) -> filelock.BaseFileLock | None:
    """Take a lock that the OS releases when its process dies. Gives None if someone else holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path, thread_local=False, mode=0o666)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        return None
    return lock


@contextlib.contextmanager
def locked(path: Path, waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold a lock for the length of the block. `waiting` is called once if someone else holds it."""
    lock = try_lock(path)
    if lock is None and waiting:
        waiting()
    while lock is None:
        pause(0.05)
        lock = try_lock(path)
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Ignore Ctrl-C, a polite kill and a closed terminal for the length of the block, which must not be cut short."""
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
                number = getattr(signal, name, None)
                if number:
                    before = signal.signal(number, signal.SIG_IGN)
                    restore.callback(signal.signal, number, before)
        yield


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
