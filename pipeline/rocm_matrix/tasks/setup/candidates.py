"""Which wheel sets `setup` tries, and in what order."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.analysis.evidence import serves
from rocm_matrix.cell.job import Job
from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.host.detect import detect_gpus, host_targets
from rocm_matrix.matrix.cell import CPU, LOCAL, REFERENCE, Cell
from rocm_matrix.records import storage
from rocm_matrix.records.evidence import ran
from rocm_matrix.records.results import CellResult, Results
from rocm_matrix.run.plan import why_not_by_default, why_not_here
from rocm_matrix.run.selection import CellOptions, Selection, select
from rocm_matrix.wheels.environment import Environment

_RUNS_REMEMBERED = 20


def select_for(chosen: CellOptions, environment: Environment | None) -> Selection:
    """Choose the cells of one target that this host can run, for the environment's Python if there is one."""
    if environment and not chosen.python:
        chosen = replace(chosen, python=(environment.python,))
    selection = select(chosen)
    cells = selection.cells
    if environment and cells:
        cells = [cell for cell in cells if cell.python == environment.python]
        if not cells:
            raise UsageError(
                f"--python: {environment.interpreter} is Python {environment.python}. "
                "Leave out --python, or name a new folder with --env."
            )
    # The CPU cell is a control. It is an answer only for one who asks for it.
    if REFERENCE not in chosen.channel and CPU not in selection.named:
        cells = [cell for cell in cells if cell.channel != REFERENCE]
    gpus = detect_gpus()
    runnable = [cell for cell in cells if why_not_here(cell, selection.named, gpus) is None]
    if not runnable:
        raise NoVerdict(_why_none(cells, selection.named))
    available = [cell.gfx for cell in runnable]
    target = next(gfx for gfx in (*selection.named, *host_targets(gpus), *available) if gfx in available)
    return selection._replace(cells=[cell for cell in runnable if cell.gfx == target], named=(target,))


def _why_none(cells: Sequence[Cell], named: Sequence[str]) -> str:
    gpus = detect_gpus()
    if not gpus:
        return "no AMD GPU was found. See `rocm-matrix doctor`. For the CPU, add --channel reference."
    reason = why_not_here(cells[0], named, gpus) if cells else "the options choose no cell for this host's GPU"
    return f"there is no wheel set to try: {reason}. See `rocm-matrix list` and `rocm-matrix doctor`."


def in_order(cells: Sequence[Cell], job: Job) -> list[Cell]:
    """Put the likeliest first: a set that served here before, then releases, and last a set that failed here.

    Sets that rank alike stay in the order of the options or the matrix file.
    """
    last_results = _last_results(job.cache)
    channels = job.matrix.catalog.channels

    def rank(cell: Cell) -> tuple[bool, bool, bool]:
        last = last_results.get(cell.id)
        served = last is not None and serves(last, job.settings.uses)
        failed = last is not None and last.status == "failed" and not served
        is_release = cell.channel == LOCAL or (cell.channel in channels and channels[cell.channel].stage == "release")
        return not served, failed, not is_release

    wanted = [cell for cell in cells if why_not_by_default(cell, job) is None]
    return sorted(wanted or cells, key=rank)


def _last_results(cache: Path) -> dict[str, CellResult]:
    last = {}
    for path in storage.history(cache)[-_RUNS_REMEMBERED:]:
        with contextlib.suppress(UsageError):  # A damaged file only costs the order.
            last.update({cell.id: cell for cell in storage.read_json(path, Results).cells if ran(cell)})
    return last
