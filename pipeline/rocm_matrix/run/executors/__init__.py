"""Where the cells of a run are carried out. An executor is a module with the two functions of `Executor`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rocm_matrix.cell.job import Job
    from rocm_matrix.matrix.cell import Cell
    from rocm_matrix.run.output import Run
    from rocm_matrix.run.plan import Plan

#: The choices of `--executor`, and their modules. They are imported on use, so that listing cells stays quick.
EXECUTORS = {
    "local": "rocm_matrix.run.executors.local",
    "slurm": "rocm_matrix.run.executors.slurm",
}


class Executor(Protocol):
    def plan(self, job: Job, cells: Sequence[Cell]) -> Plan:
        """Say which of the cells this executor can run. Raises UsageError if it cannot be used here at all."""

    def execute(self, run: Run, cells: Mapping[str, Cell], at_once: int) -> None:
        """Run each of `run.pending`, which leaves its result in its folder. After Ctrl-C, stop them and return."""
