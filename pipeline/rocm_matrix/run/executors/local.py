"""Running cells on this host, one after another or several at once."""

from __future__ import annotations

import contextlib
import functools
import queue
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.pipeline import run_cell
from rocm_matrix.cell.stages.download import expected_lock
from rocm_matrix.cell.state import RunContext
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.results.lock import LockedFile
from rocm_matrix.results.types import CellResult
from rocm_matrix.run.output import Run
from rocm_matrix.run.plan import Plan, planned_result, wanted_gpus, why_not_by_default, why_not_here
from rocm_matrix.util import live, threads
from rocm_matrix.util.errors import Unavailable
from rocm_matrix.util.interrupt import STOP
from rocm_matrix.util.text import count, human_size
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.fetch import is_on_disk

# Enough to end a worker and write a result. A thread that is still blocked on a socket then is left behind.
_WIND_DOWN_SECONDS = 12
_MOST_SECONDS = 30


def plan(job: Job, cells: Sequence[Cell]) -> Plan:
    """Skip the cells that this host cannot run. Only `run` needs the cell's GPU and OS."""
    if job.action != "run":
        return Plan([planned_result(cell, job, None) for cell in cells], ())
    gpus = detect_gpus()
    planned = []
    for cell in cells:
        skip = why_not_here(cell, job.named, gpus)
        if skip is None and len(cells) > 1:  # Nox may have picked a single cell by its name.
            skip = why_not_by_default(cell, job)
        planned.append(planned_result(cell, job, skip))
    return Plan(planned, wanted_gpus(cells, job.named, gpus))


def execute(run: Run, cells: Mapping[str, Cell], at_once: int) -> None:
    """Run the pending cells. They mostly wait, for downloads, uv and the GPU's lock, so threads are enough."""
    pending = run.pending
    waiting: queue.SimpleQueue[tuple[int, CellResult]] = queue.SimpleQueue()
    for numbered in enumerate(pending, 1):
        waiting.put(numbered)

    def work() -> None:
        with contextlib.suppress(KeyboardInterrupt, queue.Empty):
            while not STOP.is_set():
                place, planned = waiting.get_nowait()
                sys.stderr.write(f"[{place}/{len(pending)}] {planned.id}\n")
                run.record(run_cell(cells[planned.id], planned, context))

    # Cells that run at once already download while others use the GPU.
    in_turn = [cells[planned.id] for planned in pending] if at_once == 1 else []
    context = RunContext(run.job, labelled=at_once > 1, queue=in_turn)
    with contextlib.closing(context), contextlib.suppress(KeyboardInterrupt):
        announce_download([cells[planned.id] for planned in pending], context)
        if at_once == 1:
            work()
        else:
            _in_threads(work, min(at_once, len(pending)))


def _in_threads(work: Callable[[], None], count: int) -> None:
    """Call `work` in several threads, and wait for them. Ctrl-C ends them all."""
    sysconfig.get_config_vars()  # Before Python 3.12, a thread can see these half-filled. Finding uv needs them.
    threads = [threading.Thread(target=work, daemon=True) for _ in range(count)]
    try:
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            time.sleep(0.05)  # Unlike a join, this can be interrupted on Windows.
    except KeyboardInterrupt:
        STOP.set()
        deadline = time.monotonic() + _WIND_DOWN_SECONDS
        for thread in threads:
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))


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
