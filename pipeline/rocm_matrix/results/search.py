"""Finding the result files under a path. A file that cannot be read becomes a cell with an error."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.matrix.cell import NO_RELEASE, Point
from rocm_matrix.results import storage
from rocm_matrix.results.types import SCHEMA, UNKNOWN_GPU, CellResult, Results, result_for
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import short_digest

#: The channel of the cell that stands for a file that could not be read.
UNREADABLE = "unreadable"
#: Where a run's own results go when a merge is written to its folder.
OWN_RESULTS = "results.own.json"


class _Unreadable(Results, frozen=True, kw_only=True):
    """What stands for a file that could not be read."""


def find_results(path: Path, rewriting: Path | None) -> dict[Path, Results]:
    """Read a results file, or every output folder under a folder. An earlier merge in `rewriting` is left out."""
    if not path.is_dir():
        return {path.resolve(): read_file(path)}
    found = {}
    unlisted: list[OSError] = []
    for name, subfolders, files in os.walk(path, onerror=unlisted.append):
        folder = Path(name)
        is_outdated = rewriting is not None and folder != path and folder.resolve() == rewriting.resolve()
        in_folder = {file.resolve(): source for file, source in _read_folder(folder, files, is_outdated)}
        subfolders[:] = _worth_searching(subfolders, files, is_output=bool(in_folder))
        found.update(in_folder)
    for error in unlisted:
        found[Path(error.filename)] = _unreadable(Path(error.filename), f"{error.filename}: {error.strerror}")
    return found


def find_replaced(path: Path) -> list[CellResult]:
    """Read the cells of the runs that later ones have replaced, in every output folder under a path."""
    sources: list[Results] = []
    if path.name == storage.RESULTS and path.with_name(storage.EARLIER_RUNS).is_dir():
        sources += find_results(path.with_name(storage.EARLIER_RUNS), None).values()
    for name, subfolders, files in os.walk(path):
        if storage.EARLIER_RUNS in subfolders:
            sources += find_results(Path(name, storage.EARLIER_RUNS), None).values()
        subfolders[:] = _worth_searching(subfolders, files, is_output=storage.PLAN in files)
    return [cell for source in sources for cell in source.all_cells]


def read_file(path: Path) -> Results:
    """Read the results of a run or of one cell."""
    try:
        if path.name != storage.RESULT:
            return storage.read_json(path, Results)
        cell = storage.read_json(path, CellResult)
        return Results(schema=SCHEMA, cells=(cell,), run=cell.run, started=cell.started)
    except UsageError as error:
        return _unreadable(path, str(error))


def is_merge(source: Results) -> bool:
    """Say whether `report` wrote these results."""
    return source.action == "report" and not isinstance(source, _Unreadable)


def unreadable_id(path: Path) -> str:
    """Give the id of the cell that stands for this file while it cannot be read."""
    return f"{UNREADABLE}-{short_digest(str(path.resolve()))[:8]}"


def _worth_searching(subfolders: Sequence[str], files: Sequence[str], *, is_output: bool) -> list[str]:
    if "pyvenv.cfg" in files:
        return []
    left_out = [".git", storage.EARLIER_RUNS]
    if is_output:
        left_out.append(storage.CELLS)  # A project's own files are there, under any name.
    return sorted(name for name in subfolders if name not in left_out)


def _read_folder(folder: Path, files: Sequence[str], is_outdated: bool) -> Iterator[tuple[Path, Results]]:
    """Read what the latest run left in one output folder, whether it ended or was killed."""

    def read_if_present(name: str) -> Results | None:
        return read_file(folder / name) if name in files else None

    final_name = storage.RESULTS
    final = read_if_present(final_name)
    plan = read_if_present(storage.PLAN)
    if final and is_outdated and is_merge(final):
        final_name = OWN_RESULTS
        final = read_if_present(final_name)

    if plan and (final is None or plan.run > final.run):
        if final and final.action == "report":  # Any other is a leftover of an earlier run.
            yield folder / final_name, final
        yield folder / storage.PLAN, storage.collect(folder, plan)
        return
    if final:
        is_own_run = plan is not None and plan.run == final.run and not is_merge(final)
        if is_own_run and not all(cell.finished for cell in final.cells):
            final = storage.collect(folder, final)  # A resumed run may have got further, and then been killed.
        yield folder / final_name, final
    if not final or not final.run:
        for file in sorted(folder.glob(f"{storage.CELLS}/*/{storage.RESULT}")):
            yield file, read_file(file)


def _unreadable(path: Path, problem: str) -> Results:
    point = Point(id=unreadable_id(path), rocm=NO_RELEASE, channel=UNREADABLE, gfx=UNKNOWN_GPU, os="", python="")
    cell = replace(result_for(point, "error", f"unreadable result: {problem}"), action="report")
    return _Unreadable(schema=SCHEMA, cells=(cell,), action="report")
