"""Each cell's status and rates over the nights of a history, laid out for the page's inline SVG."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from rocm_matrix.analysis.history import NightHistory, NightStatus, Series, statuses_by_night

#: The height of a rate's chart, in the units of its points. The width is one unit per night.
HEIGHT = 40
#: So many points keep the charts under about 3 MB. Beyond that, a point stands for the slowest of several nights.
_MOST_POINTS = 400_000
#: So many stretches keep the strips under about 2 MB. Beyond that, only each cell's latest are drawn.
_MOST_STRETCHES = 16_000
_MARKS: dict[NightStatus, str] = {
    "failed": "failed",
    "no verdict": "error",
    "known": "known",
    "passed": "passed",
    "resolved": "resolved",
}


class Stretch(NamedTuple):
    """Nights in a row with one status."""

    first: int
    nights: int
    #: Its key in `wording.MEANINGS`.
    mark: str
    title: str


class RateLine(NamedTuple):
    series: Series
    #: The `points` of an SVG polyline. The top of the chart is the highest rate, and the bottom is zero.
    points: str
    latest: float
    highest: float


class Trend(NamedTuple):
    cell: str
    stretches: list[Stretch]
    #: How many nights had each status, in words.
    tally: str
    rates: list[RateLine]


def trends(history: NightHistory) -> list[Trend]:
    """Lay out the cells that have a result in the history's last night."""
    last_night = len(history.days) - 1
    cells = sorted(cell for cell, visits in history.visits.items() if visits[-1].night == last_night)
    points = sum(len(medians) for cell in cells for medians in history.rates.get(cell, {}).values())
    nights_per_point = max(1, math.ceil(points / _MOST_POINTS))
    statuses = {cell: statuses_by_night(history.visits[cell]) for cell in cells}
    stretches = {cell: _stretches(statuses[cell], history) for cell in cells}
    most_per_cell = len(history.days)
    if sum(map(len, stretches.values())) > _MOST_STRETCHES:
        most_per_cell = max(1, _MOST_STRETCHES // len(cells))

    laid_out = []
    for cell in cells:
        rates = []
        for series, medians in history.rates.get(cell, {}).items():
            rates.append(_rate_line(series, medians, nights_per_point))
        laid_out.append(Trend(cell, stretches[cell][-most_per_cell:], _tally(statuses[cell]), rates))
    return laid_out


def _stretches(statuses: Mapping[int, NightStatus], history: NightHistory) -> list[Stretch]:
    stretches = []
    for status, group in itertools.groupby(range(len(history.days)), statuses.get):
        nights = list(group)
        if status is None:
            continue
        days = dict.fromkeys([history.days[nights[0]], history.days[nights[-1]]])
        stretches.append(Stretch(nights[0], len(nights), _MARKS[status], f"{status}: {' to '.join(days)}"))
    return stretches


def _tally(statuses: Mapping[int, NightStatus]) -> str:
    return ", ".join(f"{number} {status}" for status, number in Counter(statuses.values()).most_common())


def _rate_line(series: Series, medians: Mapping[int, float], nights_per_point: int) -> RateLine:
    highest = max(medians.values())
    points = []
    for _, group in itertools.groupby(medians, lambda night: night // nights_per_point):
        nights = list(group)
        slowest = min(medians[night] for night in nights)
        points.append(f"{nights[-1]},{round(HEIGHT * (1 - slowest / highest))}")
    if len(points) == 1:
        points.append(points[0])  # A line of no length is drawn as a dot.
    return RateLine(series, " ".join(points), medians[max(medians)], highest)
