"""Standard output and error that may be closed, full, or read by a `head` that has seen enough."""

from __future__ import annotations

import atexit
import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, TextIO, cast


class ForgivingStream:
    """A text stream that drops what it cannot write, so that a run goes on to its reports."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        #: Why output was lost, if it was.
        self.error: OSError | None = None

    @property
    def lost_its_reader(self) -> bool:
        """Tell whether a reader, such as `head`, has seen enough. Windows reports that as an invalid argument."""
        if sys.platform == "win32" and self.error and self.error.errno == errno.EINVAL:
            return True
        return isinstance(self.error, BrokenPipeError)

    def write(self, text: str) -> int:
        with self._forgiving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._forgiving():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error
            # Python flushes the stream once more at exit, and a failure there would change the exit code.
            with contextlib.suppress(OSError), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def forgiving_streams() -> Iterator[ForgivingStream]:
    """Make both output streams forgiving for the length of the block, and give standard output."""
    was_closed = sys.stdout is None
    _reopen_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A redirected stream on Windows cannot encode all that a log holds.
            stream.reconfigure(errors="backslashreplace")
    stdout, stderr = ForgivingStream(sys.stdout), ForgivingStream(sys.stderr)
    if was_closed:
        stdout.error = BrokenPipeError()
    with contextlib.redirect_stdout(cast(TextIO, stdout)), contextlib.redirect_stderr(cast(TextIO, stderr)):
        try:
            yield stdout
        finally:
            stdout.flush()
            stderr.flush()


def restart_if_paths_are_ascii() -> None:
    """Start this program again in Python's UTF-8 mode, if it could otherwise read only ASCII paths.

    Python turns that mode on by itself under LC_ALL=C, unless PYTHONUTF8=0 forbids it. The output stays ASCII.
    """
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") == "0":
        env = {"PYTHONIOENCODING": "ascii:backslashreplace", **os.environ, "PYTHONUTF8": "1"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], env)


def ignore_inspect_mode() -> None:
    """Undo PYTHONINSPECT, under which Python answers an exit code with a traceback, and then waits for input."""
    if not os.environ.pop("PYTHONINSPECT", None) or not sys.flags.inspect:
        return

    def exit_after_all(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        code = (error.code or 0) if isinstance(error, SystemExit) else None
        if not isinstance(code, int):
            sys.__excepthook__(kind, error, traceback)
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        os._exit(code if isinstance(code, int) else 1)

    sys.excepthook = exit_after_all


def _reopen_closed_streams() -> None:
    """Connect each closed stream to the null device. Otherwise the next file that is opened would take its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode, encoding="utf-8"))  # noqa: SIM115
