"""Reading the results of many runs and hosts as one. Merging a merge again changes nothing."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.errors import UsageError
from rocm_matrix.files import short_digest, write_atomically
from rocm_matrix.matrix.cell import NO_RELEASE, Point, is_amd
from rocm_matrix.records import storage
from rocm_matrix.records.results import (
    SCHEMA,
    UNKNOWN_GPU,
    CellResult,
    Results,
    is_run,
    mark_incomplete,
    ran,
    result_for,
)

#: The channel of the cell that stands for a file that could not be read.
UNREADABLE = "unreadable"
_OWN = "results.own.json"


class _Unreadable(Results, frozen=True, kw_only=True):
    """What stands for a file that could not be read."""


def read_results(paths: Sequence[Path], *, missing_ok: bool = False, rewriting: Path | None = None) -> Results:
    """Each path is a results file, an output folder, or a folder with such folders at any depth.

    `rewriting` is where the merge will go. An earlier merge there is left out unless it is one of the paths,
    or yesterday's pass would stand in for a host that did not report today.
    """
    sources: dict[Path, Results] = {}
    for path in paths:
        found = dict(_search(path, rewriting)) if path.exists() else {}
        if not found and not missing_ok:
            problem = f"holds no {storage.RESULTS}" if path.exists() else "no such file or folder"
            raise UsageError(f"{path}: {problem}. Give the --out folder of a run, or a folder of such folders.")
        sources |= found
    # An earlier merge still tells of a damaged file that has since been copied again.
    mended = {_unreadable_id(path) for path, source in sources.items() if source.action != "report"}
    merged = merge(sources.values())
    return replace(merged, cells=tuple(cell for cell in merged.cells if cell.id not in mended))


def set_aside(out: Path) -> None:
    """Before a merge replaces a run's own results.json, or a damaged one, keep it where the next merge finds it."""
    path = out / storage.RESULTS
    if path.is_file() and not _is_merge(_read_file(path)):
        write_atomically(out / _OWN, path.read_bytes())


def merge(sources: Iterable[Results]) -> Results:
    runs = sorted(sources, key=lambda source: source.run)
    wanted = {gpu for source in runs for gpu in _wanted(source)}
    by_id: dict[str, list[CellResult]] = {}
    for source in runs:
        for cell in source.cells:
            if cell not in by_id.setdefault(cell.id, []):
                by_id[cell.id].append(cell)
    cells = []
    for name in sorted(by_id):
        rivals = sorted(by_id[name], key=lambda cell: (owner(cell), cell.run, cell.action, cell.status, cell.reason))
        cells += [
            cell
            for cell in rivals
            if _gpu_of(cell.gfx, cell) in wanted or not any(_gives_way(cell, other) for other in rivals)
        ]
    matrices = {source.matrix for source in runs if source.matrix}
    return Results(
        schema=SCHEMA,
        cells=tuple(cells),
        action="report",
        run=runs[-1].run if runs else "",
        started=max((source.started for source in runs if source.started), default=None),
        matrix=matrices.pop() if len(matrices) == 1 else None,
        wanted=tuple(sorted(wanted)),
    )


def expect(results: Results, cells: Iterable[tuple[Point, bool]]) -> Results:
    """Add an error for each cell that never reported. Where its flag is set, only a run's outcome is a report."""
    expected = {cell.id: (cell, must_run) for cell, must_run in cells}
    reported = tuple(cell for cell in results.cells if cell.incomplete != "never-reported" or cell.id not in expected)
    seen = {cell.id for cell in reported}
    attempted = {cell.id for cell in reported if is_run(cell) and cell.status != "skipped"}
    missing = tuple(
        replace(mark_incomplete(result_for(cell, "error", ""), "never-reported"), action="report")
        for cell, must_run in expected.values()
        if cell.id not in (attempted if must_run else seen)
    )
    return merge([replace(results, cells=reported + missing)])


def owner(cell: CellResult) -> str:
    """Who produced a result: its host, or failing that its run."""
    return cell.host.name if cell.host else f"run {cell.run}" if cell.run else ""


