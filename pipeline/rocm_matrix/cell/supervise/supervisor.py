"""Running checks on one device, so that a crash or a hang costs one check."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rocm_matrix.cell.supervise.worker import Reply, Worker
from rocm_matrix.cell.variables import CellPython
from rocm_matrix.probe.context import CheckContext
from rocm_matrix.probe.registry import Spec
from rocm_matrix.results.check_id import DEVICE
from rocm_matrix.util.errors import NoVerdict

# However short the deadline, a first import without bytecode, starting the runtime, and exiting need their time.
_LEAST_START_SECONDS = 60
_LEAST_SECONDS = 10
# Nothing sound takes long to exit.
_MOST_EXIT_SECONDS = 30
# Shared kernel caches lock or corrupt, and warm ones hide compile errors. So each cell gets empty ones.
_KERNEL_CACHES = (
    "MIOPEN_USER_DB_PATH",
    "MIOPEN_CUSTOM_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "AMD_COMGR_CACHE_DIR",
)


class GpuLost(NoVerdict):
    """The device no longer answers, even in a new process."""


class Supervisor:
    """Keeps one worker going, so that torch is imported once unless something breaks."""

    def __init__(self, interpreter: Path, env: Mapping[str, str], cwd: Path, timeout: float) -> None:
        self.interpreter = interpreter
        self.env = dict(env)
        self.cwd = cwd
        self.timeout = timeout
        self._operator_file = cwd / "running-operator"
        self._dtype_file = cwd / "running-dtype"
        self._context = CheckContext("cpu")
        self._worker: Worker | None = None
        self._worker_has_answered = False
        self._lost_a_worker = False
        self._left_a_process = False
        #: How many workers have survived their kill, as one that is stuck in a GPU driver does.
        self.unkillable_workers = 0

    @property
    def running(self) -> bool:
        return self._worker is not None and self._worker.alive

    def configure(self, context: CheckContext, env: Mapping[str, str]) -> None:
        """Set what the next checks get. The runtime reads its variables at start, so new ones take a new worker."""
        self._context = dataclasses.replace(context, operator_file=str(self._operator_file))
        if not context.native_bfloat16:
            self._context = dataclasses.replace(self._context, dtype_file=str(self._dtype_file))
        if env != self.env:
            self.close()
            self.env = dict(env)

    @contextlib.contextmanager
    def with_own_worker(self, settings: Mapping[str, str]) -> Iterator[Supervisor]:
        """Yield a second supervisor of the same device, whose worker has these variables too."""
        other = Supervisor(self.interpreter, {**self.env, **settings}, self.cwd, self.timeout)
        other.configure(self._context, other.env)
        with contextlib.closing(other):
            yield other
        if other.unkillable_workers:
            self.unkillable_workers += other.unkillable_workers
            self.close()
            self.require_device()

    def start(self, *modules: str) -> None:
        """Start a worker without waiting for it. It imports these modules until it is first asked something."""
        self.close()
        self._worker = Worker(self.interpreter, self.env, self.cwd, modules)
        self._worker_has_answered = False

    def ask(self, step: str, **arguments: Any) -> Reply:
        """Carry out a step that comes before the checks: an import, or listing the devices."""
        if not self.running:
            self.start()
        assert self._worker
        self._worker_has_answered = True
        return self._worker.ask(step, max(self.timeout, _LEAST_START_SECONDS), **arguments)

    def ping(self) -> Reply:
        """Make a copy and an addition on the device, in a new worker if there is none."""
        if not self._is_ready:
            imported = self.ask("import", name="torch")
            if imported.outcome != "passed":
                return imported
        reply = self._ask_check(DEVICE, max(self.timeout, _LEAST_SECONDS))
        if reply.outcome == "passed":
            self._left_a_process = False
        return reply

    def ask_precondition(self, spec: Spec) -> Reply:
        """Ask whether a check applies to this device and build."""
        return self.ask("precondition", name=spec.name, context=dataclasses.asdict(self._context))

    def run(self, spec: Spec) -> Reply:
        """Run one check. A worker that can no longer use the device is ended."""
        if not self._is_ready:
            started = self.ping()
            if started.outcome != "passed":
                self.close()
                return started
        reply = self._ask_check(spec.name, self.timeout)
        if spec.base_name == "exit" and reply.outcome == "passed":
            exited = self.quit()
            reply = replace(exited, output=f"{reply.output}\n{exited.output}".strip())
        elif reply.outcome in ("raised", "memory") and self.ping().outcome != "passed":
            self.close()  # The error is sticky: every later call of this process would repeat it.
        self._lost_a_worker = not self.running and reply.outcome != "passed"
        return reply

    def confirm_device(self) -> None:
        """After a check has cost a worker, see in a new one that the device still answers."""
        if self._lost_a_worker:
            self._lost_a_worker = False
            self.require_device()

    def require_device(self) -> None:
        """Raise GpuLost unless the device answers."""
        reply = self.ping()
        if reply.outcome != "passed":
            self.close()
            raise GpuLost(f"the GPU stopped answering: a copy and an addition in a new process gave: {reply.message}")

    def quit(self) -> Reply:
        """Let the worker end as a script does, and say how that went."""
        assert self._worker
        return self._worker.quit(min(max(self.timeout, _LEAST_SECONDS), _MOST_EXIT_SECONDS))

    def close(self) -> None:
        """Kill the worker, if there is one."""
        worker = self._worker
        self._worker = None
        if worker is None:
            return
        worker.kill()
        if worker.stuck:
            self.unkillable_workers += 1
            self._left_a_process = True

    def release_device(self) -> None:
        """Kill the worker. If one has survived that, raise GpuLost unless the device answers in a new process."""
        self.close()
        if self._left_a_process:
            self.require_device()
            self.close()
            self._left_a_process = False

    @property
    def _is_ready(self) -> bool:
        return self.running and self._worker_has_answered

    def _ask_check(self, name: str, timeout: float) -> Reply:
        assert self._worker
        self._operator_file.write_bytes(b"")
        if self._context.dtype_file:
            self._dtype_file.write_bytes(b"")
        reply = self._worker.ask("check", timeout, name=name, context=dataclasses.asdict(self._context))
        if self._context.dtype_file:
            reply = replace(reply, dtype=self._dtype_file.read_text(encoding="utf-8") or None)
        if self.running:
            return reply
        operator = running_operator(self._operator_file)
        if operator:
            return replace(reply, message=f"{reply.message}, during {operator}")
        return reply


def running_operator(operator_file: Path) -> str:
    """Read which operator a process was running when it ended. The text is empty if there was none."""
    content = operator_file.read_bytes().partition(b"\0")[0]
    return content.decode("utf-8", errors="replace").strip()


@contextlib.contextmanager
def supervising(python: CellPython, timeout: float) -> Iterator[Supervisor]:
    """Yield a supervisor whose workers run in an empty folder on this machine, with kernel caches of their own."""
    with tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        caches = {}
        for variable in _KERNEL_CACHES:
            cache = folder / variable.lower()
            cache.mkdir()
            caches[variable] = str(cache)
        supervisor = Supervisor(python.interpreter, {**python.inherited, **caches, **python.own}, folder, timeout)
        try:
            yield supervisor
        finally:
            supervisor.close()
