"""Reading the results that a command goes by: the folders that it was given, or this host's recent runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.matrix.cell import CPU
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.results import storage
from rocm_matrix.results.accepted import with_accepted
from rocm_matrix.results.check_id import STAGES
from rocm_matrix.results.evidence import attempted, ran
from rocm_matrix.results.merge import merge
from rocm_matrix.results.search import (
    OWN_RESULTS,
    UNREADABLE,
    find_replaced,
    find_results,
    is_merge,
    read_file,
    unreadable_id,
)
from rocm_matrix.results.standing import Standings, with_earlier
from rocm_matrix.results.types import SCHEMA, CellResult, Results
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import rename_patiently, user_path

_RUNS_FOR_TIMES = 3


class Known(NamedTuple):
    """The results among which `best` and `use` choose."""

    results: Results
    #: What each file or folder holds, newest first. Sets that were only locked are here too.
    sources: dict[Path, Results]


def read_known(named: Sequence[Path], cache: Path, usual_out: Path) -> Known:
    """Read the named folders or, without any, this host's recent runs, the usual output folder and the recent locks."""
    if named:
        return Known(with_accepted(read_evidence(named), named), {path: read_results([path]) for path in named})

    sources = {path: read_results([path]) for path in reversed(storage.recent_runs(cache))}
    if usual_out.is_dir() and find_results(usual_out, None):  # It may be another program's folder.
        sources[usual_out] = read_evidence([usual_out])
    sources |= {path: read_results([path]) for path in reversed(storage.recent_locks(cache))}
    if not sources:
        raise UsageError("there are no results yet. Start with `rocm-matrix run`, or name a folder of results.")
    latest = latest_results(list(sources.values()))
    runs = {cell.run for cell in latest.cells if cell.failures}
    with_those_runs = [path for path, source in sources.items() if any(cell.run in runs for cell in source.cells)]
    return Known(with_accepted(latest, with_those_runs), sources)


def latest_results(runs: Sequence[Results]) -> Results:
    """Return each cell as it last ran, with all earlier results that can count. `runs` come newest first.

    An error says nothing of the wheels, so the result before it is given too.
    """
    everything = [cell for run in runs for cell in run.all_cells]
    with_sets = [run for run in runs if any(cell.action == "run" for cell in run.cells)]
    if not with_sets:  # A `check` has no set to install, and a `lock` has tested none, so these are the last resort.
        return with_earlier(next((run for run in runs if run.cells), runs[0]), everything)

    newest: dict[str, list[CellResult]] = {}
    for run in with_sets:
        settled = {cell_id for cell_id, found in newest.items() if found[-1].status != "error"}
        for cell in run.cells:
            if attempted(cell) and cell.id not in settled and (cell.id not in newest or ran(cell)):
                newest.setdefault(cell.id, []).append(cell)
    cells = tuple(cell for found in newest.values() for cell in found)

    # A GPU that an earlier run missed matters only while there is nothing but the CPU to offer in its place.
    asking = with_sets if all(cell.gfx == CPU for cell in cells) else with_sets[:1]
    tried = {cell.gfx for cell in cells}
    untested = {gpu.gfx: gpu for run in reversed(asking) for gpu in run.untested if gpu.gfx not in tried}
    return with_earlier(replace(with_sets[0], cells=cells, untested=tuple(untested.values())), everything)


def standings_beside(earlier: Iterable[CellResult]) -> Standings:
    """Prepare to judge new results beside earlier ones."""
    return Standings(with_earlier(Results(schema=SCHEMA, cells=()), earlier))


def recent_cells(cache: Path) -> list[CellResult]:
    """Read the cells of this host's recent runs, oldest first. A damaged file is passed over."""
    return [cell for path in storage.recent_runs(cache) for cell in read_file(path).all_cells]


def recent_check_seconds(cache: Path, gfx: str) -> dict[str, float]:
    """Return how long each check last took on a target, in this host's last few runs."""
    cells = [cell for path in storage.recent_runs(cache)[-_RUNS_FOR_TIMES:] for cell in read_file(path).cells]
    checks = [check for cell in cells if cell.gfx == gfx for check in cell.checks if check.id.name not in STAGES]
    return {check.name: check.seconds for check in checks if check.skip_reason not in ("cut-off", "left-out")}


def read_evidence(paths: Sequence[Path], *, missing_ok: bool = False, rewriting: Path | None = None) -> Results:
    """Read and merge results, with what can count of the runs that later ones replaced in their folders."""
    latest = read_results(paths, missing_ok=missing_ok, rewriting=rewriting)
    return with_earlier(latest, [cell for path in paths for cell in find_replaced(path)])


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


def read_baseline(path: Path) -> Results:
    """Read earlier results, and refuse them if a file is damaged: against half of them, old failures would look new."""
    baseline = read_results([path])
    refuse_unreadable(baseline)
    return baseline


def baseline_of(matrix: Matrix) -> Results | None:
    """Read the baseline that a policy names, if it names one."""
    if matrix.file.policy is None or not matrix.file.policy.baseline:
        return None
    try:
        return read_baseline(matrix.folder / user_path(matrix.file.policy.baseline))
    except UsageError as error:
        raise UsageError(f"{matrix.name}: policy.baseline: {error}") from None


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
