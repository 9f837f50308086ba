"""One process per GPU, joined by torch.distributed. They last from check to check, since each has to import torch."""

from __future__ import annotations

import atexit
import concurrent.futures
import contextlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from .accuracy import full_precision
from .context import CheckContext
from .lazy import distributed, torch
from .outcomes import Metrics, MissingHardware, NotClaimed
from .process import die_with_parent, import_quickly, limit_threads

# A cell without GPUs skips these checks. This many ranks stand in for a node where they are run on the CPU.
_CPU_RANKS = 4
_EXIT_SECONDS = 10
_REPLY = "@@rocm-matrix-rank "


class Rank(NamedTuple):
    """A process's place in the group."""

    context: CheckContext
    number: int
    size: int


def count(context: CheckContext) -> int:
    """Say how many ranks there are: one per visible GPU."""
    if not context.on_gpu:
        return _CPU_RANKS
    gpus = int(torch.cuda.device_count())
    if gpus < 2:
        raise MissingHardware(f"not run: it needs 2 GPUs, and torch sees {gpus}")
    return gpus


def on_each(context: CheckContext, function: Callable[..., Metrics], *arguments: Any) -> list[Metrics]:
    """Call `function(rank, *arguments)` on all ranks at once, and return what each returned.

    The function must be defined at the top of a module, and its arguments and result must be JSON.
    """
    if not distributed.is_available() or not distributed.is_backend_available(_backend(context)):
        raise NotClaimed("this build has no torch.distributed for this device")
    if not _GROUP.processes:
        _GROUP.start(context)
    try:
        return _GROUP.call({"module": function.__module__, "function": function.__name__, "arguments": arguments})
    except BaseException:
        _GROUP.kill()  # Ranks that have lost a peer would wait for ever.
        raise


class _Group:
    """The worker's end of the ranks. The probe cannot use the rest of rocm-matrix, so it starts them itself."""

    def __init__(self) -> None:
        self.processes: list[subprocess.Popen[str]] = []
        self._cleanup = contextlib.ExitStack()

    def start(self, context: CheckContext) -> None:
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(dir=".", ignore_cleanup_errors=True))
        store = Path(folder, "store").absolute()
        size = count(context)
        command = [sys.executable, str(Path(__file__).with_name("launch.py")), "ranks", context.device, str(store)]
        for number in range(size):
            process = subprocess.Popen(
                [*command, str(number), str(size)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
            self.processes.append(process)

    def call(self, request: dict[str, Any]) -> list[Metrics]:
        """Send a request to all ranks and wait for their replies. Raise as soon as one of them has ended."""
        pool = concurrent.futures.ThreadPoolExecutor(len(self.processes))
        replies = [pool.submit(_ask, process, number, request) for number, process in enumerate(self.processes)]
        pool.shutdown(wait=False)
        for reply in concurrent.futures.as_completed(replies):
            reply.result()
        return [reply.result() for reply in replies]

    def stop(self) -> None:
        """Let the ranks leave the group and exit."""
        for process in self.processes:
            assert process.stdin
            with contextlib.suppress(OSError):
                process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            for process in self.processes:
                process.wait(_EXIT_SECONDS)
        self.kill()

    def kill(self) -> None:
        for process in self.processes:
            process.kill()
        self.processes = []
        self._cleanup.close()


_GROUP = _Group()
atexit.register(_GROUP.stop)


def _ask(process: subprocess.Popen[str], number: int, request: dict[str, Any]) -> Metrics:
    assert process.stdin
    assert process.stdout
    with contextlib.suppress(OSError):  # A rank that is gone shows below.
        print(json.dumps(request), file=process.stdin, flush=True)
    for line in process.stdout:
        if line.startswith(_REPLY):
            return dict(json.loads(line.removeprefix(_REPLY)))
        if line.strip():
            print(f"rank {number}: {line}", end="")
    raise RuntimeError(f"rank {number} of the torch.distributed group ended with exit status {process.wait()}")


def _backend(context: CheckContext) -> str:
    """Name the backend. On ROCm, `nccl` is RCCL."""
    return context.sized("nccl", "gloo")


def main(device: str, store: str, number: str, size: str) -> None:
    """Be one rank: join the group, and call the function that each line of stdin names."""
    die_with_parent()
    rank = Rank(CheckContext(device), int(number), int(size))
    import_quickly("torch")
    limit_threads(processes=rank.size)
    if rank.context.on_gpu:
        torch.cuda.set_device(rank.number)
    elif sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    meeting_place = distributed.FileStore(store, rank.size)
    distributed.init_process_group(_backend(rank.context), store=meeting_place, rank=rank.number, world_size=rank.size)
    for line in sys.stdin:
        request = json.loads(line)
        function = getattr(importlib.import_module(request["module"]), request["function"])
        with full_precision():
            reply = function(rank, *request["arguments"])
        print(f"\n{_REPLY}{json.dumps(reply)}", flush=True)
    distributed.destroy_process_group()
