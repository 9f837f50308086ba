"""Reading the results of many runs and hosts as one. Merging a merge again changes nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.errors import UsageError
from rocm_matrix.files import rename_patiently
from rocm_matrix.matrix.cell import Point, is_amd
from rocm_matrix.records import storage
from rocm_matrix.records.evidence import attempted, owner, ran, tested_targets
from rocm_matrix.records.results import SCHEMA, UNKNOWN_GPU, CellResult, Results, is_run, mark_incomplete, result_for
from rocm_matrix.records.search import (
    OWN_RESULTS,
    UNREADABLE,
    find_earlier_failures,
    find_results,
    is_merge,
    read_file,
    unreadable_id,
)


def read_results(paths: Sequence[Path], *, missing_ok: bool = False, rewriting: Path | None = None) -> Results:
    """Read and merge results. Each path is a results file, an output folder, or a folder of those at any depth.

    `rewriting` is where the merge will go. An earlier merge there is left out unless it is one of the paths,
    or yesterday's pass would stand in for a host that did not report today.
    """
    sources: dict[Path, Results] = {}
    for path in paths:
        found = find_results(path, rewriting) if path.exists() else {}
        if not found and not missing_ok:
            problem = f"holds no {storage.RESULTS}" if path.exists() else "no such file or folder"
            raise UsageError(f"{path}: {problem}. Give the --out folder of a run, or a folder of such folders.")
        sources.update(found)
    # An earlier merge still tells of a damaged file that has since been copied again.
    readable_again = {unreadable_id(path) for path, source in sources.items() if source.action != "report"}
    merged = merge(sources.values())
    return replace(merged, cells=tuple(cell for cell in merged.cells if cell.id not in readable_again))


def read_evidence(path: Path, *, missing_ok: bool = False) -> Results:
    """Read results for a sign-off, with the failures that later runs into their folders replaced."""
    return carrying_earlier_failures(read_results([path], missing_ok=missing_ok), [path])


def carrying_earlier_failures(latest: Results, paths: Iterable[Path]) -> Results:
    """Fill `earlier_failures` from the runs that later ones have replaced in these folders."""
    found = [cell for path in paths for cell in find_earlier_failures(path)]
    return replace(latest, earlier_failures=_distinct([*latest.earlier_failures, *found], apart_from=latest.cells))


def read_baseline(path: Path) -> Results:
    """Read earlier results, and refuse them if a file is damaged: against half of them, old failures would look new."""
    baseline = read_results([path])
    refuse_unreadable(baseline)
    return baseline


def refuse_unreadable(results: Results) -> None:
    """Raise the error of the first file that could not be read, if there was one."""
    for cell in results.cells:
        if cell.channel == UNREADABLE:
            raise UsageError(cell.reason)


def set_aside(out: Path) -> None:
    """Keep a run's own results.json, or a damaged one, where the next merge finds it, before a merge replaces it."""
    path = out / storage.RESULTS
    if path.is_file() and not is_merge(read_file(path)):
        rename_patiently(path, out / OWN_RESULTS)


def merge(sources: Iterable[Results]) -> Results:
    """Join results. Those of one cell all stay, apart from any that another one supersedes."""
    runs = sorted(sources, key=lambda source: source.run)
    wanted = {gpu for source in runs for gpu in _wanted(source)}
    by_id: dict[str, list[CellResult]] = {}
    for source in runs:
        for cell in map(_without_waivers, source.cells):
            same_cell = by_id.setdefault(cell.id, [])
            if cell not in same_cell:
                same_cell.append(cell)
    cells = []
    for cell_id in sorted(by_id):
        cells += _worth_keeping(by_id[cell_id], wanted)
    matrices = {source.matrix for source in runs if source.matrix}
    return Results(
        schema=SCHEMA,
        cells=tuple(cells),
        action="report",
        run=runs[-1].run if runs else "",
        started=max((source.started for source in runs if source.started), default=None),
        matrix=matrices.pop() if len(matrices) == 1 else None,
        wanted=tuple(sorted(wanted)),
        earlier_failures=_distinct([cell for source in runs for cell in source.earlier_failures], apart_from=cells),
    )


