"""The `download` stage: getting a lock's files into the store or a wheelhouse, and the next cell's meanwhile."""

from __future__ import annotations

import functools
import shutil
import threading

from rocm_matrix.cell.stages.host import apply_findings
from rocm_matrix.cell.stages.resolve import find_lock, record_lock
from rocm_matrix.cell.state import CellRun, RunContext
from rocm_matrix.host import visibility
from rocm_matrix.host.findings import cell_findings, disk_finding
from rocm_matrix.host.findings.release import missing_rocm_error
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.results.check_id import DOWNLOAD
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.storage import LOCK, cell_folder, write_json
from rocm_matrix.util.files import write_atomically
from rocm_matrix.util.live import NoProgress
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.fetch import Fetched, fetch, fill_wheelhouse, is_on_disk
from rocm_matrix.wheels.pylock import format_pylock

#: The download, and its unpacked copy, must leave room for the running cell.
_ROOM_FACTOR = 4


def for_audit(run: CellRun, lock: Lock) -> Fetched:
    """Download the files, which will be read where they are."""
    with run.stage(DOWNLOAD):
        return fetch_files(run, lock, extra_space=0, rehash=True)


def into_wheelhouse(run: CellRun, lock: Lock) -> None:
    """Copy the files and their lock into the wheelhouse, if `--download` names one."""
    wheelhouse = run.job.download
    if wheelhouse is None:
        return
    with run.stage(DOWNLOAD) as passed:
        fetched = fetch_files(run, lock, extra_space=1, rehash=True)
        fill_wheelhouse(fetched, wheelhouse)
        write_json(cell_folder(wheelhouse, run.cell.id) / LOCK, fetched.lock)
        passed(f"{len(lock.files)} files in {wheelhouse}")


def fetch_files(run: CellRun, lock: Lock, *, extra_space: float, rehash: bool = False) -> Fetched:
    """Get the files, and record the lock with their hashes.

    `extra_space` is the disk space that the caller needs besides, as a multiple of the files' size. `rehash` is for
    callers that do not install the files, and so would not notice damage to a stored one.
    """
    _require_disk_space(run, lock, extra_space)
    progress = run.progress.download()
    fetched = fetch(lock, run.clients, run.progress.say, run.job.wheelhouse, progress=progress, rehash=rehash)
    record_lock(run, fetched.lock)
    write_atomically(run.folder / "pylock.toml", format_pylock(fetched.lock.installed))
    return fetched


def bytes_to_download(lock: Lock, clients: Clients) -> int:
    """Return the size of a lock's files that are not on this host yet."""
    return sum(file.size or 0 for file in lock.files if not is_on_disk(file, clients))


def _require_disk_space(run: CellRun, lock: Lock, extra_space: float) -> None:
    cache = run.job.cache
    size = bytes_to_download(lock, run.clients)
    needed = size * extra_space
    if not run.job.wheelhouse:
        needed += size
    finding = disk_finding(shutil.disk_usage(cache).free, int(needed), cache)
    if finding:
        apply_findings(run, [finding])


def prefetch_next(run: CellRun) -> None:
    """Start on the files of the cell after this one. Whatever goes wrong is left for that cell to meet and report."""
    context = run.context
    cell = context.cell_after(run.cell)
    if cell and cell.source is None and not run.job.wheelhouse:
        context.background.start(cell.id, functools.partial(_prefetch, cell, context))


def expected_lock(cell: Cell, context: RunContext, clients: Clients) -> Lock | None:
    """Give the lock that a cell will install, or None if a fault of the host will stop it before its download."""
    host = context.host
    if any(finding.severity == "error" for finding in cell_findings(host, cell, None)):
        return None
    posing_as = visibility.runs_as(cell.gfx, host.gpus, host.env | cell.env)
    lock = find_lock(cell, posing_as or cell.gfx, context.job, clients, _say_nothing)
    if missing_rocm_error(host, lock.packages.get("torch", ""), lock.release, cell.env):
        return None
    return lock


def _prefetch(cell: Cell, context: RunContext, cancelled: threading.Event) -> None:
    lock = expected_lock(cell, context, context.clients)
    if lock is None:
        return
    if _ROOM_FACTOR * bytes_to_download(lock, context.clients) < shutil.disk_usage(context.job.cache).free:
        fetch(lock, context.clients, _say_nothing, progress=NoProgress(), cancelled=cancelled)


def _say_nothing(_line: str) -> None:
    pass
