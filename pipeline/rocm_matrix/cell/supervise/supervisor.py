"""Running checks on one device, so that a crash or a hang costs one check."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rocm_matrix.cell.supervise.worker import Reply, Worker
from rocm_matrix.cell.variables import Target
from rocm_matrix.errors import NoVerdict
from rocm_matrix.probe.registry import Spec

# However short the deadline, a first import without bytecode, starting the runtime, and exiting need their time.
_LEAST_START_SECONDS = 60
_LEAST_SECONDS = 10
# Nothing sound takes long to exit.
_MOST_EXIT_SECONDS = 30


class GpuLost(NoVerdict):
    """The device no longer answers, or a worker that holds it cannot be killed."""


class Supervisor:
    """Keeps one worker going, so that torch is imported once unless something breaks."""

    def __init__(self, interpreter: Path, env: Mapping[str, str], cwd: Path, timeout: float) -> None:
        self.interpreter, self.env, self.cwd, self.timeout = interpreter, dict(env), cwd, timeout
        #: The fields of the probe's CheckContext.
        self.check_context: dict[str, Any] = {}
        self._worker: Worker | None = None
        self._upset = False

    @property
    def running(self) -> bool:
        return self._worker is not None and self._worker.alive

    def ask(self, step: str, **arguments: Any) -> Reply:
        """For the steps that come before the checks: imports, and the list of devices."""
        if not self.running:
            self.close()
            self._worker = Worker(self.interpreter, self.env, self.cwd)
        assert self._worker
        return self._worker.ask(step, max(self.timeout, _LEAST_START_SECONDS), **arguments)

    def use(self, env: Mapping[str, str]) -> None:
        """Visibility is read when the runtime starts, so another one takes another worker."""
        if env != self.env:
            self.close()
            self.env = dict(env)

    def run(self, spec: Spec) -> Reply:
        if spec.name == "device":
            return self._ping()
        if not self.running:
            self.confirm(force=True)
        assert self._worker
        reply = self._worker.ask("check", self.timeout, name=spec.name, context=self.check_context)
        if spec.base_name == "exit" and reply.outcome == "passed":
            ended = self.quit()
            reply = replace(ended, output=f"{reply.output}\n{ended.output}".strip())
        elif self.running and reply.outcome in ("raised", "memory") and self._ping().outcome != "passed":
            self._worker.kill()  # A sticky error: this process can no longer use the device.
        self._upset = not self.running and reply.outcome != "passed"
        return reply

    def confirm(self, *, force: bool = False) -> None:
        """After a worker was lost, see in a new one that the device still answers."""
        if (force or self._upset) and (reply := self._ping()).outcome != "passed":
            self.close()
            raise GpuLost(f"the GPU stopped answering: a copy and an addition in a new process gave: {reply.message}")
        self._upset = False

    def quit(self) -> Reply:
        assert self._worker
        return self._worker.quit(min(max(self.timeout, _LEAST_SECONDS), _MOST_EXIT_SECONDS))

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
            if worker.stuck:
                raise GpuLost("the GPU stopped answering: a worker that uses it cannot be killed")

    def _ping(self) -> Reply:
        if not self.running and (imported := self.ask("import", name="torch")).outcome != "passed":
            return imported
        assert self._worker
        return self._worker.ask("check", max(self.timeout, _LEAST_SECONDS), name="device", context=self.check_context)


@contextlib.contextmanager
def supervising(target: Target, work: Path, timeout: float) -> Iterator[Supervisor]:
    """`work` is empty and on this machine: shared kernel caches lock or corrupt, and warm ones hide compile errors."""
    caches = ("MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
    private = {name: str(work / name.lower()) for name in caches}
    for folder in private.values():
        Path(folder).mkdir()
    supervisor = Supervisor(target.interpreter, {**target.inherited, **private, **target.own}, work, timeout)
    try:
        yield supervisor
    finally:
        with contextlib.suppress(GpuLost):
            supervisor.close()
