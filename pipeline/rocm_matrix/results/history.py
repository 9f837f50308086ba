"""The nightly history: a folder with one results file per night, and what each cell did night by night."""

from __future__ import annotations

import datetime
import functools
import math
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from rocm_matrix.results import storage
from rocm_matrix.results.changes import listed_failures
from rocm_matrix.results.evidence import (
    build_date,
    has_outcome,
    owner,
    passed,
    ran,
    torch_version,
    wheels_digest,
    without_gpu,
)
from rocm_matrix.results.host import Gpu, Host
from rocm_matrix.results.rates import measured_rates, slowdown
from rocm_matrix.results.standing import Standing, Standings
from rocm_matrix.results.types import SCHEMA, Benchmark, CellResult, Check, Results, is_run
from rocm_matrix.results.waivers import is_known
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import write_atomically
from rocm_matrix.util.redaction import redact

#: How many nights a history keeps.
LENGTH = 400
_LONGEST_MESSAGE = 300
#: Files are named after their run's id, which starts with the time. A file of the user's may be named so too.
_NIGHT_FILE = re.compile(r"\d{8}T\d{6}[\w-]*\.json", re.ASCII)
#: From the worst to the best. A cell that has several results in one night is shown by its worst.
NightMark = Literal["failed", "no verdict", "known", "passed", "resolved"]


def night_files(folder: Path) -> list[Path]:
    """List a history's files, oldest first."""
    return sorted(path for path in folder.glob("*.json") if _NIGHT_FILE.fullmatch(path.name))


def read_nights(folder: Path, before: str, damaged: list[Path]) -> Iterator[Results]:
    """Read the nights before the run `before`, oldest first and one at a time. Unreadable files go to `damaged`."""
    for path in night_files(folder):
        if path.stem >= before:
            break
        try:
            yield storage.read_json(path, Results)
        except UsageError:
            damaged.append(path)


def add_night(folder: Path, results: Results) -> None:
    """Store a night's results without their logs, and drop the nights beyond `LENGTH`."""
    name = f"{results.run}.json"
    if not _NIGHT_FILE.fullmatch(name):
        raise UsageError(f"{results.run!r} is not the id of a run.")
    tested = {wheels_digest(cell) for cell in results.cells}
    replaced = [failure for failure in results.earlier_failures if wheels_digest(failure) in tested]
    night = replace(
        results,
        cells=tuple(map(_slim_cell, results.cells)),
        earlier_failures=tuple(map(_slim_cell, replaced)),
        earlier_passes=(),
    )
    text = storage.encode_json(_without_defaults(night)).decode()
    write_atomically(folder / name, redact(text) + "\n")
    for path in night_files(folder)[:-LENGTH]:
        if _holds_its_night(path):
            path.unlink(missing_ok=True)


def _holds_its_night(path: Path) -> bool:
    try:
        return storage.read_json(path, Results).run == path.stem
    except UsageError:
        return False


def _slim_cell(cell: CellResult) -> CellResult:
    """Keep what a comparison needs."""
    host = _slim_host(cell.host) if cell.host else None
    lock = replace(cell.lock, files=cell.lock.wheel_set, requirements=(), notes=()) if cell.lock else None
    return replace(cell, checks=tuple(map(_slim_check, cell.checks)), host=host, lock=lock, log="", notes=(), rerun=())


def _slim_host(host: Host) -> Host:
    gpus = tuple(dict.fromkeys(Gpu(gfx=gpu.gfx, firmware=gpu.firmware) for gpu in host.gpus))
    return Host(
        name=host.name, os=host.os, gpus=gpus, kernel=host.kernel, driver=host.driver, system_rocm=host.system_rocm
    )


def _slim_check(check: Check) -> Check:
    message = "" if check.status == "passed" else check.message[:_LONGEST_MESSAGE]
    uses = check.uses if check.status == "failed" else ()
    metrics = {key: value for key, value in check.metrics.items() if key == "exit_status" and check.status == "failed"}
    return replace(
        check, message=message, metrics=metrics, diagnosis=None, alternatives=(), output="", seconds=0.0, uses=uses
    )


def _without_defaults(value: Any) -> Any:
    """Turn a record into plain values, leaving out each field that has its default. Most fields of a check do."""
    if isinstance(value, tuple):
        return [_without_defaults(item) for item in value]
    if not isinstance(value, msgspec.Struct):
        return value
    defaults = _defaults_of(type(value))
    fields = {}
    for name, item in msgspec.structs.asdict(value).items():
        if name not in defaults or item != defaults[name]:
            fields[name] = _without_defaults(item)
    return fields


