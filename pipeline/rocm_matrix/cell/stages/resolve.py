"""The `resolve` stage: choosing the cell's wheel set, or reading the lock that was made for it."""

from __future__ import annotations

from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.state import CellRun
from rocm_matrix.errors import NoVerdict, Unavailable
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.results import CellResult
from rocm_matrix.records.stages import RESOLVE
from rocm_matrix.records.storage import LOCK, RESULT, cell_folder, read_json, write_json
from rocm_matrix.text import human_size
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.net.progress import Say
from rocm_matrix.wheels.select.folder import folder_contents
from rocm_matrix.wheels.select.locking import contradicted_pins, lock_cell


def resolve(run: CellRun) -> Lock:
    """Get the cell's lock, and record it."""
    with run.stage(RESOLVE) as passed:
        lock = find_lock(run.cell, run.wheels_gfx, run.job, run.clients, run.progress.say)
        record_lock(run, lock)
        passed(_summary(lock))
    for note in lock.notes:
        run.note(note)
    return lock


def record_lock(run: CellRun, lock: Lock) -> None:
    """Put a lock into the cell's folder and into its result."""
    write_json(run.folder / LOCK, lock)
    run.recorder.update(lock=lock, release=lock.release, packages=lock.packages)


def find_lock(cell: Cell, wheels_gfx: str, job: Job, clients: Clients, say: Say) -> Lock:
    """Read the lock that the job names, or else choose a set for the target whose code the GPU loads."""
    source = job.local_source(cell)
    # Another host's lock names paths that mean nothing here, so only a wheelhouse can stand for a local source.
    locks = job.wheelhouse if source else job.locks
    if locks:
        return _read_lock(locks, cell)

    cell = replace(cell, gfx=wheels_gfx)
    if source is None:
        return lock_cell(cell, clients, say)
    folder = Path(source.wheels)
    if not folder.is_dir():
        raise NoVerdict(f"{folder} is not a folder. Fix the source's `wheels`, or give it a `build` command.")
    if job.action == "audit":
        return folder_contents(cell, folder, clients)
    return lock_cell(cell, clients, say, folder)


def _read_lock(locks: Path, cell: Cell) -> Lock:
    folder = cell_folder(locks, cell.id)
    if (folder / LOCK).exists():
        lock = read_json(folder / LOCK, Lock)
        if lock.cell != cell.id or not lock.files:
            raise NoVerdict(f"{folder / LOCK} is not this cell's lock. Lock the cell again.")
        contradictions = "; ".join(contradicted_pins(cell, lock))
        if contradictions:
            raise NoVerdict(f"{folder / LOCK} contradicts the cell's pins: {contradictions}. Lock the cell again.")
        return lock
    if (folder / RESULT).exists():
        earlier = read_json(folder / RESULT, CellResult)
        if earlier.status == "unavailable":
            raise Unavailable(earlier.reason)
    raise NoVerdict(f"{locks} has no lock for this cell. Make it with `rocm-matrix lock`, with the same options.")


def _summary(lock: Lock) -> str:
    first = lock.files[0]
    summary = f"{first.name} {first.version}: {len(lock.files)} files"
    size = sum(file.size or 0 for file in lock.files)
    if size:
        summary += f", {human_size(size)}"
    return summary
