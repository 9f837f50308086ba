"""The published nightlies of one torch series: listing them by date, and running one."""

from __future__ import annotations

import contextlib
import datetime
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.pipeline import run_cell
from rocm_matrix.cell.project.version import project_version
from rocm_matrix.cell.state import RunContext
from rocm_matrix.commands.bisect.judges import Judge, Trial
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.versions import read_tag, series
from rocm_matrix.results.settings import settings_in
from rocm_matrix.results.storage import new_run_id, read_json, remember, write_json
from rocm_matrix.results.types import SCHEMA, CellResult, Results
from rocm_matrix.run.plan import planned_result
from rocm_matrix.util.errors import NoVerdict, Unavailable, UsageError
from rocm_matrix.util.files import file_digest, short_digest
from rocm_matrix.util.live import Say
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.select.choose import choose, torch_versions
from rocm_matrix.wheels.select.index import channel_places

Date = datetime.date


def nightly_cell(cell: Cell, version: str) -> Cell:
    """Give the cell that installs one nightly's torch version."""
    return replace(cell, id=f"{cell.id}-{read_tag(version).date:%Y%m%d}", pins={"torch": version})


class Nightlies:
    """The builds up to the bad date, of the cell's torch series or else the highest final one that spans the dates."""

    def __init__(self, cell: Cell, good: Date, bad: Date, clients: Clients, say: Say) -> None:
        self._cell = cell
        self._clients = clients
        self._say = say
        by_series: dict[str, dict[Date, list[str]]] = {}
        for date, version in self._listed():
            if date <= bad:
                by_series.setdefault(series(version), {}).setdefault(date, []).append(version)
        candidates = [name for name, versions in by_series.items() if max(versions) >= good]
        if not candidates:
            raise Unavailable(f"no nightly for {cell.id} is published between {good} and {bad}. AMD keeps 120 days.")
        self.series = max(candidates, key=lambda name: _rank(name, by_series[name], good))
        self._versions = by_series[self.series]
        self.dates = sorted(self._versions)

    def whole(self, date: Date) -> str | None:
        """Give that day's torch version, if it has a complete set. Nothing is installed to find out."""
        for version in self._versions[date]:
            cell = nightly_cell(self._cell, version)
            try:
                choose(cell, channel_places(cell, self._clients.catalog, self._clients.index), self._clients, self._say)
            except Unavailable as lack:
                self._say(f"stepping over {date}: {lack}")
            else:
                return version
        return None

    def _listed(self) -> Iterator[tuple[Date, str]]:
        catalog = self._clients.catalog
        for place in channel_places(self._cell, catalog, self._clients.index):
            for version in torch_versions(self._cell, place, catalog):
                date = read_tag(version).date
                if date and version in place.listing.versions("torch"):
                    yield date, version


def _rank(name: str, versions: dict[Date, list[str]], good: Date) -> tuple[bool, int, bool, Version]:
    """Order the series: one that was built by the good date, then the longest, then a final one, then the highest."""
    since_good = [date for date in versions if date >= good]
    days_covered = (max(since_good) - min(since_good)).days
    newest = Version(versions[max(versions)][0])
    return min(versions) <= good, days_covered, not newest.is_prerelease, Version(name)


class _State(msgspec.Struct, frozen=True):
    """The results so far, by torch version and, for a repeat, its number. They count only for the same `question`."""

    question: str
    results: dict[str, CellResult] = {}
    schema: int = 1


class Trials:
    def __init__(self, cell: Cell, context: RunContext, say: Say) -> None:
        self._cell = cell
        self._context = context
        self._say = say
        self._path = context.job.out / "bisect-state.json"
        self._state = _State(_question(cell, context.job))
        with contextlib.suppress(UsageError):
            earlier = read_json(self._path, _State)
            if earlier.question == self._state.question:
                self._state = earlier

    def forget(self) -> None:
        self._state.results.clear()
        self._path.unlink(missing_ok=True)

    def judged(self, version: str, judge: Judge, attempt: int) -> Trial:
        """Judge a nightly. It is installed and run only if an interrupted search has not done that."""
        key = version if attempt == 1 else f"{version} #{attempt}"
        if key in self._state.results:
            trial = judge(version, self._state.results[key])
            self._say(f"torch {version}: {trial.judgement} (from the interrupted search)")
            return trial
        self._say(f"trying torch {version}")
        cell = nightly_cell(self._cell, version)
        result = run_cell(cell, planned_result(cell, self._context.job, None), self._context)
        if result.status == "error":
            raise NoVerdict(f"torch {version} got no verdict: {result.reason}. Fix that, and run the same command.")
        trial = judge(version, result)
        self._state.results[key] = result
        if any(check.failure for check in result.checks):  # `best` and `setup` must know of it, but not offer it.
            found = Results(schema=SCHEMA, cells=(), run=new_run_id(), earlier_failures=(result,))
            remember(self._context.job.cache, found)
        write_json(self._path, self._state)
        self._say(f"torch {version}: {trial.judgement}")
        return trial


def _question(cell: Cell, job: Job) -> str:
    """Hash all that a result depends on besides its wheels, the scripts that the command names included."""
    scripts = [file_digest(Path(word)) for word in job.command if os.path.isfile(word)]  # noqa: PTH113  (never raises)
    inputs = [cell, job.checking, job.command, scripts, settings_in(job.variables), project_version(job)]
    return short_digest(repr(inputs))