@functools.cache
def _defaults_of(kind: type[msgspec.Struct]) -> dict[str, Any]:
    defaults = {}
    for field in msgspec.structs.fields(kind):
        if field.default_factory is not msgspec.NODEFAULT:
            defaults[field.name] = field.default_factory()
        elif not field.required:
            defaults[field.name] = field.default
    return defaults


class Visit(NamedTuple):
    """What is kept of one result of one night."""

    #: The night's place in the history, from 0, and its day as YYYY-MM-DD.
    night: int
    day: str
    mark: NightMark
    is_run: bool
    owner: str
    #: Empty where no host reported.
    host: str
    torch: str | None
    build_date: datetime.date | None
    #: Equal for results with the same wheels, settings, kernel and driver.
    conditions: int
    #: The names of its checks, without the index of a GPU. `wrong` are those of `failed` that gave wrong values.
    passed: frozenset[str]
    failed: frozenset[str]
    wrong: frozenset[str]


class Series(NamedTuple):
    """Rates that can be compared with each other: those of one benchmark and one work on one kind of device."""

    name: str
    unit: str
    work: str
    device: str


class HostRates(NamedTuple):
    """What one host has measured of one series."""

    #: By night. Of several GPUs, it is the slowest one's.
    medians: dict[int, float]
    latest: Benchmark


def slowest_by_night(hosts: Iterable[HostRates]) -> dict[int, float]:
    """Return the lowest median of each night that has one, oldest first."""
    slowest: dict[int, float] = {}
    for host in hosts:
        for night, median in host.medians.items():
            slowest[night] = min(median, slowest.get(night, median))
    return dict(sorted(slowest.items()))


class Onset(NamedTuple):
    """When a failure or a slowdown began."""

    #: None if the history holds no pass from before it.
    last_good: Visit | None
    first_bad: Visit


class Slump(NamedTuple):
    """A rate that is below a level which it once held."""

    level: float
    onset: Onset


