"""Downloading the next cell's files while this cell's checks run."""

from __future__ import annotations

import functools
import shutil
import threading

from rocm_matrix.cell.context import RunContext
from rocm_matrix.cell.stages.download import bytes_to_download
from rocm_matrix.cell.stages.resolve import find_lock
from rocm_matrix.cell.state import CellRun
from rocm_matrix.host import override
from rocm_matrix.host.findings import cell_findings
from rocm_matrix.host.findings.release import missing_rocm_error
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.lock import Lock
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.fetch import fetch
from rocm_matrix.wheels.net.progress import NoProgress

#: The download, and its unpacked copy, must leave room for the running cell.
_ROOM_FACTOR = 4


def start_next(run: CellRun) -> None:
    """Start on the files of the cell after this one. Whatever goes wrong is left for that cell to meet and report."""
    context = run.context
    cell = context.cell_after(run.cell)
    if cell and cell.source is None and not run.job.wheelhouse:
        context.background.start(cell.id, functools.partial(_fetch_files, cell, context))


def expected_lock(cell: Cell, context: RunContext, clients: Clients) -> Lock | None:
    """Give the lock that a cell will install, or None if a fault of the host will stop it before its download."""
    host = context.host
    if any(finding.severity == "error" for finding in cell_findings(host, cell, None)):
        return None
    posing_as = override.runs_as(cell.gfx, host.gpus, host.env | cell.env)
    lock = find_lock(cell, posing_as or cell.gfx, context.job, clients, _say_nothing)
    if missing_rocm_error(host, lock.packages.get("torch", ""), lock.release, cell.env):
        return None
    return lock


def _fetch_files(cell: Cell, context: RunContext, cancelled: threading.Event) -> None:
    lock = expected_lock(cell, context, context.clients)
    if lock is None:
        return
    if _ROOM_FACTOR * bytes_to_download(lock, context.clients) < shutil.disk_usage(context.job.cache).free:
        fetch(lock, context.clients, _say_nothing, progress=NoProgress(), cancelled=cancelled)


def _say_nothing(_line: str) -> None:
    pass
