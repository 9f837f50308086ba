"""The orchestrator's end of a probe worker."""

from __future__ import annotations

import contextlib
import json
import queue
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from rocm_matrix import probe
from rocm_matrix.interrupt import pause
from rocm_matrix.probe.worker import DONE, REPLY
from rocm_matrix.process import Child, describe_end, drain

#: `killed` is SIGKILL from outside, as a rule the kernel's out-of-memory killer.
Outcome = Literal["passed", "wrong", "unclaimed", "host", "memory", "raised", "crashed", "hung", "killed"]
# The time that the worker gets, after its deadline, to print its stack.
_GRACE_SECONDS = 0.5
_SIGKILL = -9


class Reply(msgspec.Struct, frozen=True):
    outcome: Outcome
    message: str = ""
    values: dict[str, Any] = {}
    output: str = ""
    seconds: float = 0.0


class Worker:
    def __init__(self, interpreter: Path, env: Mapping[str, str], cwd: Path) -> None:
        launcher = Path(probe.__file__).with_name("launch.py")
        self._child = Child([str(interpreter), "-u", str(launcher), "worker"], env, cwd, converse=True)
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._line = b""
        self._reader = drain(self._child.process.stdout, self._receive)
        self.alive = True
        #: Whether a process of its tree survived the kill.
        self.stuck = False

    def ask(self, step: str, timeout: float, **arguments: Any) -> Reply:
        """After a crash or a hang, the worker is gone."""
        started = time.monotonic()
        self._send(step, timeout, arguments)
        while self._replies.empty() and time.monotonic() < started + timeout + _GRACE_SECONDS:
            if self._child.process.poll() is not None:
                self._reader.join(0.5)
                break
            pause(0.002)
        if self._replies.empty():
            return self._lost(timeout, started)
        patience = time.monotonic() + 1
        while DONE.strip().encode() not in self._child.output and time.monotonic() < patience:
            pause(0.001)
        # Not msgspec's parser, which refuses the lone surrogates that an error text may hold.
        reply = msgspec.convert(json.loads(self._replies.get()), Reply)
        return replace(reply, output=self._output(), seconds=time.monotonic() - started)

    def quit(self, timeout: float) -> Reply:
        """Let the worker end as a script does."""
        started = time.monotonic()
        self._send("quit", timeout, {})
        if self._child.wait(timeout + _GRACE_SECONDS) != 0:
            return self._lost(timeout, started)
        seconds = time.monotonic() - started
        self.kill()
        return Reply("passed", output=self._output(), seconds=seconds)

    def kill(self) -> None:
        if self.alive:
            self.alive = False
            self.stuck = not self._child.kill()

    def _lost(self, timeout: float, started: float) -> Reply:
        status = self._child.process.poll()
        self.kill()
        outcome: Outcome = "hung" if status is None else "killed" if status == _SIGKILL else "crashed"
        return Reply(outcome, describe_end(status, timeout), output=self._output(), seconds=time.monotonic() - started)

    def _send(self, step: str, timeout: float, arguments: dict[str, Any]) -> None:
        assert self._child.process.stdin
        request = json.dumps({"step": step, "timeout": timeout, "arguments": arguments})
        with contextlib.suppress(OSError, ValueError):  # A worker that is gone shows by its exit status.
            self._child.process.stdin.write(f"{request}\n".encode())

    def _receive(self, chunk: bytes) -> None:
        *lines, rest = (self._line + chunk).split(b"\n")
        self._line = rest[-(1 << 20) :]
        for line in lines:
            if line.startswith(REPLY.encode()):
                self._replies.put(line[len(REPLY) :])

    def _output(self) -> str:
        return self._child.output.take().replace(DONE.strip(), "").strip()
