"""Downloads that go on while a cell does something else."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from rocm_matrix.wheels.net import threads

T = TypeVar("T")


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
                self._tasks[name] = threads.start(lambda: work(cancelled))
            return self._tasks[name]

    def close(self) -> None:
        """Cancel all tasks, and give their downloads a moment to record how far they got."""
        for cancelled in self._cancellations:
            cancelled.set()
        wait(self._tasks.values(), timeout=threads.WIND_DOWN_SECONDS)
