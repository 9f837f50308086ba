"""All-reduce between two processes, each with a GPU."""

from __future__ import annotations

import importlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ..accuracy import equal
from ..context import CheckContext
from ..lazy import Tensor, torch
from ..outcomes import Metrics, NotClaimed
from ..registry import check

_RANKS = 2


def _share(rank: int) -> Tensor:
    return (torch.arange(1_000_003) % 1000).float() * (rank + 1)


def _backend(device: str) -> str:
    return "gloo" if device == "cpu" else "nccl"


@check("all-reduce", advisory=True, capability="all-reduce", gpus=_RANKS)
def all_reduce(context: CheckContext) -> Metrics:
    distributed = importlib.import_module("torch.distributed")
    if not distributed.is_available() or not getattr(distributed, f"is_{_backend(context.device)}_available")():
        raise NotClaimed("this build has no torch.distributed for GPUs")
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            str(Path(__file__).parents[1] / "launch.py"),
            "checks.collective",
            context.device,
            folder,
        ]
        ranks = [subprocess.Popen([*command, str(rank)], stdin=subprocess.DEVNULL) for rank in range(_RANKS)]
        while None in (statuses := [rank.poll() for rank in ranks]) and not any(statuses):
            time.sleep(0.05)
        for rank in ranks:  # One that has lost its peer would wait for ever.
            rank.kill()
            rank.wait()
        if any(statuses):
            raise RuntimeError(f"a rank of the all-reduce ended with exit status {next(filter(None, statuses))}")
        for number in range(_RANKS):
            got = torch.load(Path(folder) / f"{number}.pt", weights_only=True)
            equal(f"the sum on rank {number}", got, sum(map(_share, range(_RANKS))))
    return {"ranks": _RANKS}


def main(device: str, folder: str, number: str) -> None:
    """One rank."""
    distributed, rank, context = importlib.import_module("torch.distributed"), int(number), CheckContext(device)
    if context.on_gpu:
        torch.cuda.set_device(rank)
    store = distributed.FileStore(str(Path(folder) / "store"), _RANKS)
    distributed.init_process_group(_backend(device), store=store, rank=rank, world_size=_RANKS)
    total = context.put(_share(rank))
    distributed.all_reduce(total)
    torch.save(context.fetch(total), Path(folder) / f"{rank}.pt")
    distributed.destroy_process_group()
