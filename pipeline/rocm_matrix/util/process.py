"""Starting child processes. None can outlive its deadline or flood this process.

`Child`, `Foreground` and `run` are for code that a cell runs: all that it starts ends with it, also if this
process is killed.
`capture` and `streaming` are for the host's own tools, whose exact output is needed.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import psutil

from rocm_matrix.util import orphans
from rocm_matrix.util.interrupt import pause

_TAIL_BYTES = 1 << 16
_HEAD_BYTES = 1 << 13
_KILL_SECONDS = 10
_MOST_CAPTURED_BYTES = 1 << 24
_POLL_SECONDS = 0.01
# A process's creation time is only this exact.
_CLOCK_SLACK_SECONDS = 5
_FIRST_WINDOWS_EXCEPTION = 0x80000000
_WINDOWS_CTRL_C = 0xC000013A
_FAULT_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE")
#: What a user, a scheduler, a resource limit or the kernel's lack of memory sends.
_OUTSIDE_SIGNALS = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGXFSZ")


#: How a shell, or a container's runner, reports that its command got SIGKILL or SIGTERM.
_KILLED_UNDER_A_SHELL = (137, 143)

#: `exited` is by the process's own choice, with any code. `killed` is by something else, and so proves no fault.
Ending = Literal["exited", "crashed", "hung", "killed"]


class Output:
    """The start and the end of a stream, however long it is."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        with self._lock:
            self._kept += chunk
            excess = len(self._kept) - _HEAD_BYTES - _TAIL_BYTES
            if excess > 0:
                del self._kept[_HEAD_BYTES : _HEAD_BYTES + excess]
                self._dropped += excess

    def __contains__(self, marker: bytes) -> bool:
        with self._lock:
            return marker in self._kept

    def take(self) -> str:
        """Give what has come since the last call."""
        with self._lock:
            kept, self._kept = self._kept, bytearray()
            dropped, self._dropped = self._dropped, 0
        if dropped:
            kept[_HEAD_BYTES:_HEAD_BYTES] = f"\n[... {dropped} bytes left out ...]\n".encode()
        return kept.decode("utf-8", errors="replace")


