"""What the cells of a run share within one process."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

from rocm_matrix.cell.background import BackgroundTasks
from rocm_matrix.cell.checksums import guarded_bytecode
from rocm_matrix.cell.job import Job
from rocm_matrix.host.facts import describe_host
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.host import Host
from rocm_matrix.wheels.cache_lock import in_use
from rocm_matrix.wheels.clients import Clients


class RunContext:
    """A job, its network clients and the facts of this host. The cache counts as in use until `close`."""

    def __init__(self, job: Job, *, labelled: bool = False, queue: Sequence[Cell] = ()) -> None:
        """`labelled` starts each line of progress with its cell's id, for cells that run at once.

        `queue` lists cells that will run one after another, so that each can fetch the files of the next.
        """
        self.job = job
        self.labelled = labelled
        self.clients = Clients(job.matrix.catalog, job.cache, job.scratch)
        self.background = BackgroundTasks()
        self._next_cells = {cell.id: following for cell, following in itertools.pairwise(queue)}
        self._guarded: set[Path] = set()
        self._cleanup = contextlib.ExitStack()
        self._cleanup.enter_context(in_use(job.cache))
        self._cleanup.callback(self.background.close)

    @functools.cached_property
    def host(self) -> Host:
        return describe_host(self.job.cache)

    def cell_after(self, cell: Cell) -> Cell | None:
        """Give the cell that will run next, if that is known."""
        return self._next_cells.get(cell.id)

    def guard_bytecode(self, folder: Path) -> None:
        """Rid a folder of damaged bytecode now, and record what it holds when the run ends."""
        if folder not in self._guarded:
            self._guarded.add(folder)
            self._cleanup.enter_context(guarded_bytecode(folder))

    def close(self) -> None:
        self._cleanup.close()
