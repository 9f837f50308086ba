"""The published nightlies of one torch series, by date."""

from __future__ import annotations

import datetime
from collections.abc import Iterator

from msgspec.structs import replace
from packaging.version import Version

from rocm_matrix.errors import Unavailable
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.versions.tags import read_tag, series
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.net.progress import Say
from rocm_matrix.wheels.select.choose import choose, torch_versions
from rocm_matrix.wheels.select.places import channel_places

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