def expect(results: Results, cells: Iterable[tuple[Point, bool]]) -> Results:
    """Add an error for each cell that never reported. Where its flag is set, only a run counts as a report."""
    expected = {cell.id: (cell, must_run) for cell, must_run in cells}
    reported = [cell for cell in results.cells if cell.incomplete != "never-reported" or cell.id not in expected]
    seen = {cell.id for cell in reported}
    run = {cell.id for cell in reported if attempted(cell)}
    missing = []
    for cell, must_run in expected.values():
        if cell.id not in (run if must_run else seen):
            placeholder = mark_incomplete(result_for(cell, "error", ""), "never-reported")
            missing.append(replace(placeholder, action="report"))
    return merge([replace(results, cells=(*reported, *missing))])


def _distinct(failures: Iterable[CellResult], apart_from: Iterable[CellResult]) -> tuple[CellResult, ...]:
    """Keep each failure once, and none that is among the cells already."""
    present = [_without_waivers(cell) for cell in apart_from if cell.status == "failed"]
    kept: list[CellResult] = []
    for cell in map(_without_waivers, failures):
        if cell not in present and cell not in kept:
            kept.append(cell)
    return tuple(sorted(kept, key=lambda cell: (cell.id, cell.run)))


def _without_waivers(cell: CellResult) -> CellResult:
    """Forget which failures were known when a result was stored, since their waivers may have expired."""
    if not any(check.known for check in cell.checks):
        return cell
    return replace(cell, checks=tuple(replace(check, known=None) for check in cell.checks))


def _worth_keeping(same_cell: Sequence[CellResult], wanted: Collection[str]) -> list[CellResult]:
    ordered = sorted(same_cell, key=lambda cell: (owner(cell), cell.run, cell.action, cell.status, cell.reason))
    kept = []
    for cell in ordered:
        explains_a_missing_gpu = _gpu_of(cell.gfx, cell) in wanted
        if explains_a_missing_gpu or not any(_supersedes(other, cell) for other in ordered):
            kept.append(cell)
    return kept


def _supersedes(other: CellResult, cell: CellResult) -> bool:
    """Say whether `other` tells all that `cell` does. Nothing supersedes a failed run or audit."""
    if cell.incomplete == "never-reported":
        return attempted(other)
    is_snapshot = not cell.finished and other.finished and cell.run == other.run
    if is_snapshot and cell.status != "failed":
        return cell.action == other.action
    if other.status == "skipped":
        return False
    if cell.action == "lock" and other.action != "lock":
        return other.incomplete != "never-reported" or cell.status in ("resolved", "skipped")
    if cell.status == "skipped":
        return cell.finished and other.incomplete != "never-reported"
    is_retry = cell.host is not None and owner(cell) == owner(other) and other.run > cell.run
    return cell.status == "error" and is_run(cell) and is_retry and ran(other)


def _wanted(source: Results) -> Iterator[str]:
    """List a run's wanted GPUs. One on which it tested nothing gets its host's name, so no other host stands in."""
    tested = tested_targets(source.cells)
    for gfx in source.wanted:
        own = [cell for cell in source.cells if cell.gfx == gfx]
        skipped = [cell for cell in own if cell.status == "skipped"]
        is_tested = gfx in tested or (gfx == UNKNOWN_GPU and any(map(is_amd, tested)))
        is_explained = bool(own) and not skipped  # Unavailable cells and errors speak for themselves.
        is_named_already = source.action == "report"
        witnesses = skipped or source.cells
        if is_tested or is_explained or is_named_already:
            yield gfx
        elif witnesses:
            yield _gpu_of("the unknown GPU" if gfx == UNKNOWN_GPU else gfx, witnesses[0])
        else:
            yield f"{gfx} of run {source.run}"


def _gpu_of(gfx: str, cell: CellResult) -> str:
    return f"{gfx} of {owner(cell) or 'one runner'}"
