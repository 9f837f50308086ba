"""Finding the result that `use CELL` or `use best` means."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.analysis.best import Choice, best_per_gpu
from rocm_matrix.analysis.evidence import Standing, latest_results, standing, standing_failures
from rocm_matrix.errors import BadWheels, NoVerdict, UsageError, nearest
from rocm_matrix.probe.uses import Use
from rocm_matrix.records.evidence import passed, ran
from rocm_matrix.records.merge import read_evidence, read_results
from rocm_matrix.records.results import CellResult, Results
from rocm_matrix.report import wording
from rocm_matrix.versions.platforms import host_os

BEST = "best"


class KnownResults(NamedTuple):
    """The results to choose from."""

    #: Newest first.
    runs: Sequence[Results]
    #: Whether they are one folder that the user named, and not this host's history.
    is_named: bool

    def as_best_reads_them(self) -> Results:
        return self.runs[0] if self.is_named else latest_results(self.runs)


def read_known(named: Path | None, recent: Sequence[Path]) -> KnownResults:
    """Read the folder that `--from` names, or else the recent results."""
    if named:
        return KnownResults([read_evidence(named)], is_named=True)
    return KnownResults([read_results([path], missing_ok=True) for path in recent], is_named=False)


def find_cell(cell_id: str, known: KnownResults) -> Standing:
    """Find the newest locked result of a cell, and judge its set as `best` does."""
    locked = []
    for run in known.runs:
        locked += [cell for cell in run.cells if cell.lock]
    matching = sorted((cell for cell in locked if cell.id == cell_id), key=lambda cell: cell.run, reverse=True)
    if not matching:
        hint = nearest(cell_id, dict.fromkeys(cell.id for cell in locked)) if locked else ""
        raise UsageError(
            f"no result has a lock for {cell_id!r}. Run or lock that cell first, or use --from DIR. {hint}"
        )
    # A run knows the hashes and the settings, so it stands in for a later lock of the same files.
    preferred = [cell for cell in matching if ran(cell) and _urls(cell) == _urls(matching[0])]
    if known.is_named:  # In a folder that was named, a set that passed is the one that `best` meant.
        preferred = [*filter(passed, matching), *preferred]
    cell = (preferred or matching)[0]
    if not ran(cell):
        return standing(cell)
    return _standing_among(cell, known.as_best_reads_them())


def _standing_among(cell: CellResult, results: Results) -> Standing:
    return standing(cell, [*results.cells, *standing_failures(cell, results.earlier_failures)])


def _urls(cell: CellResult) -> set[str]:
    assert cell.lock
    return {file.url for file in cell.lock.wheel_set}


def find_best(known: KnownResults, python: str, uses: Sequence[Use], targets: Sequence[str]) -> Standing:
    """Find the set that `best` names among those that fit this OS and Python. It must serve the uses."""
    results = known.as_best_reads_them()
    fitting = [cell for cell in results.cells if cell.os == host_os() and cell.python == python]
    choices = best_per_gpu(replace(results, cells=tuple(fitting)), uses)
    if targets:
        choices = [choice for choice in choices if choice.gfx.split()[0] in targets]
    choices = [choice for choice in choices if choice.host == platform.node()] or choices
    if not fitting or not choices:
        raise NoVerdict(f"no cell has run for this GPU and Python {python}. Try `rocm-matrix setup --env PATH`.")
    if len(choices) > 1:
        names = ", ".join(choice.gfx for choice in choices)
        raise UsageError(f"use best: the results cover several GPUs ({names}). Pick one with --gfx, or name a cell.")
    choice = choices[0]
    if choice.checked:
        advice = "Leave out --from to choose among this host's earlier runs" if known.is_named else "Start with `run`"
        raise NoVerdict(f"these results are of `check`, so they hold no wheel set to install. {advice}.")
    if choice.cell and choice.exit_code == 0:
        return _standing_among(choice.cell, results)
    error = BadWheels if choice.exit_code == 1 else NoVerdict
    raise error(_why_not(choice))


def _why_not(choice: Choice) -> str:
    reason = wording.one_line(f"no wheel set is known to work for {choice.gfx}: {choice.why}.", 2000)
    if choice.cell is None:
        return f"{reason} Nothing was changed."
    return f"{reason} To take {choice.cell.id} anyway, name it, or name its uses with --for."
