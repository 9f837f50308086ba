"""The page's view of a history: each cell's statuses and rates on each of its hosts, night by night."""

from __future__ import annotations

import heapq
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.report import wording
from rocm_matrix.results.history import NightHistory, NightMark, Series, Visit, marks_by_night, slowest_by_night
from rocm_matrix.results.rates import DEFAULT_THRESHOLD, slowdown
from rocm_matrix.results.types import Benchmark

#: The height of a rate's chart, in the units of its points. The width is one unit per night.
TREND_HEIGHT = 40
#: So many points keep the charts under about 3 MB. Beyond that, a point stands for the slowest of several nights.
_MOST_POINTS = 400_000
#: So many stretches keep the strips under about 2 MB. Beyond that, only each cell's latest are drawn.
_MOST_STRETCHES = 16_000
_LOOKS: dict[NightMark, str] = {
    "failed": "failed",
    "no verdict": "error",
    "known": "known",
    "passed": "passed",
    "resolved": "resolved",
}
#: More hosts than these, each with one night alone, are runners that are made for one job. They share a trend.
_MOST_PASSING_HOSTS = 3
#: A host that has not reported for so many nights is no longer shown.
_RETIRED_AFTER_NIGHTS = 14
_MOST_FALLS = 3


class Stretch(NamedTuple):
    """Nights in a row with one status."""

    first: int
    nights: int
    #: Its key in `wording.MEANINGS`.
    mark: str
    title: str


class Fall(NamedTuple):
    """A night on which a rate dropped beyond the threshold and the noise."""

    night: int
    #: Its size, its day and the builds on either side.
    text: str
    #: Whether the latest rate is still as slow.
    lasts: bool


class RateLine(NamedTuple):
    series: Series
    #: The `points` of an SVG polyline. The top of the chart is the highest rate, and the bottom is zero.
    points: str
    #: The latest rate and the highest.
    caption: str
    falls: list[Fall]


class Trend(NamedTuple):
    cell: str
    #: One, unless each reported on one night alone. Empty if no host ever did.
    hosts: list[str]
    stretches: list[Stretch]
    #: How many nights had each mark, in words.
    tally: str
    rates: list[RateLine]

    @property
    def lasting_falls(self) -> list[tuple[Series, Fall]]:
        return [(line.series, fall) for line in self.rates for fall in line.falls if fall.lasts]


