"""The orchestrator's end of a probe worker: its requests, its replies, and the check that a reply amounts to."""

from __future__ import annotations

import contextlib
import json
import queue
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_matrix import probe
from rocm_matrix.diagnosis.causes import shows_host_fault
from rocm_matrix.probe.worker import DONE, REPLY
from rocm_matrix.results.types import Benchmark, Check, CheckStatus, Diagnosis, Failure, SkipReason, WarningReason
from rocm_matrix.util.interrupt import pause
from rocm_matrix.util.process import Child, describe_end, drain, ending_of

#: The probe's `outcomes.py` defines those that a check raises. `killed` is a signal from outside the run.
Outcome = Literal[
    "passed",
    "wrong",
    "slow",
    "caveat",
    "unclaimed",
    "hardware",
    "host",
    "memory",
    "raised",
    "crashed",
    "hung",
    "killed",
]
#: The script that starts a module of the probe in another Python.
LAUNCHER = Path(probe.__file__).with_name("launch.py")
# The time that the worker gets, after its deadline, to print its stack.
_GRACE_SECONDS = 0.5
_OUTPUT_WAIT_SECONDS = 1
_LONGEST_LINE = 1 << 20


class Reply(msgspec.Struct, frozen=True):
    outcome: Outcome
    message: str = ""
    values: dict[str, Any] = {}
    output: str = ""
    seconds: float = 0.0
    #: The dtype that the check last said it was using. It is noted only on a GPU without native bfloat16.
    dtype: str | None = None


class _Meaning(NamedTuple):
    status: CheckStatus
    skip_reason: SkipReason | None = None
    warning_reason: WarningReason | None = None
    failure: Failure | None = None


_MEANINGS: dict[Outcome, _Meaning] = {
    "passed": _Meaning("passed"),
    "wrong": _Meaning("failed", failure="wrong"),
    "slow": _Meaning("warning", warning_reason="slow"),
    "caveat": _Meaning("warning"),
    "unclaimed": _Meaning("skipped", skip_reason="not-claimed"),
    "hardware": _Meaning("skipped", skip_reason="missing-hardware"),
    "host": _Meaning("error"),
    "memory": _Meaning("error"),
    "killed": _Meaning("error"),
    "raised": _Meaning("failed", failure="raised"),
    "crashed": _Meaning("failed", failure="crashed"),
    "hung": _Meaning("failed", failure="hung"),
}


def as_check(name: str, reply: Reply, *, advisory: bool = False) -> Check:
    """Turn a reply into a check. An `advisory` check fails only on a wrong value, and otherwise warns."""
    meaning = _MEANINGS[reply.outcome]
    if reply.outcome in ("raised", "crashed") and shows_host_fault(f"{reply.message}\n{reply.output}"):
        meaning = _MEANINGS["host"]
    if advisory and meaning.status == "error":
        meaning = _Meaning("warning", warning_reason="host-fault")
    elif advisory and meaning.status == "failed" and reply.outcome != "wrong":
        meaning = _Meaning("warning")

    metrics = dict(reply.values)
    benchmark = msgspec.convert(metrics.pop("benchmark", None), Benchmark | None)
    diagnosis = msgspec.convert(metrics.pop("diagnosis", None), Diagnosis | None)
    repros = tuple(metrics.pop("repros", ()))
    own_message = metrics.pop("message", "")
    return Check(
        name=name,
        status=meaning.status,
        failure=meaning.failure,
        repros=repros,
        skip_reason=meaning.skip_reason,
        warning_reason=meaning.warning_reason,
        message=_message(reply) or own_message,
        metrics=metrics,
        benchmark=benchmark,
        diagnosis=diagnosis,
        output=reply.output,
        seconds=reply.seconds,
    )


def _message(reply: Reply) -> str:
    if reply.outcome == "memory":
        return f"out of memory: {reply.message}"
    if reply.outcome == "killed":
        return f"{reply.message}: killed from outside, by a lack of memory, a limit or another program"
    return reply.message


class Worker:
    """A running probe, which takes one request at a time."""

    def __init__(self, interpreter: Path, env: Mapping[str, str], cwd: Path, preload: Sequence[str] = ()) -> None:
        """The worker imports the modules of `preload` before it reads its first request."""
        self._child = Child([str(interpreter), "-u", str(LAUNCHER), "worker", *preload], env, cwd, converse=True)
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._partial_line = b""
        self._reader = drain(self._child.process.stdout, self._receive)
        self.alive = True
        #: Whether a process of its tree survived the kill.
        self.stuck = False

    def ask(self, step: str, timeout: float, **arguments: Any) -> Reply:
        """Send a request and wait for its reply. After a crash or a hang, the worker is gone."""
        started = time.monotonic()
        self._send(step, timeout, arguments)
        self._wait_for_reply(started + timeout + _GRACE_SECONDS)
        if self._replies.empty():
            return self._lost(timeout, started)
        self._wait_for_output()
        # Not msgspec's parser, which refuses the lone surrogates that an error text may hold.
        reply = msgspec.convert(json.loads(self._replies.get()), Reply)
        return replace(reply, output=self._take_output(), seconds=time.monotonic() - started)

    def quit(self, timeout: float) -> Reply:
        """Let the worker end as a script does."""
        started = time.monotonic()
        self._send("quit", timeout, {})
        if self._child.wait(timeout + _GRACE_SECONDS) != 0:
            return self._lost(timeout, started)
        seconds = time.monotonic() - started
        self.kill()
        return Reply("passed", output=self._take_output(), seconds=seconds)

    def kill(self) -> None:
        """End the worker and all that it started."""
        if self.alive:
            self.alive = False
            self.stuck = not self._child.kill()

    def _wait_for_reply(self, deadline: float) -> None:
        while self._replies.empty() and time.monotonic() < deadline:
            if self._child.process.poll() is not None:
                self._reader.join(_GRACE_SECONDS)  # A reply may still be in the pipe.
                return
            pause(0.002)

    def _wait_for_output(self) -> None:
        """Wait until stderr, which is another pipe, has caught up with the reply."""
        marker = DONE.strip().encode()
        deadline = time.monotonic() + _OUTPUT_WAIT_SECONDS
        while marker not in self._child.output and time.monotonic() < deadline:
            pause(0.001)

    def _lost(self, timeout: float, started: float) -> Reply:
        exit_code = self._child.process.poll()
        self.kill()
        return Reply(
            outcome_of_exit(exit_code),
            describe_end(exit_code, timeout),
            output=self._take_output(),
            seconds=time.monotonic() - started,
        )

    def _send(self, step: str, timeout: float, arguments: dict[str, Any]) -> None:
        assert self._child.process.stdin
        request = json.dumps({"step": step, "timeout": timeout, "arguments": arguments})
        with contextlib.suppress(OSError, ValueError):  # A worker that is gone shows by its exit status.
            self._child.process.stdin.write(f"{request}\n".encode())

    def _receive(self, chunk: bytes) -> None:
        *lines, rest = (self._partial_line + chunk).split(b"\n")
        self._partial_line = rest[-_LONGEST_LINE:]
        prefix = REPLY.encode()
        for line in lines:
            if line.startswith(prefix):
                self._replies.put(line.removeprefix(prefix))

    def _take_output(self) -> str:
        return self._child.output.take().replace(DONE.strip(), "").strip()


def outcome_of_exit(exit_code: int | None) -> Outcome:
    """Classify the end of a process that should have answered, so that even a plain exit is a crash."""
    ending = ending_of(exit_code)
    return "crashed" if ending == "exited" else ending
