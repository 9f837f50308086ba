"""A process whose GPU has nothing to do must leave the CPU alone too."""

from __future__ import annotations

import time

from ..context import CheckContext
from ..lazy import torch
from ..outcomes import Caveat, Metrics, diagnosis
from ..registry import check

_PAUSE_SECONDS = 0.15
#: Sound libraries spin for a moment after their work, so the cores must stay busy through so many pauses.
_PAUSES = 10
#: A thread that spins uses one whole core, or less on a host that is overloaded.
_MOST_CORES = 0.25
_SPINNING = diagnosis(
    kind="idle-spin",
    cause="A thread of this build's runtime polls without sleeping, so each program keeps a CPU core busy and hot.",
    fix="Results are not affected. Close such programs when they are not in use, or try a build of another torch.",
)


@check("idle", gpus=1, advisory=True)
def idle(context: CheckContext) -> Metrics:
    """Launch a kernel, and measure the CPU time that this process uses while it sleeps."""
    context.put(torch.ones(256)).add_(1)
    context.synchronize()
    measured = []
    for _ in range(_PAUSES):
        measured.append(_busy_cores())
        if measured[-1] <= _MOST_CORES:
            return {"busy_cores": measured[-1]}
    cores = min(measured)
    raise Caveat(f"the process uses {cores:.0%} of a CPU core while the GPU is idle", {"busy_cores": cores} | _SPINNING)


def _busy_cores() -> float:
    used, began = time.process_time(), time.perf_counter()
    time.sleep(_PAUSE_SECONDS)
    return (time.process_time() - used) / (time.perf_counter() - began)
