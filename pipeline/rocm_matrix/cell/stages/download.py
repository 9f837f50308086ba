"""The `download` stage: getting a lock's files into the store, or into a wheelhouse."""

from __future__ import annotations

import shutil

from rocm_matrix.cell.stages.host import apply_findings
from rocm_matrix.cell.stages.resolve import record_lock
from rocm_matrix.cell.state import CellRun
from rocm_matrix.files import write_atomically
from rocm_matrix.host.findings import disk_finding
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.stages import DOWNLOAD
from rocm_matrix.records.storage import LOCK, cell_folder, write_json
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.fetch import Fetched, fetch, fill_wheelhouse, is_on_disk
from rocm_matrix.wheels.pylock import format_pylock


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
