"""Starting the comparison in every thread, once the program itself has imported torch.

Importing torch any earlier would ignore the variables that a program sets first, such as HIP_VISIBLE_DEVICES.
"""

from __future__ import annotations

import atexit
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..torch_import import watch_torch
from .log import ProcessLog, note_hooked

if TYPE_CHECKING:
    from .mode import ShadowMode


def install(device_type: str, folder: Path, repros: Path) -> None:
    """Prepare this process. `folder` takes its log, and `repros` the scripts that reproduce failures."""
    note_hooked(folder)
    shadow = _Shadow(device_type, ProcessLog(folder), repros)
    shadow.follow_threads()
    atexit.register(shadow.finish)
    if "torch" in sys.modules:
        shadow.begin()
    else:
        watch_torch(before=lambda _: shadow.stop_waiting(), after=lambda _: shadow.begin())


class _Shadow:
    """One process's dispatch mode. torch keeps modes by thread, so each thread has to enter it."""

    def __init__(self, device_type: str, log: ProcessLog, repros: Path) -> None:
        self._device_type = device_type
        self._log = log
        self._repros = repros
        self._mode: ShadowMode | None = None
        self._thread = threading.local()

    def begin(self) -> None:
        """Make the mode, now that torch is there."""
        from .mode import ShadowMode

        if self._mode is None:
            self._mode = ShadowMode(self._device_type, self._log, self._repros)
        self._enter()

    def finish(self) -> None:
        if self._mode is not None:
            self._leave()
            self._mode.finish()

    def follow_threads(self) -> None:
        """Make every thread that the program starts enter the mode."""
        thread_class: Any = threading.Thread
        start = thread_class.start
        bootstrap = thread_class._bootstrap_inner

        def start_watched(thread: threading.Thread) -> None:
            self._enter()  # The new thread may be the one that imports torch.
            start(thread)

        def bootstrap_watched(thread: threading.Thread) -> None:
            self._enter()
            try:
                bootstrap(thread)
            finally:
                self._leave()

        thread_class.start = start_watched
        thread_class._bootstrap_inner = bootstrap_watched

    def stop_waiting(self) -> None:
        """Remove this thread's profile function, if it is the one that waits for torch."""
        if sys.getprofile() == self._wait_for_torch:
            sys.setprofile(None)

    def _enter(self) -> None:
        """Enter the mode in this thread or, if torch is not imported yet, as soon as it is."""
        if self._mode is None:
            if sys.getprofile() is None:
                sys.setprofile(self._wait_for_torch)
        elif not getattr(self._thread, "entered", False):
            self.stop_waiting()
            self._thread.entered = True
            self._mode.__enter__()

    def _leave(self) -> None:
        self.stop_waiting()
        if self._mode is not None and getattr(self._thread, "entered", False):
            self._thread.entered = False
            self._mode.__exit__(None, None, None)

    def _wait_for_torch(self, frame: object, event: str, argument: object) -> None:
        if self._mode is not None:
            self._enter()
