"""What the downloads of one set of files share."""

from __future__ import annotations

import threading

from rocm_matrix.interrupt import pause
from rocm_matrix.wheels.net.progress import DownloadProgress, NoProgress
from rocm_matrix.wheels.net.threads import Cancelled


class Batch:
    """Adds up the progress of several downloads, and lets them be cancelled together."""

    def __init__(self, progress: DownloadProgress | None = None, cancelled: threading.Event | None = None) -> None:
        self.cancelled = cancelled or threading.Event()
        #: The bytes that arrived for the first time. A download that starts again and gets no further adds none.
        self.bytes_gained = 0
        self._progress = progress or NoProgress()
        self._lock = threading.Lock()
        self._done: dict[str, int] = {}
        self._furthest: dict[str, int] = {}

    def report(self, url: str, done_bytes: int) -> None:
        """Record how much of one file is on disk."""
        with self._lock:
            self._done[url] = done_bytes
            gained = max(0, done_bytes - self._furthest.get(url, 0))
            self._furthest[url] = self._furthest.get(url, 0) + gained
            self.bytes_gained += gained
            if not self.cancelled.is_set():
                self._progress.advance(sum(self._done.values()))

    def pause(self, seconds: float = 0) -> None:
        """Wait, and raise if the batch was cancelled or the user pressed Ctrl-C."""
        if self.cancelled.wait(seconds):
            raise Cancelled
        pause()
