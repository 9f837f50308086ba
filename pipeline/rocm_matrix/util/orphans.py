"""Ending child processes after this one was killed outright, which leaves it no time to end them itself.

Windows does that through a job object. Elsewhere, a small watchdog process waits until its pipe from this process
closes. This file is also the watchdog's script, so it imports only the standard library.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

#: A variable that a child's descendants inherit. It finds them even after they have left the process group.
MARK = "_ROCM_MATRIX_TREE"

if sys.platform == "win32":
    import ctypes

    _EXTENDED_LIMIT_INFORMATION = 9
    _KILL_ON_JOB_CLOSE = 0x2000

    def tie(process: subprocess.Popen[bytes], mark: str) -> Callable[[], None]:
        """Make the process's tree end when this process does. Call the result once the tree has ended."""
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, whose fifth word is LimitFlags.
        limits[4] = _KILL_ON_JOB_CLOSE
        kernel.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, limits, ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(int(vars(process)["_handle"])))
        handles = contextlib.ExitStack()
        handles.callback(kernel.CloseHandle, job)
        return handles.close

else:

    class _Watchdog:
        """This process's end of the watchdog, which starts with the first child."""

        def __init__(self) -> None:
            self._lock = threading.Lock()
            self._process: subprocess.Popen[bytes] | None = None

        def tell(self, line: str) -> None:
            with self._lock, contextlib.suppress(OSError, ValueError):  # A run can do without its watchdog.
                if self._process is None:
                    self._process = self._start()
                assert self._process.stdin
                self._process.stdin.write(f"{line}\n".encode())

        @staticmethod
        def _start() -> subprocess.Popen[bytes]:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__],
                env={name: value for name, value in os.environ.items() if name != MARK},
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
            atexit.register(process.communicate)
            return process

    _WATCHDOG = _Watchdog()

    def tie(process: subprocess.Popen[bytes], mark: str) -> Callable[[], None]:
        """Make the process's tree end when this process does. Call the result once the tree has ended."""
        _WATCHDOG.tell(f"watch {mark} {process.pid}")
        return lambda: _WATCHDOG.tell(f"forget {mark} {process.pid}")

    def _watch() -> None:
        """Keep the list of living trees until the pipe closes, and then kill those that are left."""
        groups: dict[str, int] = {}
        for line in sys.stdin:
            verb, mark, group = line.split()
            if verb == "watch":
                groups[mark] = int(group)
            else:
                groups.pop(mark, None)
        for group_id in groups.values():
            with contextlib.suppress(OSError):
                os.killpg(group_id, signal.SIGKILL)
        for mark in groups:
            _kill_marked(mark)

    def _kill_marked(mark: str) -> None:
        entry = f"{MARK}={mark}".encode()
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if entry in (folder / "environ").read_bytes().split(b"\0"):
                    os.kill(int(folder.name), signal.SIGKILL)

    if __name__ == "__main__":
        _watch()
