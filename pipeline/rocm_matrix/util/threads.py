"""Doing several things at once: waiting for network calls, and downloading in the background.

These are daemon threads, unlike those of `concurrent.futures`: one that is blocked on a socket must not keep the
process alive after Ctrl-C.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import Any, TypeVar

from rocm_matrix.util.interrupt import pause

T = TypeVar("T")
R = TypeVar("R")
_POLL_SECONDS = 0.1
#: How long cancelled work gets to save its state.
WIND_DOWN_SECONDS = 2


class Cancelled(Exception):
    """The work is no longer wanted."""


def start(work: Callable[[], R]) -> Future[R]:
    """Call a function in a thread of its own."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001  (whoever asks for the result gets it)
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def finishes_within(future: Future[R], seconds: float) -> bool:
    """Wait for a thread in a way that Ctrl-C can end, and return whether it has finished."""
    deadline = time.monotonic() + seconds
    while not future.done() and time.monotonic() < deadline:
        wait([future], timeout=_POLL_SECONDS)
        pause()
    return future.done()


def map_in_parallel(
    work: Callable[[T], R], items: Sequence[T], at_once: int, cancelled: threading.Event | None = None
) -> list[R]:
    """Call a function for each item, and return the results in order.

    The first exception is raised, after `cancelled` has been set to tell the other calls to stop.
    """
    stop = cancelled or threading.Event()
    waiting = list(reversed(list(enumerate(items))))
    results: dict[int, R] = {}
    lock = threading.Lock()

    def work_through() -> None:
        while True:
            with lock:
                if not waiting:
                    return
                position, item = waiting.pop()
            if stop.is_set():
                raise Cancelled
            results[position] = work(item)

    running = {start(work_through) for _ in range(min(at_once, len(items)))}
    try:
        while running:
            finished, running = wait(running, timeout=_POLL_SECONDS, return_when=FIRST_EXCEPTION)
            for future in finished:
                future.result()
            pause()
    except BaseException:
        stop.set()
        wait(running, timeout=WIND_DOWN_SECONDS)
        raise
    return [results[position] for position in range(len(items))]


class BackgroundTasks:
    """The tasks of one process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks: dict[str, Future[Any]] = {}
        self._cancellations: list[threading.Event] = []

    def start(self, name: str, work: Callable[[threading.Event], T]) -> Future[T]:
        """Start a task, unless one of this name has been started. It is given the event that cancels it."""
        with self._lock:
            if name not in self._tasks:
                cancelled = threading.Event()
                self._cancellations.append(cancelled)
                self._tasks[name] = start(lambda: work(cancelled))
            return self._tasks[name]

    def close(self) -> None:
        """Cancel all tasks, and give their downloads a moment to record how far they got."""
        for cancelled in self._cancellations:
            cancelled.set()
        wait(self._tasks.values(), timeout=WIND_DOWN_SECONDS)