def _gives_way(cell: CellResult, other: CellResult) -> bool:
    """Whether another result of the same cell says all that this one does. A failed run or audit always stays."""
    if cell.incomplete == "never-reported":
        return is_run(other) and other.status != "skipped"
    if not cell.finished and other.finished and cell.run == other.run and cell.status != "failed":
        return cell.action == other.action  # A snapshot of a run that went on.
    if other.status == "skipped":
        return False
    if cell.action == "lock" and other.action != "lock":
        return other.incomplete != "never-reported" or cell.status in ("resolved", "skipped")
    if cell.status == "skipped":
        return cell.finished and other.incomplete != "never-reported"
    retried = cell.host is not None and owner(cell) == owner(other) and other.run > cell.run
    return cell.status == "error" and is_run(cell) and ran(other) and retried


def _wanted(source: Results) -> Iterator[str]:
    """A GPU on which its own run tested nothing gets that run's name, so that no other host can stand in for it."""
    tested = {gfx for cell in source.cells if ran(cell) for gfx in (cell.gfx, cell.runs_as) if gfx}
    for gfx in source.wanted:
        own = [cell for cell in source.cells if cell.gfx == gfx]
        skipped = [cell for cell in own if cell.status == "skipped"]
        met = gfx in tested or (gfx == UNKNOWN_GPU and any(map(is_amd, tested)))
        # A merge has named its GPUs already. Unavailable cells and errors speak for themselves.
        if met or source.action == "report" or (own and not skipped):
            yield gfx
        elif witness := next(iter(skipped or source.cells), None):
            yield _gpu_of("the unknown GPU" if gfx == UNKNOWN_GPU else gfx, witness)
        else:
            yield f"{gfx} of run {source.run}"


def _gpu_of(gfx: str, cell: CellResult) -> str:
    return f"{gfx} of {owner(cell) or 'one runner'}"


def _search(path: Path, rewriting: Path | None) -> Iterator[tuple[Path, Results]]:
    if not path.is_dir():
        yield path.resolve(), _read_file(path)
        return
    unlisted: list[OSError] = []
    for name, folders, files in os.walk(path, onerror=unlisted.append):
        folder = Path(name)
        outdated = rewriting is not None and folder != path and folder.resolve() == rewriting.resolve()
        found = {file.resolve(): source for file, source in _read_folder(folder, files, outdated)}
        folders[:] = [] if "pyvenv.cfg" in files else sorted(each for each in folders if each != ".git")
        if found and storage.CELLS in folders:
            folders.remove(storage.CELLS)  # A project's own files lie there, under any name.
        yield from found.items()
    for error in unlisted:
        yield Path(error.filename), _unreadable(Path(error.filename), f"{error.filename}: {error.strerror}")


def _read_folder(folder: Path, files: list[str], outdated: bool) -> Iterator[tuple[Path, Results]]:
    final_path, plan_path = folder / storage.RESULTS, folder / storage.PLAN
    final = _read_file(final_path) if storage.RESULTS in files else None
    plan = _read_file(plan_path) if storage.PLAN in files else None
    if final and outdated and _is_merge(final):
        final_path = folder / _OWN
        final = _read_file(final_path) if _OWN in files else None
    if final and plan and plan.run == final.run and not _is_merge(final):
        # A resumed run may have got further, and then been killed.
        final = final if all(cell.finished for cell in final.cells) else storage.collect(folder, final)
    later_plan = plan is not None and (final is None or plan.run > final.run)
    if final and (not later_plan or final.action == "report"):  # Else it is a leftover of an earlier run.
        yield final_path, final
    if plan and later_plan:
        yield plan_path, storage.collect(folder, plan)
    elif not final or not final.run:
        yield from ((file, _read_file(file)) for file in sorted(folder.glob(f"{storage.CELLS}/*/{storage.RESULT}")))


def _is_merge(source: Results) -> bool:
    return source.action == "report" and not isinstance(source, _Unreadable)


def _read_file(path: Path) -> Results:
    try:
        if path.name != storage.RESULT:
            return storage.read_json(path, Results)
        cell = storage.read_json(path, CellResult)
        return Results(schema=SCHEMA, cells=(cell,), run=cell.run, started=cell.started)
    except UsageError as error:
        return _unreadable(path, str(error))


def _unreadable(path: Path, problem: str) -> Results:
    point = Point(id=_unreadable_id(path), rocm=NO_RELEASE, channel=UNREADABLE, gfx=UNKNOWN_GPU, os="", python="")
    cell = replace(result_for(point, "error", f"unreadable result: {problem}"), action="report")
    return _Unreadable(schema=SCHEMA, cells=(cell,), action="report")


def _unreadable_id(path: Path) -> str:
    return f"{UNREADABLE}-{short_digest(str(path.resolve()))[:8]}"
