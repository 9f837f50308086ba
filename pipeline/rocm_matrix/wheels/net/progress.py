"""How downloads tell the user how far they are."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Protocol

from rocm_matrix.text import human_size

#: Shows one line of text.
Say = Callable[[str], None]

_SECONDS_BETWEEN_LINES = 5


class DownloadProgress(Protocol):
    """Follows one batch of downloads. No method is called if every file is on disk already."""

    def start(self, files: int, total_bytes: int) -> None:
        """Called before the first byte is fetched. Files of unknown size count as 0 bytes."""

    def advance(self, done_bytes: int) -> None:
        """Called often, from one thread at a time, with all the bytes that are on disk. The number can fall."""

    def finish(self) -> None:
        """Called last, whether or not the downloads succeeded."""


class NoProgress:
    """Shows nothing, for downloads in the background."""

    def start(self, files: int, total_bytes: int) -> None:
        pass

    def advance(self, done_bytes: int) -> None:
        pass

    def finish(self) -> None:
        pass


class ProgressLines:
    """Shows a line at the start, and then one every few seconds."""

    def __init__(self, say: Say) -> None:
        self._say = say
        self._total_bytes = 0
        self._last_line = 0.0

    def start(self, files: int, total_bytes: int) -> None:
        self._total_bytes = total_bytes
        self._last_line = time.monotonic()
        line = "downloading 1 file" if files == 1 else f"downloading {files} files"
        if total_bytes:
            line += f", {human_size(total_bytes)}"
        self._say(line)

    def advance(self, done_bytes: int) -> None:
        if time.monotonic() - self._last_line < _SECONDS_BETWEEN_LINES:
            return
        self._last_line = time.monotonic()
        line = f"downloaded {human_size(done_bytes)}"
        if self._total_bytes >= done_bytes:
            line += f" of {human_size(self._total_bytes)}"
        self._say(line)

    def finish(self) -> None:
        pass