def trends(history: NightHistory) -> list[Trend]:
    """Lay out the cells that have a result in the history's last night, host by host."""
    last_night = len(history.days) - 1
    cells = sorted(cell for cell, visits in history.visits.items() if visits[-1].night == last_night)
    measured = [host for cell in cells for by_host in history.rates.get(cell, {}).values() for host in by_host.values()]
    nights_per_point = max(1, math.ceil(sum(len(host.medians) for host in measured) / _MOST_POINTS))
    laid_out = [
        _trend(history, cell, hosts, nights_per_point) for cell in cells for hosts in _host_groups(history.visits[cell])
    ]
    if sum(len(trend.stretches) for trend in laid_out) <= _MOST_STRETCHES:
        return laid_out
    most_per_trend = max(1, _MOST_STRETCHES // len(laid_out))
    return [trend._replace(stretches=trend.stretches[-most_per_trend:]) for trend in laid_out]


def _host_groups(visits: Sequence[Visit]) -> list[list[str]]:
    """Return the hosts of each of a cell's trends."""
    nights: dict[str, set[int]] = {}
    for visit in visits:
        if visit.host:
            nights.setdefault(visit.host, set()).add(visit.night)
    hosts = sorted(nights)
    groups = [[host] for host in hosts]
    passing = [host for host in hosts if len(nights[host]) == 1]
    if len(passing) > _MOST_PASSING_HOSTS:
        groups = [*([host] for host in hosts if len(nights[host]) > 1), passing]

    last_report = max(map(max, nights.values()), default=0)
    recent = {host for host in hosts if last_report - max(nights[host]) < _RETIRED_AFTER_NIGHTS}
    return [group for group in groups if recent.intersection(group)] or [[]]


def _trend(history: NightHistory, cell: str, hosts: list[str], nights_per_point: int) -> Trend:
    owners = {*hosts, ""}  # A night on which no host reported belongs to them all.
    visits = [visit for visit in history.visits[cell] if visit.host in owners]
    runs = {visit.night: visit for visit in visits if visit.is_run and visit.torch}
    lines = []
    for series, by_host in history.rates.get(cell, {}).items():
        measured = [rates for host, rates in by_host.items() if host in owners]
        if measured:
            medians = slowest_by_night(measured)
            falls = _falls(medians, measured[-1].latest, runs, history.days)
            caption = _caption(series, medians, history.days)
            lines.append(RateLine(series, _points(medians, nights_per_point), caption, falls))
    marks = marks_by_night(visits)
    return Trend(cell, hosts, _stretches(marks, history), _tally(marks), lines)


def _stretches(marks: Mapping[int, NightMark], history: NightHistory) -> list[Stretch]:
    stretches = []
    for mark, group in itertools.groupby(range(len(history.days)), marks.get):
        nights = list(group)
        if mark is None:
            continue
        days = dict.fromkeys([history.days[nights[0]], history.days[nights[-1]]])
        stretches.append(Stretch(nights[0], len(nights), _LOOKS[mark], f"{mark}: {' to '.join(days)}"))
    return stretches


def _tally(marks: Mapping[int, NightMark]) -> str:
    return ", ".join(f"{number} {mark}" for mark, number in Counter(marks.values()).most_common())


def _points(medians: Mapping[int, float], nights_per_point: int) -> str:
    highest = max(medians.values())
    points = []
    for _, group in itertools.groupby(medians, lambda night: night // nights_per_point):
        nights = list(group)
        slowest = min(medians[night] for night in nights)
        points.append(f"{nights[-1]},{round(TREND_HEIGHT * (1 - slowest / highest))}")
    if len(points) == 1:
        points.append(points[0])  # A line of no length is drawn as a dot.
    return " ".join(points)


def _caption(series: Series, medians: Mapping[int, float], days: Sequence[str]) -> str:
    last = max(medians)
    best = max(medians, key=medians.__getitem__)
    latest = f"{wording.figure(medians[last])} {series.unit} on {days[last]}"
    percent_below = round(100 * (1 - medians[last] / medians[best]))
    if not percent_below:
        return f"{latest}, its highest"
    return f"{latest}, {percent_below}% below the {wording.figure(medians[best])} of {days[best]}"


def _falls(medians: Mapping[int, float], rate: Benchmark, runs: Mapping[int, Visit], days: Sequence[str]) -> list[Fall]:
    """Find the largest falls, and any of the latest night. `rate` tells how noisy the benchmark is."""

    def is_slower(old: float, new: float) -> bool:
        if new >= old * (1 - DEFAULT_THRESHOLD / 100):  # Most nights end here, which keeps a year of them quick.
            return False
        return slowdown(replace(rate, median=old), replace(rate, median=new), DEFAULT_THRESHOLD) is not None

    nights = list(medians)
    values = list(medians.values())
    drops = {}
    for place, (old, new) in enumerate(itertools.pairwise(values), start=1):
        # The way back from one lucky night is no fall, so it must also be below the three nights before.
        if is_slower(old, new) and is_slower(statistics.median(values[max(0, place - 3) : place]), new):
            drops[place] = 100 * (1 - new / old)

    falls = []
    for place in sorted(heapq.nlargest(_MOST_FALLS, drops, key=lambda place: (place == len(values) - 1, drops[place]))):
        night = nights[place]
        text = f"fell {drops[place]:.0f}% on {days[night]}{_builds(runs.get(nights[place - 1]), runs.get(night))}"
        falls.append(Fall(night, text, lasts=all(is_slower(values[place - 1], later) for later in values[place:])))
    return falls


def _builds(before: Visit | None, after: Visit | None) -> str:
    """Say what ran on the two sides of a fall, as the end of a sentence."""
    if before is None or after is None:
        return ""
    builds = f", from torch {before.torch} to {after.torch}"
    if before.torch == after.torch:
        builds = f", with the same torch {after.torch}"
    return builds if before.host == after.host else f"{builds}, on {after.host} in place of {before.host}"
