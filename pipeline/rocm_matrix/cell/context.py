"""What the cells of a run share within one process."""

from __future__ import annotations

import contextlib
import functools

from rocm_matrix.cell.job import Job
from rocm_matrix.host.facts import describe_host
from rocm_matrix.records.host import Host
from rocm_matrix.wheels.cache_lock import in_use
from rocm_matrix.wheels.clients import Clients


class RunContext:
    """A job, its network clients and the facts of this host. The cache counts as in use until `close`."""

    def __init__(self, job: Job, *, labelled: bool = False) -> None:
        """`labelled` starts each line of progress with its cell's id, for cells that run at once."""
        self.job = job
        self.labelled = labelled
        self.clients = Clients(job.matrix.catalog, job.cache, job.scratch)
        self._cleanup = contextlib.ExitStack()
        self._cleanup.enter_context(in_use(job.cache))

    @functools.cached_property
    def host(self) -> Host:
        return describe_host(self.job.cache)

    def close(self) -> None:
        self._cleanup.close()
