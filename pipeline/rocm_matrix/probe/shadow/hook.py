"""Starting the comparison in every thread, once the program itself has imported torch.

Importing torch any earlier would ignore the variables that a program sets first, such as HIP_VISIBLE_DEVICES.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import faulthandler
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..torch_import import watch_torch
from ..workarounds.loading import prepare_trial
from .children import follow_children
from .log import UNHOOKED, ProcessLog, Settings

if TYPE_CHECKING:
    from .mode import ShadowMode


def install(folder: Path, settings: dict[str, Any]) -> None:
    """Prepare this process. `folder` takes its log."""
    log = ProcessLog(folder)
    log.note_hooked()
    prepare_trial(watch_torch)  # The guard does that too, but only where PYTHONPATH has an effect.
    if UNHOOKED in os.environ:
        return
    shadow = _Shadow(Settings(**settings), log)
    follow_children(settings["hook"])
    shadow.follow_threads()
    shadow.follow_forks_and_exits()
    if "torch" in sys.modules:
        shadow.begin()
    else:
        watch_torch(before=lambda _: shadow.stop_waiting(), after=lambda _: shadow.begin())


def _hide_from_pickle() -> None:
    """Move the probe's modules behind torch's own.

    A pickle of a memory format names the first module that has `torch`. If that were the probe's, the program's files
    would not open without it, and Inductor would not find the kernels that it has cached.
    """
    package = __name__.partition(".")[0]
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        sys.modules[name] = sys.modules.pop(name)


class _Shadow:
    """One process's dispatch mode. torch keeps modes by thread, so each thread has to enter it."""

    def __init__(self, settings: Settings, log: ProcessLog) -> None:
        self._settings = settings
        self._log = log
        self._mode: ShadowMode | None = None
        self._thread = threading.local()
        self._records_crashes = False

    def begin(self) -> None:
        """Make the mode, now that torch is there."""
        from .compiled import CompiledGraphs
        from .mode import ShadowMode
        from .observer import Observer
        from .replay import follow_graphs
        from .triton_launch import TritonLaunches

        if self._mode is None:
            mode = ShadowMode(Observer(self._settings, self._log))
            CompiledGraphs(mode).install()
            if self._settings.device == "cuda":
                TritonLaunches(mode).install()
                follow_graphs(mode)
            if not faulthandler.is_enabled():
                self._record_crashes()
            self._mode = mode
            _hide_from_pickle()
        self._enter()

    def finish(self) -> None:
        if self._mode is not None:
            self._leave()
            self._mode.finish()

    def follow_forks_and_exits(self) -> None:
        """Finish also in a process that ends without its exit handlers, as a forked worker does."""
        exit_at_once = os._exit

        def finish_and_exit(status: int) -> None:
            try:
                if self._mode is not None:
                    self._mode.finish()
            finally:
                exit_at_once(status)

        vars(os).update(_exit=finish_and_exit)
        atexit.register(self.finish)
        # This runs before any exit handler, while the program's own kernels are still registered.
        vars(threading)["_register_atexit"](self._catch_up)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._after_fork)

    def _catch_up(self) -> None:
        if self._mode is not None:
            self._mode.watch.catch_up()

    def _after_fork(self) -> None:
        self._log.note_hooked()
        with contextlib.suppress(OSError):
            if self._mode is not None:
                self._mode.after_fork()
            if self._records_crashes:
                self._record_crashes()

    def _record_crashes(self) -> None:
        """Leave word of a crash. Only its parent learns how a child process ended, and need not tell."""
        faulthandler.enable(os.open(self._log.crash_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), all_threads=False)
        self._records_crashes = True

    def follow_threads(self) -> None:
        """Make every thread that the program starts enter the mode."""
        thread_class: Any = threading.Thread
        start = thread_class.start
        start_new_thread = _thread.start_new_thread

        def start_watched(thread: threading.Thread) -> None:
            self._enter()  # The new thread may be the one that imports torch.
            start(thread)

        def watched(function: Callable[..., object]) -> Callable[..., None]:
            def run(*args: object, **kwargs: object) -> None:
                self._enter()
                try:
                    function(*args, **kwargs)
                finally:
                    self._leave()

            return run

        def start_bare(function: Callable[..., object], *arguments: Any) -> int:
            self._enter()
            return start_new_thread(watched(function), *arguments)

        thread_class.start = start_watched
        thread_class._bootstrap_inner = watched(thread_class._bootstrap_inner)
        vars(_thread).update(start_new_thread=start_bare)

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
