"""The page's charts: the same work on one device as bars, and each cell over the nights of a history."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from rocm_matrix.report import wording
from rocm_matrix.report.grid import Entry
from rocm_matrix.results.history import NightHistory, NightMark, Series, marks_by_night
from rocm_matrix.results.rates import measured_rates, percent_change, rate_change
from rocm_matrix.results.settings import same_settings
from rocm_matrix.results.types import Benchmark, CellResult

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


class Bar(msgspec.Struct, frozen=True, kw_only=True):
    #: The name of its result.
    cell: str
    label: str
    median: float
    spread: float
    text: str
    #: How it stands to the fastest bar, in words and percent.
    standing: str
    #: Whether it is slower than the fastest beyond the threshold and the noise.
    slower: bool


class Chart(msgspec.Struct, frozen=True, kw_only=True):
    device: str
    name: str
    work: str
    #: Fastest first.
    bars: list[Bar]


class _Measured(NamedTuple):
    entry: Entry
    rate: Benchmark


def charts(named: Sequence[Entry], row_labels: Mapping[str, str]) -> list[Chart]:
    """Group the rates of all results into charts. `row_labels` maps a result's name to its row in the grid."""
    groups: dict[tuple[str, str, str], list[_Measured]] = {}
    for entry in named:
        device = _device_label(entry.cell)
        for name, rate in measured_rates(entry.cell).items():
            if rate.median > 0:
                groups.setdefault((device, name, rate.work), []).append(_Measured(entry, rate))
    return [
        Chart(device=device, name=name, work=work, bars=_bars(measured, row_labels))
        for (device, name, work), measured in groups.items()
    ]


def _device_label(cell: CellResult) -> str:
    device = wording.device(cell) or cell.gfx_label
    if cell.host:
        return f"{device} on {cell.host.name}"
    return device


def _bars(measured: Sequence[_Measured], row_labels: Mapping[str, str]) -> list[Bar]:
    ranked = sorted(measured, key=lambda each: each.rate.median, reverse=True)
    fastest = ranked[0]
    changes = [rate_change(fastest.rate, each.rate) for each in ranked]
    labels = _labels([each.entry for each in ranked], row_labels)
    bars = []
    for each, change, label in zip(ranked, changes, labels, strict=True):
        percent = f"{percent_change(fastest.rate, each.rate):+.0f}%"
        if each is fastest:
            standing = "fastest" if set(changes[1:]) <= {"slower"} else "tie"
        elif change == "slower":
            standing = f"{percent}, slower"
        elif change == "noisy":
            standing = f"{percent}, too noisy to tell"
        else:
            standing = f"{percent}, tie"
        if not same_settings(fastest.entry.cell, each.entry.cell):
            standing += ", other settings"
        rate = each.rate
        bars.append(
            Bar(
                cell=each.entry.name,
                label=label,
                median=rate.median,
                spread=rate.spread,
                text=wording.rate(rate),
                standing=standing,
                slower=change == "slower",
            )
        )
    return bars


def _labels(named: Sequence[Entry], row_labels: Mapping[str, str]) -> list[str]:
    """Label each result by its row. Where two share one, add when they ran or, failing that, their names."""
    in_row = Counter(row_labels[entry.name] for entry in named)
    at_once = Counter((row_labels[entry.name], entry.cell.started) for entry in named)
    labels = []
    for name, cell in named:
        row = row_labels[name]
        if in_row[row] == 1:
            labels.append(row)
        elif cell.started and at_once[row, cell.started] == 1:
            labels.append(f"{row}, {cell.started[:19].replace('T', ' ')}")
        else:
            labels.append(name)
    return labels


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
    #: How many nights had each mark, in words.
    tally: str
    rates: list[RateLine]


def trends(history: NightHistory) -> list[Trend]:
    """Lay out the cells that have a result in the history's last night."""
    last_night = len(history.days) - 1
    cells = sorted(cell for cell, visits in history.visits.items() if visits[-1].night == last_night)
    points = sum(len(medians) for cell in cells for medians in history.rates.get(cell, {}).values())
    nights_per_point = max(1, math.ceil(points / _MOST_POINTS))
    marks = {cell: marks_by_night(history.visits[cell]) for cell in cells}
    stretches = {cell: _stretches(marks[cell], history) for cell in cells}
    most_per_cell = len(history.days)
    if sum(map(len, stretches.values())) > _MOST_STRETCHES:
        most_per_cell = max(1, _MOST_STRETCHES // len(cells))

    laid_out = []
    for cell in cells:
        rates = []
        for series, medians in history.rates.get(cell, {}).items():
            rates.append(_rate_line(series, medians, nights_per_point))
        laid_out.append(Trend(cell, stretches[cell][-most_per_cell:], _tally(marks[cell]), rates))
    return laid_out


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


def _rate_line(series: Series, medians: Mapping[int, float], nights_per_point: int) -> RateLine:
    highest = max(medians.values())
    points = []
    for _, group in itertools.groupby(medians, lambda night: night // nights_per_point):
        nights = list(group)
        slowest = min(medians[night] for night in nights)
        points.append(f"{nights[-1]},{round(TREND_HEIGHT * (1 - slowest / highest))}")
    if len(points) == 1:
        points.append(points[0])  # A line of no length is drawn as a dot.
    return RateLine(series, " ".join(points), medians[max(medians)], highest)
