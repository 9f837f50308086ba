"""Keeping an output folder's earlier runs, each whole, in `earlier-runs/RUN`.

A failure must stay in the evidence, so a run that has one is never removed. Of the others, the newest few are kept.
"""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from rocm_matrix.results import junit_folder, storage
from rocm_matrix.results.search import OWN_RESULTS, find_results, read_file
from rocm_matrix.results.storage import REPORT_FILES
from rocm_matrix.util.files import rename_patiently

_MOST_KEPT = 10
# Marks an old run that has a failure, so that its results need not be read again.
_HAS_FAILURE = ".has-failure"
_RUN_NAME = re.compile(r"[0-9]{8}T[0-9]+-[0-9a-f]+")


def keep_run(out: Path, name: str, cell_ids: Iterable[str], *, new_run: str, leave_locks: bool) -> Path | None:
    """Move the folder's reports and these cells out of a new run's way. Gives their new folder, if there were any."""
    present = [file for file in (*REPORT_FILES, OWN_RESULTS) if (out / file).is_file()]
    present += [str(path.relative_to(out)) for path in junit_folder.own_files(out)]
    has_plan = (out / storage.PLAN).is_file()
    present += [folder for folder in (storage.BEFORE, storage.AFTER) if _is_earlier_check(out / folder, new_run)]
    if not present and not has_plan:
        return None
    target = _unused_folder(out, name)
    for file in present:
        (target / file).parent.mkdir(exist_ok=True)
        rename_patiently(out / file, target / file)
    if has_plan:
        shutil.copyfile(out / storage.PLAN, target / storage.PLAN)
    _move_cells(out, target, cell_ids, leave_locks=leave_locks)
    _prune(out / storage.EARLIER_RUNS)
    return target


def _is_earlier_check(folder: Path, new_run: str) -> bool:
    """Say whether a folder holds what an earlier `setup` found in the user's environment."""
    if not (folder / storage.PLAN).is_file():
        return False
    plan = read_file(folder / storage.PLAN)
    return plan.action == "check" and plan.run < new_run  # Run ids sort by time.


def keep_cells(out: Path, name: str, cell_ids: Iterable[str], *, leave_locks: bool) -> None:
    """Move the results of cells that a resumed run is about to run again."""
    _move_cells(out, _unused_folder(out, name), cell_ids, leave_locks=leave_locks)


def _unused_folder(out: Path, name: str) -> Path:
    """Make a folder named after a run. A run id comes from a file, so it is not trusted as a path."""
    if not _RUN_NAME.fullmatch(name):
        name = "run"
    folder = out / storage.EARLIER_RUNS / name
    number = 1
    while folder.exists():
        number += 1
        folder = folder.with_name(f"{name}-{number}")
    folder.mkdir(parents=True)
    return folder


def _move_cells(out: Path, target: Path, cell_ids: Iterable[str], *, leave_locks: bool) -> None:
    present = {path.name for path in (out / storage.CELLS).glob("*")}
    for cell_id in present.intersection(cell_ids):
        source = storage.cell_folder(out, cell_id)
        destination = storage.cell_folder(target, cell_id)
        destination.parent.mkdir(exist_ok=True)
        if not leave_locks:
            with contextlib.suppress(OSError):  # On Windows, a log that is open somewhere holds its folder in place.
                source.rename(destination)
                continue
        shutil.copytree(source, destination, symlinks=True)


def _prune(earlier_runs: Path) -> None:
    """Remove the oldest of the runs that have no failure. A folder that someone else put here stays."""
    runs = sorted(folder for folder in earlier_runs.iterdir() if _RUN_NAME.match(folder.name))
    for folder in runs[:-_MOST_KEPT]:
        marker = folder / _HAS_FAILURE
        if marker.exists():
            continue
        if _has_failure(folder):
            marker.touch()
        else:
            shutil.rmtree(folder, ignore_errors=True)


def _has_failure(folder: Path) -> bool:
    sources = find_results(folder, None).values()
    return any(cell.status == "failed" for source in sources for cell in source.cells)
