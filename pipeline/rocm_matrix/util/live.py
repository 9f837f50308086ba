"""Progress on stderr: lines that stay and, on a terminal, one moving line for each thing that is under way."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol

from rocm_matrix.util.text import count, human_size

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

#: Shows one line of text.
Say = Callable[[str], None]
_SECONDS_BETWEEN_LINES = 5
_DISPLAY_LOCK = threading.RLock()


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


def is_live() -> bool:
    """Say whether stderr is a terminal that someone watches. CI systems may offer a terminal, and keep each frame."""
    if os.environ.get("CI") or os.environ.get("TERM") == "dumb":
        return False
    return sys.stderr is not None and sys.stderr.isatty()


def print_line(text: str) -> None:
    """Print a line that stays, above whatever is moving."""
    with _DISPLAY_LOCK:
        if is_live():
            _display().console.out(text, highlight=False)
        else:
            sys.stderr.write(f"{text}\n")
            sys.stderr.flush()


@contextlib.contextmanager
def spinner(description: str) -> Iterator[None]:
    """Show on a terminal that something is running, and for how long."""
    task = _add_task(description, None)
    try:
        yield
    finally:
        _remove_task(task)


def spinner_if_live(description: str) -> contextlib.AbstractContextManager[None]:
    """Show a spinner on a terminal that someone watches, and nothing anywhere else."""
    return spinner(description) if is_live() else contextlib.nullcontext()


def download_progress(say: Say) -> DownloadProgress:
    """Give a bar on a terminal, and plain lines anywhere else."""
    return _DownloadBar(say) if is_live() else ProgressLines(say)


class _DownloadBar:
    def __init__(self, say: Say) -> None:
        self._say = say
        self._task: TaskID | None = None

    def start(self, files: int, total_bytes: int) -> None:
        size = f", {human_size(total_bytes)}" if total_bytes else ""
        self._say(f"downloading {count(files, 'file')}{size}")
        self._task = _add_task("download", total_bytes or None)

    def advance(self, done_bytes: int) -> None:
        if self._task is not None:
            _display().update(self._task, completed=done_bytes)

    def finish(self) -> None:
        if self._task is not None:
            _remove_task(self._task)
            self._task = None


def _add_task(description: str, total: int | None) -> TaskID:
    with _DISPLAY_LOCK:
        display = _display()
        task = display.add_task(description, total=total)
        display.start()
        return task


def _remove_task(task: TaskID) -> None:
    """Remove a moving line. With the last one the display stops, so that a prompt or a program has the terminal."""
    with _DISPLAY_LOCK:
        display = _display()
        display.remove_task(task)
        if not display.tasks:
            display.live.stop()


@functools.cache
def _display() -> Progress:
    from rocm_matrix.util.live_columns import make_display  # rich is slow to import, and a pipe does without it.

    return make_display()
