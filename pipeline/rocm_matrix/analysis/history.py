"""What each cell did night by night."""

from __future__ import annotations

import datetime
import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

from rocm_matrix.analysis.builds import build_date, torch_version
from rocm_matrix.analysis.changes import without_gpu
from rocm_matrix.analysis.rates import measured_rates
from rocm_matrix.analysis.waivers import is_known
from rocm_matrix.records.evidence import has_outcome, passed, ran
from rocm_matrix.records.results import CellResult, Results, is_run

#: From the worst to the best. A cell that has several results in one night is shown by its worst.
NightStatus = Literal["failed", "no verdict", "known", "passed", "resolved"]


class Visit(NamedTuple):
    """What is kept of one result of one night."""

    #: The night's place in the history, from 0.
    night: int
    status: NightStatus
    is_run: bool
    torch: str | None
    build_date: datetime.date | None
    #: The names of its checks, without the index of a GPU.
    passed: frozenset[str]
    failed: frozenset[str]


class Series(NamedTuple):
    """Rates that can be compared with each other: those of one benchmark and one work on one kind of device."""

    name: str
    unit: str
    work: str
    device: str


class Onset(NamedTuple):
    """When a failure began."""

    #: None if the history holds no pass from before it.
    last_good: Visit | None
    first_bad: Visit


class NightHistory:
    """Takes in one night after another, and keeps little of each, so that a year of them fits in memory."""

    def __init__(self, nights: Iterable[Results] = ()) -> None:
        #: The day of each night, as YYYY-MM-DD.
        self.days: list[str] = []
        self.visits: dict[str, list[Visit]] = {}
        #: Per cell and series, the median of each night that has one.
        self.rates: dict[str, dict[Series, dict[int, float]]] = {}
        self._latest: dict[tuple[str, bool], list[CellResult]] = {}
        # Most results pass the same checks, so they share one set of names.
        self._name_sets: dict[frozenset[str], frozenset[str]] = {}
        for night in nights:
            self.add(night)

    def add(self, results: Results) -> None:
        """Take in the next night."""
        night = len(self.days)
        self.days.append((results.started or "an unknown day")[:10])
        outcomes: dict[tuple[str, bool], list[CellResult]] = {}
        for result in results.cells:
            self.visits.setdefault(result.id, []).append(self._visit(night, result))
            self._add_rates(night, result)
            if has_outcome(result):
                outcomes.setdefault((result.id, is_run(result)), []).append(result)
        self._latest.update(outcomes)

    def last_outcomes(self, now: CellResult) -> list[CellResult]:
        """Give a cell's results from the last night on which it had an outcome of the same kind as `now`."""
        return self._latest.get((now.id, is_run(now)), [])

    def onset(self, now: CellResult, check: str | None) -> Onset:
        """Find when a check of `now` began to fail or, for no check, when the whole cell did."""
        first_bad = self._visit(len(self.days), now)
        earlier = [visit for visit in self.visits.get(now.id, ()) if visit.is_run == is_run(now)]
        name = without_gpu(check) if check else None
        bad_nights = {visit.night for visit in earlier if _is_bad(visit, name)}
        for visit in reversed(earlier):
            if _is_bad(visit, name):
                first_bad = visit
            elif _is_good(visit, name) and visit.night not in bad_nights:
                return Onset(visit, first_bad)
        return Onset(None, first_bad)

    def day_of(self, visit: Visit) -> str | None:
        """Give the day of a visit, or None for one of the night that has not been added yet."""
        return self.days[visit.night] if visit.night < len(self.days) else None

    def _visit(self, night: int, result: CellResult) -> Visit:
        return Visit(
            night=night,
            status=_night_status(result),
            is_run=is_run(result),
            torch=torch_version(result),
            build_date=build_date(result),
            passed=self._names(result, "passed"),
            failed=self._names(result, "failed"),
        )

    def _names(self, result: CellResult, status: str) -> frozenset[str]:
        recorded = frozenset(check.name for check in result.checks if check.status == status)
        if recorded not in self._name_sets:
            self._name_sets[recorded] = frozenset(map(without_gpu, recorded))
        return self._name_sets[recorded]

    def _add_rates(self, night: int, result: CellResult) -> None:
        if not ran(result) or result.device is None:
            return
        for name, rate in measured_rates(result).items():
            if not 0 < rate.median < math.inf:
                continue
            series = Series(without_gpu(name), rate.unit, rate.work, result.device.name)
            medians = self.rates.setdefault(result.id, {}).setdefault(series, {})
            medians[night] = min(rate.median, medians.get(night, rate.median))  # The slowest GPU or host.


def _night_status(result: CellResult) -> NightStatus:
    if is_known(result):
        return "known"
    if result.status == "failed":
        return "failed"
    if passed(result):
        return "passed"
    if result.status == "resolved":
        return "resolved"
    return "no verdict"


def _is_bad(visit: Visit, check: str | None) -> bool:
    if check is None:
        return visit.status == "failed"
    return check in visit.failed


def _is_good(visit: Visit, check: str | None) -> bool:
    if check is None:
        return visit.status in ("passed", "resolved")
    return check in visit.passed


def statuses_by_night(visits: Sequence[Visit]) -> dict[int, NightStatus]:
    """Give a cell's worst status of each night on which it has a result."""
    order = get_args(NightStatus)
    worst: dict[int, NightStatus] = {}
    for visit in visits:
        worst[visit.night] = min(visit.status, worst.get(visit.night, visit.status), key=order.index)
    return worst
