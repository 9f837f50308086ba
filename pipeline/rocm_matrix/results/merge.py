"""Joining the results of many runs and hosts as one. Merging a merge again changes nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from rocm_matrix.matrix.cell import Point, is_amd
from rocm_matrix.results.evidence import attempted, owner, ran, tested_targets
from rocm_matrix.results.host import Host
from rocm_matrix.results.standing import with_earlier, without_waivers
from rocm_matrix.results.types import (
    RUN_ACTIONS,
    SCHEMA,
    UNKNOWN_GPU,
    CellResult,
    IdleRun,
    Results,
    UntestedGpu,
    is_run,
    mark_incomplete,
    result_for,
)
from rocm_matrix.results.verdict import find_gap


def merge(sources: Iterable[Results]) -> Results:
    """Join results. Those of one cell all stay, apart from any that another one supersedes."""
    runs = sorted(sources, key=lambda source: source.run)
    wanted = set()
    untested = {gpu for source in runs for gpu in source.untested}
    for source in runs:
        for gfx in source.wanted:
            gpu = _as_untested(gfx, source)
            if gpu:
                untested.add(gpu)
            else:
                wanted.add(gfx)
    by_id: dict[str, list[CellResult]] = {}
    for source in runs:
        for cell in map(without_waivers, source.cells):
            _add_once(cell, by_id.setdefault(cell.id, []))
    cells = []
    for cell_id in sorted(by_id):
        cells += _worth_keeping(by_id[cell_id], untested)
    matrices = {source.matrix for source in runs if source.matrix}
    merged = Results(
        schema=SCHEMA,
        cells=tuple(cells),
        action="report",
        run=runs[-1].run if runs else "",
        started=max((source.started for source in runs if source.started), default=None),
        matrix=matrices.pop() if len(matrices) == 1 else None,
        wanted=tuple(sorted(wanted)),
        untested=tuple(sorted(untested)),
        idle_runs=tuple(sorted({idle for source in runs for idle in _idle_runs(source)})),
    )
    return with_earlier(merged, [cell for each in runs for cell in (*each.earlier_failures, *each.earlier_passes)])


def _add_once(cell: CellResult, same_cell: list[CellResult]) -> None:
    """Add a result unless it is there. A copy from a merge replaces the run's own, as it knows what has got worse."""
    for position, other in enumerate(same_cell):
        if other.run == cell.run and _without_marks(other) == _without_marks(cell):
            if any(check.worse_than for check in cell.checks):
                same_cell[position] = cell
            return
    same_cell.append(cell)


def _without_marks(cell: CellResult) -> CellResult:
    return replace(cell, checks=tuple(replace(check, worse_than=None) for check in cell.checks))


def _idle_runs(source: Results) -> Sequence[IdleRun]:
    on_gpus = [cell for cell in source.cells if is_amd(cell.gfx)]
    skipped_all = bool(on_gpus) and all(cell.status == "skipped" and cell.finished for cell in on_gpus)
    if source.action not in RUN_ACTIONS or not skipped_all:
        return source.idle_runs
    if find_gap(source) is None and not any(cell.host and _has_lost_its_gpu(cell.host) for cell in source.cells):
        return source.idle_runs
    targets = tuple(sorted({cell.gfx for cell in on_gpus}))
    return [IdleRun(run=source.run, host=source.host or owner(on_gpus[0]), targets=targets, reason=on_gpus[0].reason)]


def _has_lost_its_gpu(host: Host) -> bool:
    """Say whether a host has AMD's driver loaded and no GPU. A runner that never had one has no such driver."""
    return not host.gpus and (host.driver is not None or host.kfd in ("ok", "denied"))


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


def _worth_keeping(same_cell: Sequence[CellResult], untested: Collection[UntestedGpu]) -> list[CellResult]:
    ordered = sorted(same_cell, key=lambda cell: (owner(cell), cell.run, cell.action, cell.status, cell.reason))
    kept = []
    for cell in ordered:
        explains_a_missing_gpu = _gpu_of(cell.gfx, cell) in untested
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


def _as_untested(gfx: str, source: Results) -> UntestedGpu | None:
    """Tie a wanted GPU to its run's host if that run tested nothing on it, so that no other host stands in for it."""
    tested = tested_targets(source.cells)
    own = [cell for cell in source.cells if cell.gfx == gfx]
    skipped = [cell for cell in own if cell.status == "skipped"]
    is_tested = gfx in tested or (gfx == UNKNOWN_GPU and any(map(is_amd, tested)))
    is_explained = bool(own) and not skipped  # Unavailable cells and errors speak for themselves.
    if is_tested or is_explained or source.action == "report":
        return None
    witnesses = skipped or source.cells
    return _gpu_of(gfx, witnesses[0]) if witnesses else UntestedGpu(gfx=gfx, run=source.run)


def _gpu_of(gfx: str, cell: CellResult) -> UntestedGpu:
    if cell.host:
        return UntestedGpu(gfx=gfx, host=cell.host.name)
    return UntestedGpu(gfx=gfx, run=cell.run)
