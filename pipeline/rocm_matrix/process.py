"""Child processes that cannot outlive their deadline, flood this process, or leave children behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from rocm_matrix.interrupt import pause

_TAIL_BYTES = 1 << 16
_HEAD_BYTES = 1 << 13
_KILL_SECONDS = 10
# Descendants inherit this variable, which finds them even after they have left the process group.
_MARK = "_ROCM_MATRIX_TREE"


class Output:
    """The start and the end of a stream, however long it is."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        with self._lock:
            self._kept += chunk
            if (excess := len(self._kept) - _HEAD_BYTES - _TAIL_BYTES) > 0:
                del self._kept[_HEAD_BYTES : _HEAD_BYTES + excess]
                self._dropped += excess

    def __contains__(self, marker: bytes) -> bool:
        with self._lock:
            return marker in self._kept

    def take(self) -> str:
        """What has come since the last call."""
        with self._lock:
            kept, dropped, self._kept, self._dropped = self._kept, self._dropped, bytearray(), 0
        if dropped:
            kept[_HEAD_BYTES:_HEAD_BYTES] = f"\n[... {dropped} bytes left out ...]\n".encode()
        return kept.decode("utf-8", errors="replace")


class Child:
    """A process and all that it starts. With `converse`, its stdin and stdout are pipes for the caller."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], cwd: Path | None = None, *, converse: bool = False
    ) -> None:
        self._mark = uuid.uuid4().hex
        self._born = time.time()
        self.output = Output()
        self.process = subprocess.Popen(
            command,
            env={**env, _MARK: self._mark},
            cwd=cwd,
            stdin=subprocess.PIPE if converse else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if converse else subprocess.STDOUT,
            bufsize=0,
            # Ctrl-C is for this process alone, which then ends its children in order.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._untie = _tie_to_this_process(self.process)
        self._drain = drain(self.process.stderr if converse else self.process.stdout, self.output.add)

    def wait(self, seconds: float) -> int | None:
        """The exit status, or None at the deadline."""
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            pause(0.01)
        return self.process.returncode

    def kill(self) -> bool:
        """End the whole tree. False if a process survives, as one stuck in a GPU driver does."""
        family = self._family()
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.kill()
        self._untie()
        deadline = time.monotonic() + _KILL_SECONDS
        while (alive := self.process.poll() is None or any(map(_is_alive, family))) and time.monotonic() < deadline:
            time.sleep(0.01)
        self._drain.join(1)
        if self.process.stdin:
            with contextlib.suppress(OSError):
                self.process.stdin.close()
        return not alive

    def _family(self) -> list[psutil.Process]:
        family = []
        if self.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [leader := psutil.Process(self.process.pid), *leader.children(recursive=True)]
        for other in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                # Only the young are asked: reading the environment of a process that is stuck can block.
                if other not in family and other.create_time() > self._born - 5:
                    family += [other] if other.environ().get(_MARK) == self._mark else []
        return family


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def drain(stream: IO[bytes] | None, receive: Callable[[bytes], None]) -> threading.Thread:
    """Pass on a pipe's bytes as they come, then b"" at its end."""
    assert stream is not None

    def read() -> None:
        with stream, contextlib.suppress(OSError):
            while chunk := stream.read(1 << 16):
                receive(chunk)
        receive(b"")

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    return thread


def _tie_to_this_process(process: subprocess.Popen[bytes]) -> Callable[[], None]:
    """On Windows, a job object ends the tree if this process is killed outright. On Linux the probe sees to that."""
    if sys.platform != "win32":
        return lambda: None
    import ctypes

    kernel = ctypes.WinDLL("kernel32")
    kernel.CreateJobObjectW.restype = ctypes.c_void_p
    jobs = [ctypes.c_void_p(kernel.CreateJobObjectW(None, None))]
    limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    limits[4] = 0x2000  # LimitFlags: JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
    kernel.SetInformationJobObject(jobs[0], 9, limits, ctypes.sizeof(limits))
    kernel.AssignProcessToJobObject(jobs[0], ctypes.c_void_p(int(vars(process)["_handle"])))
    return lambda: kernel.CloseHandle(jobs.pop()) if jobs else None


class Completed(NamedTuple):
    #: None if the deadline passed.
    status: int | None
    output: str
    killable: bool = True


def run(command: Sequence[str], env: Mapping[str, str], *, timeout: float, cwd: Path | None = None) -> Completed:
    child = Child(command, env, cwd)
    try:
        status = child.wait(timeout)
    finally:
        killable = child.kill()
    return Completed(status, child.output.take(), killable)


def describe_end(status: int | None, timeout: float) -> str:
    if status is None:
        return f"no answer within {timeout:g} s"
    if -signal.NSIG < status < 0:
        return f"crashed with {next((s.name for s in signal.Signals if s == -status), f'signal {-status}')}"
    if status & 0xFFFFFFFF >= 0x80000000:  # A Windows exception code, signed or not.
        return f"crashed with 0x{status & 0xFFFFFFFF:08X}"
    return f"ended with exit status {status}"
