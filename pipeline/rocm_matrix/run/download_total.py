"""Telling someone at a terminal how much all the cells of a run will download, before the first one starts."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence

from rocm_matrix.cell.context import RunContext
from rocm_matrix.cell.stages.prefetch import expected_lock
from rocm_matrix.errors import Unavailable
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.lock import LockedFile
from rocm_matrix.report import live
from rocm_matrix.report.wording import count
from rocm_matrix.text import human_size
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.fetch import is_on_disk
from rocm_matrix.wheels.net import threads

_MOST_SECONDS = 30


def announce_download(cells: Sequence[Cell], context: RunContext) -> None:
    """Print the total download of several cells. A single cell states its own."""
    job = context.job
    if job.action != "run" or len(cells) < 2 or job.wheelhouse or not live.is_live():
        return
    # Clients of its own, so that the cells inherit neither an error from now nor signed links that have expired.
    clients = Clients(job.matrix.catalog, job.cache, job.scratch / "total")
    lookups = [threads.start(functools.partial(_missing_files, cell, context, clients)) for cell in cells]
    deadline = time.monotonic() + _MOST_SECONDS
    sizes: dict[str, int | None] = {}
    uncounted = 0
    with live.spinner("adding up the downloads"):
        for lookup in lookups:
            # Whatever went wrong is left for that cell to meet and report.
            if threads.finishes_within(lookup, deadline - time.monotonic()) and lookup.exception() is None:
                sizes |= {file.url: file.size for file in lookup.result()}
            else:
                uncounted += 1
    if sizes:
        live.print_line(describe_total(list(sizes.values()), uncounted))


def describe_total(sizes: Sequence[int | None], uncounted_cells: int) -> str:
    """Say how much will be downloaded. `sizes` has an entry for each file, which is None if its server tells none."""
    total = human_size(sum(size or 0 for size in sizes))
    if uncounted_cells or None in sizes:
        total = f"at least {total}"
    text = f"This run downloads {total} in {count(len(sizes), 'file')}."
    if uncounted_cells:
        text += f" That leaves out {count(uncounted_cells, 'cell')} not yet resolved."
    return text


def _missing_files(cell: Cell, context: RunContext, clients: Clients) -> list[LockedFile]:
    try:
        lock = expected_lock(cell, context, clients)
    except Unavailable:
        return []
    return [file for file in lock.files if not is_on_disk(file, clients)] if lock else []
