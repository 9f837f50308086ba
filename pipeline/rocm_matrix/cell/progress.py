"""What a cell prints while it runs, and its log file."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from rocm_matrix.text import sanitize

LOG = "cell.log"
_HEARTBEAT_SECONDS = 15
_LONGEST_LINE = 2000
_LONGEST_LOG_ENTRY = 100_000
_TAIL_LENGTH = 8000


class Progress:
    """Writes to stderr and to `cell.log`."""

    def __init__(self, folder: Path, label: str = "") -> None:
        """`label` starts each line, where several cells share a terminal."""
        self._folder = folder
        self._label = label
        self._tail = ""
        self._last_spoke = time.monotonic()

    @property
    def tail(self) -> str:
        """The end of the log."""
        return self._tail

    def say(self, text: str) -> None:
        """Print a line, and log it."""
        self._last_spoke = time.monotonic()
        sys.stderr.write(f"{self._label}  {sanitize(text, _LONGEST_LINE)}\n")
        sys.stderr.flush()
        self.log(text)

    def log(self, text: str) -> None:
        """Append text to the log alone."""
        if not text:
            return
        entry = sanitize(text, _LONGEST_LOG_ENTRY) + "\n"
        self._tail = (self._tail + entry)[-_TAIL_LENGTH:]
        with contextlib.suppress(OSError):  # A full disk is reported by the stage that needs the space.
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / LOG).open("a", encoding="utf-8") as file:
                file.write(entry)

    @contextlib.contextmanager
    def running(self, step: str) -> Iterator[None]:
        """Show signs of life during a step that may take minutes."""
        finished = threading.Event()
        began = time.monotonic()

        def heartbeat() -> None:
            while not finished.wait(_HEARTBEAT_SECONDS / 3):
                now = time.monotonic()
                if now - self._last_spoke >= _HEARTBEAT_SECONDS:
                    self.say(f"{step}: still running after {now - began:.0f} s")

        threading.Thread(target=heartbeat, daemon=True).start()
        try:
            yield
        finally:
            finished.set()
