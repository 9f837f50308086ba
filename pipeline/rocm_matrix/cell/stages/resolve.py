"""The `build` and `resolve` stages: making a local source's wheels, and choosing the cell's set or reading its lock."""

from __future__ import annotations

import shlex
import shutil
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.command import run_as_check
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.project.requirements import sdk_extras
from rocm_matrix.cell.state import CellRun
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.local import torch_versions
from rocm_matrix.matrix.schema import LocalSource
from rocm_matrix.results.check_id import BUILD, RESOLVE
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.storage import LOCK, RESULT, cell_folder, read_json, write_json
from rocm_matrix.results.types import CellResult, Check
from rocm_matrix.util.errors import NoVerdict, Unavailable
from rocm_matrix.util.files import short_digest, write_atomically
from rocm_matrix.util.interrupt import locked
from rocm_matrix.util.live import Say
from rocm_matrix.util.text import human_size
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.select.locking import contradicted_pins, folder_contents, lock_cell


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
    run.draft.lock = lock
    run.draft.release = lock.release
    run.draft.packages = lock.packages


def find_lock(cell: Cell, wheels_gfx: str, job: Job, clients: Clients, say: Say) -> Lock:
    """Read the lock that the job names, or else choose a set for the target whose code the GPU loads."""
    source = job.local_source(cell)
    # Another host's lock names paths that mean nothing here, so only a wheelhouse can stand for a local source.
    locks = job.wheelhouse if source else job.locks
    if locks:
        return _read_lock(locks, cell)

    cell = replace(cell, gfx=wheels_gfx, sdk_extras=sdk_extras(job.project.requirements, job.matrix.folder))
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


def build_if_needed(run: CellRun) -> None:
    """Run the source's build command if its wheels are missing or `--rebuild` asks. Cells share one build."""
    job = run.job
    source = job.local_source(run.cell)
    if source is None or not source.build or job.no_build or job.wheelhouse:
        return
    key = short_digest(f"{source.wheels} {source.build}")
    # A build that failed half-way may have left a torch behind, without the rest.
    unfinished = job.cache / "builds" / key
    built_in_this_run = job.scratch / "built" / key
    with locked(unfinished.with_suffix(".lock"), lambda: run.progress.say("waiting for another cell's build")):
        missing = unfinished.exists() or not _has_torch(source, run.cell)
        asked = job.rebuild and not built_in_this_run.exists()
        if not (missing or asked):
            return
        write_atomically(unfinished, source.wheels)
        check = _build(run, source)
        if check.status == "passed":
            unfinished.unlink()
            write_atomically(built_in_this_run, "")
    run.require(check)


def _has_torch(source: LocalSource, cell: Cell) -> bool:
    return bool(torch_versions(Path(source.wheels), cell.os, cell.python, cell.torch))


def _build(run: CellRun, source: LocalSource) -> Check:
    cell = run.cell
    Path(source.wheels).mkdir(parents=True, exist_ok=True)
    shown = shlex.join(source.build)
    run.progress.say(f"building: {shown}")
    cwd = run.job.matrix.folder
    program, *arguments = source.build
    is_bare_name = Path(program).name == program
    command = [shutil.which(program if is_bare_name else str(cwd / program)) or program, *arguments]
    with run.step(BUILD):
        variables = run.job.variables | source.env
        check = run_as_check(BUILD, command, variables, source.build_timeout, cwd, shown=shown).check
    if check.status == "failed":
        return replace(check, message=f"build {check.message}")
    if check.status == "passed" and not _has_torch(source, cell):
        wanted = f"a torch wheel for {cell.os} and Python {cell.python} in {source.wheels}"
        return replace(check, status="failed", message=f"build command failed to leave {wanted}")
    return check
