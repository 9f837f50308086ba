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
from rocm_matrix.wheels.net.store import Say
from rocm_matrix.wheels.select.choose import channel_places, choose, torch_versions

Date = datetime.date


class Nightlies:
    def __init__(self, cell: Cell, good: Date, bad: Date, clients: Clients, say: Say) -> None:
        """Unless the cell names a series, it is the highest final one that spans the dates."""
        self._cell, self._clients, self._say = cell, clients, say
        by_series: dict[str, dict[Date, list[str]]] = {}
        for date, version in self._listed():
            if date <= bad:
                by_series.setdefault(series(version), {}).setdefault(date, []).append(version)
        within = {name: [date for date in dates if date >= good] for name, dates in by_series.items()}
        if not any(within.values()):
            raise Unavailable(f"no nightly for {cell.id} is published between {good} and {bad}. AMD keeps 120 days.")

        def fitness(name: str) -> tuple[object, ...]:
            dates = by_series[name]
            final = not Version(dates[max(dates)][0]).is_prerelease
            return min(dates) <= good, (max(within[name]) - min(within[name])).days, final, Version(name)

        self.series = max(filter(within.__getitem__, within), key=fitness)
        self._versions = by_series[self.series]
        self.dates = sorted(self._versions)

    def whole(self, date: Date) -> str | None:
        """That day's torch version, if it has a whole set. Nothing is installed to find out."""
        for version in self._versions[date]:
            cell = self.cell_for(version)
            try:
                choose(cell, channel_places(cell, self._clients.catalog, self._clients.pages), self._clients, self._say)
            except Unavailable as lack:
                self._say(f"stepping over {date}: {lack}")
            else:
                return version
        return None

    def cell_for(self, version: str) -> Cell:
        return replace(self._cell, id=f"{self._cell.id}-{read_tag(version).date:%Y%m%d}", pins={"torch": version})

    def _listed(self) -> Iterator[tuple[Date, str]]:
        catalog = self._clients.catalog
        for place in channel_places(self._cell, catalog, self._clients.pages):
            for version in torch_versions(self._cell, place, catalog):
                if (date := read_tag(version).date) and version in place.listing.versions("torch"):
                    yield date, version