class _Tree:
    """A process and all that it starts."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], **options: Any) -> None:
        self._mark = uuid.uuid4().hex
        self._started = time.time()
        self.process: subprocess.Popen[bytes] = subprocess.Popen(
            command, env={**env, orphans.MARK: self._mark}, **options
        )
        self._untie = orphans.tie(self.process, self._mark)

    def wait(self, seconds: float) -> int | None:
        """Wait for the exit code. It is None at the deadline."""
        return _wait(self.process, seconds)

    def kill(self) -> bool:
        """End the whole tree. False if a process survives, as one stuck in a GPU driver does."""
        tree = self._tree()
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        for member in tree:
            with contextlib.suppress(psutil.Error):
                member.kill()
        self._untie()
        return self._wait_until_gone(tree)

    def _wait_until_gone(self, tree: set[psutil.Process]) -> bool:
        deadline = time.monotonic() + _KILL_SECONDS
        while self.process.poll() is None or any(_is_alive(member) for member in tree):
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _tree(self) -> set[psutil.Process]:
        """Find the process, its descendants, and those of them that have left it."""
        tree = set()
        if self.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                leader = psutil.Process(self.process.pid)
                tree = {leader, *leader.children(recursive=True)}
        for other in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                # Only new processes are asked: reading the environment of one that is stuck can block.
                is_new = other.create_time() > self._started - _CLOCK_SLACK_SECONDS
                if is_new and other not in tree and other.environ().get(orphans.MARK) == self._mark:
                    tree.add(other)
        return tree


class Child(_Tree):
    """A tree whose output is collected. With `converse`, its stdin and stdout are pipes for the caller."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], cwd: Path | None = None, *, converse: bool = False
    ) -> None:
        super().__init__(
            command,
            env,
            cwd=cwd,
            stdin=subprocess.PIPE if converse else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if converse else subprocess.STDOUT,
            bufsize=0,
            # Ctrl-C is for this process alone, which then ends its children in order.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.output = Output()
        self._reader = drain(self.process.stderr if converse else self.process.stdout, self.output.add)

    def kill(self) -> bool:
        ended = super().kill()
        self._reader.join(1)
        if self.process.stdin:
            with contextlib.suppress(OSError):
                self.process.stdin.close()
        return ended


class Foreground(_Tree):
    """A tree that has this process's own input, output and terminal, as if the user had started it."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._shares_terminal = _has_the_terminal()
        sys.stdout.flush()
        super().__init__(command, env, start_new_session=not self._shares_terminal)

    def interrupt(self, seconds: float) -> None:
        """After this process got Ctrl-C or SIGTERM, let the tree get one Ctrl-C too, and wait for its end."""
        # A terminal has sent it to both already, and a second one would break off the program's clean-up.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds / 3 if self._shares_terminal else 0)
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                if self._shares_terminal:
                    self.process.send_signal(signal.SIGINT)
                else:
                    os.killpg(self.process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)


def _has_the_terminal() -> bool:
    """Tell whether Ctrl-C in a terminal reaches this process, and so the children that stay in its group."""
    if sys.platform == "win32":
        return True
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        pause(_POLL_SECONDS)
    return process.returncode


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


class Completed(NamedTuple):
    #: None if the deadline passed.
    exit_code: int | None
    output: str
    killable: bool = True


def run(command: Sequence[str], env: Mapping[str, str], *, timeout: float, cwd: Path | None = None) -> Completed:
    """Run a command to its end or its deadline, and then end all that it started."""
    child = Child(command, env, cwd)
    try:
        exit_code = child.wait(timeout)
    finally:
        killable = child.kill()
    return Completed(exit_code, child.output.take(), killable)


class Captured(NamedTuple):
    #: None if the deadline passed. The output until then is kept.
    exit_code: int | None
    stdout: bytes
    stderr: bytes


def capture(command: Sequence[str], *, timeout: float, env: Mapping[str, str] | None = None) -> Captured:
    """Run a tool, and give up to 16 MB of each of its two outputs. Raises OSError if it cannot be started."""
    # Files, because a pipe would stay open for as long as any grandchild lives.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        with _tool(command, env, stdout, stderr) as process:
            exit_code = _wait(process, timeout)
        return Captured(exit_code, _written_to(stdout), _written_to(stderr))


class Stream:
    """The output of a running tool, for the caller to read."""

    def __init__(self, process: subprocess.Popen[bytes], stderr: IO[bytes]) -> None:
        assert process.stdout
        self.stdout = process.stdout
        self._process = process
        self._stderr = stderr

    def finish(self, timeout: float) -> int | None:
        """Skip the rest of the output, and wait for the exit code. It is None at the deadline."""
        while self.stdout.read(1 << 20):
            pass
        return _wait(self._process, timeout)

    def stderr(self) -> bytes:
        return _written_to(self._stderr)


@contextlib.contextmanager
def streaming(command: Sequence[str]) -> Iterator[Stream]:
    """Run a tool whose output is too large to keep. It is killed at the end of the block."""
    with tempfile.TemporaryFile() as stderr, _tool(command, None, subprocess.PIPE, stderr) as process:
        stream = Stream(process, stderr)
        with stream.stdout:
            yield stream


@contextlib.contextmanager
def _tool(
    command: Sequence[str], env: Mapping[str, str] | None, stdout: IO[bytes] | int, stderr: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
    try:
        yield process
    finally:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # One that is stuck in the driver never ends.
            process.wait(1)


def _written_to(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read(_MOST_CAPTURED_BYTES)


def exit_with(pid: int) -> None:
    """End this process, and so its children, as soon as another process has ended."""

    def watch() -> None:
        with contextlib.suppress(psutil.Error):
            other = psutil.Process(pid)
            while _is_alive(other):
                time.sleep(0.1)
        os._exit(3)

    threading.Thread(target=watch, daemon=True).start()


def ending_of(exit_code: int | None) -> Ending:
    """Classify how a process ended. `exit_code` is None if it was still running at its deadline."""
    if exit_code is None:
        return "hung"
    if _is_crash(exit_code):
        return "crashed"
    return "killed" if _was_killed_from_outside(exit_code) else "exited"


def _is_crash(exit_code: int) -> bool:
    """Tell whether an exit code shows a fault inside the process, and not an exit or a signal from outside."""
    if -signal.NSIG < exit_code < 0:
        return -exit_code in {getattr(signal, name, None) for name in _FAULT_SIGNALS}
    unsigned = exit_code & 0xFFFFFFFF
    return unsigned >= _FIRST_WINDOWS_EXCEPTION and unsigned != _WINDOWS_CTRL_C


def _was_killed_from_outside(exit_code: int) -> bool:
    """Tell whether an exit code shows that something else ended the process, so that it proves no fault."""
    if -signal.NSIG < exit_code < 0:
        return -exit_code in {getattr(signal, name, None) for name in _OUTSIDE_SIGNALS}
    return exit_code in _KILLED_UNDER_A_SHELL or exit_code & 0xFFFFFFFF == _WINDOWS_CTRL_C


def describe_end(exit_code: int | None, timeout: float) -> str:
    """Put an exit code into words."""
    if exit_code is None:
        return f"no answer within {timeout:g} s"
    if -signal.NSIG < exit_code < 0:
        names = {member.value: member.name for member in signal.Signals}
        return f"crashed with {names.get(-exit_code, f'signal {-exit_code}')}"
    unsigned = exit_code & 0xFFFFFFFF
    if unsigned >= _FIRST_WINDOWS_EXCEPTION:
        return f"crashed with 0x{unsigned:08X}"
    return f"ended with exit status {exit_code}"