class NightHistory:
    """Takes in one night after another, and keeps little of each, so that a year of them fits in memory."""

    def __init__(self, nights: Iterable[Results] = (), watched: Iterable[CellResult] = ()) -> None:
        """Of the wheels of the `watched` results, the latest result with each outcome is kept whole."""
        #: The day of each night, as YYYY-MM-DD.
        self.days: list[str] = []
        self.visits: dict[str, list[Visit]] = {}
        #: Per cell, series and name of a host.
        self.rates: dict[str, dict[Series, dict[str, HostRates]]] = {}
        self._latest: dict[tuple[str, bool], list[CellResult]] = {}
        self._watched: dict[tuple[str, str | None], dict[tuple[object, ...], CellResult]] = {
            (result.gfx_label, wheels_digest(result)): {} for result in watched if ran(result)
        }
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
            visit = self._visit(night, result)
            self.visits.setdefault(result.id, []).append(visit)
            self._add_rates(night, result)
            if has_outcome(result):
                outcomes.setdefault((result.id, is_run(result)), []).append(result)
            self._keep_if_watched(result, visit)
        for failure in results.earlier_failures:
            self._keep_if_watched(failure, self._visit(night, failure))
        self._latest.update(outcomes)

    def _keep_if_watched(self, result: CellResult, visit: Visit) -> None:
        kept = self._watched.get((result.gfx_label, wheels_digest(result)))
        if kept is not None and ran(result):
            kept[result.id, visit.conditions, visit.passed, visit.failed, visit.wrong] = result

    def last_outcomes(self, now: CellResult) -> list[CellResult]:
        """Return a cell's results from the last night on which it had an outcome of the same kind as `now`."""
        return self._latest.get((now.id, is_run(now)), [])

    def standing_of(self, now: CellResult) -> Standing:
        """Judge the set of a watched result beside the nights so far. Runners come and go, so every host's count."""
        earlier = self._watched.get((now.gfx_label, wheels_digest(now)), {}).values()
        nights = Results(schema=SCHEMA, cells=(), earlier_failures=tuple(earlier))
        return Standings(nights, across_hosts=True).of(now)

    def tonight(self, now: CellResult) -> Visit:
        """Describe a result of the night that has not been added yet."""
        return self._visit(len(self.days), now)

    def onset(self, now: CellResult, check: str | None) -> Onset:
        """Find when a check of `now` began to fail or, for no check, when the whole cell did."""
        name = without_gpu(check) if check else None
        earlier = self._visits_like(now)
        bad_nights = {visit.night for visit in earlier if _is_bad(visit, name)}
        first_wrong = {visit.conditions: visit.night for visit in reversed(earlier) if name in visit.wrong}

        first_bad = self.tonight(now)
        for visit in reversed(earlier):
            passed_by_chance = first_wrong.get(visit.conditions, visit.night) < visit.night
            if _is_bad(visit, name):
                first_bad = visit
            elif _is_good(visit, name) and visit.night not in bad_nights and not passed_by_chance:
                return Onset(visit, first_bad)
        return Onset(None, first_bad)

    def slump(self, now: CellResult, check: str, threshold: float) -> Slump | None:
        """Find out whether a rate of `now` is below the best level that it has held, and since when.

        A level is the median of three nights in a row, so that one lucky night sets none. The first night has no night
        before it, and counts twice.
        """
        rate = measured_rates(now)[check]
        medians = slowest_by_night(self.rates.get(now.id, {}).get(_series(check, rate, now), {}).values())
        if not medians:
            return None
        padded = [next(iter(medians.values())), *medians.values(), rate.median]
        levels = [statistics.median(padded[start : start + 3]) for start in range(len(medians))]
        best = replace(rate, median=max(levels))
        if slowdown(best, rate, threshold) is None:
            return None

        visits = {visit.night: visit for visit in self._visits_like(now)}
        first_bad = self.tonight(now)
        for (night, median), level in zip(reversed(medians.items()), reversed(levels), strict=True):
            if slowdown(best, replace(rate, median=min(level, median)), threshold) is None:
                return Slump(best.median, Onset(visits[night], first_bad))
            first_bad = visits[night]
        return Slump(best.median, Onset(None, first_bad))

    def _visits_like(self, now: CellResult) -> list[Visit]:
        """List a cell's visits of the same kind. Other hosts count only on the nights when this one has none."""
        visits = [visit for visit in self.visits.get(now.id, ()) if visit.is_run == is_run(now)]
        own_nights = {visit.night for visit in visits if visit.owner == owner(now)}
        return [visit for visit in visits if visit.owner == owner(now) or visit.night not in own_nights]

    def _visit(self, night: int, result: CellResult) -> Visit:
        failures = listed_failures(result)
        host = result.host
        software = (host.kernel, host.driver) if host else None
        return Visit(
            night=night,
            day=self.days[night] if night < len(self.days) else "",
            mark=_night_mark(result),
            is_run=is_run(result),
            owner=owner(result),
            host=host.name if host else "",
            torch=torch_version(result),
            build_date=build_date(result),
            conditions=hash((wheels_digest(result), frozenset((result.settings or {}).items()), software)),
            passed=self._names(check for check in result.checks if check.status == "passed"),
            failed=self._names(failures),
            wrong=self._names(check for check in failures if check.failure == "wrong"),
        )

    def _names(self, checks: Iterable[Check]) -> frozenset[str]:
        recorded = frozenset(check.name for check in checks)
        if recorded not in self._name_sets:
            self._name_sets[recorded] = frozenset(map(without_gpu, recorded))
        return self._name_sets[recorded]

    def _add_rates(self, night: int, result: CellResult) -> None:
        if not ran(result) or result.device is None:
            return
        host = result.host.name if result.host else ""
        for name, rate in measured_rates(result).items():
            if 0 < rate.median < math.inf:
                by_host = self.rates.setdefault(result.id, {}).setdefault(_series(name, rate, result), {})
                medians = by_host[host].medians if host in by_host else {}
                medians[night] = min(rate.median, medians.get(night, rate.median))
                by_host[host] = HostRates(medians, rate)


def _series(check: str, rate: Benchmark, result: CellResult) -> Series:
    return Series(without_gpu(check), rate.unit, rate.work, result.device.name if result.device else "")


def _night_mark(result: CellResult) -> NightMark:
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
        return visit.mark == "failed"
    return check in visit.failed


def _is_good(visit: Visit, check: str | None) -> bool:
    if check is None:
        return visit.mark in ("passed", "resolved")
    return check in visit.passed


def marks_by_night(visits: Sequence[Visit]) -> dict[int, NightMark]:
    """Give a cell's worst mark of each night on which it has a result."""
    order = get_args(NightMark)
    worst: dict[int, NightMark] = {}
    for visit in visits:
        worst[visit.night] = min(visit.mark, worst.get(visit.night, visit.mark), key=order.index)
    return worst
