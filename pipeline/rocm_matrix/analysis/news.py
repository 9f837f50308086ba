"""The news of a night: what changed in each cell since it last had an outcome."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

import msgspec
from msgspec.structs import replace

from rocm_matrix.analysis.builds import build_date, torch_version
from rocm_matrix.analysis.changes import CellChange, CheckIndex, lost_features, rate_changes, without_gpu
from rocm_matrix.analysis.counterparts import predecessor, reference_run
from rocm_matrix.analysis.coverage import shortfall
from rocm_matrix.analysis.history import NightHistory, Onset
from rocm_matrix.analysis.project_tests import command_of, is_command, tests_of
from rocm_matrix.analysis.settings import setting_changes
from rocm_matrix.probe.registry import CHECKS
from rocm_matrix.records.check_id import CheckId
from rocm_matrix.records.evidence import has_outcome, passed, ran
from rocm_matrix.records.results import CellResult, Check, KnownFailure, Results
from rocm_matrix.records.stages import DEVICE, PROJECT
from rocm_matrix.versions.tags import series

#: In the order in which they are told.
NewsKind = Literal[
    "newly broken",
    "lost a feature",
    "slower",
    "no verdict",
    "perhaps slower",
    "fixed",
    "flaky",
    "still broken",
    "known",
]


class Item(msgspec.Struct, frozen=True, kw_only=True):
    """One kind of news about one result."""

    kind: NewsKind
    cell: str
    host: str | None
    os: str
    #: The checks that it concerns, and what there is to say of the first.
    checks: tuple[str, ...] = ()
    detail: str = ""
    #: The versions of torch on either side of a regression.
    last_good: str | None = None
    first_bad: str | None = None
    #: The day on which an older failure was first seen.
    since: str | None = None
    #: The command that narrows a regression down to one nightly.
    bisect: tuple[str, ...] = ()
    #: How its settings differ from those of the result that it was compared with.
    other_settings: tuple[str, ...] = ()


def news_of(results: Results, history: NightHistory, threshold: float) -> list[Item]:
    """Tell what changed in a night that `history` has not taken in yet, the most urgent first."""
    items: list[Item] = []
    for now in results.cells:
        if has_outcome(now):
            items += _CellNews(now, history, results.matrix).items(threshold)
        elif now.status in ("error", "unavailable") or not now.finished or _used_to_run(now, history):
            items.append(_item("no verdict", now, detail=f"{now.status}: {now.reason}"))
    return sorted(items, key=lambda item: get_args(NewsKind).index(item.kind))


def _used_to_run(now: CellResult, history: NightHistory) -> bool:
    return any(map(ran, history.last_outcomes(now)))


def _item(kind: NewsKind, now: CellResult, checks: Sequence[Check] = (), detail: str | None = None) -> Item:
    if detail is None:
        detail = checks[0].message.partition("\n")[0] if checks else now.reason
    host = now.host.name if now.host else None
    names = tuple(check.name for check in checks)
    return Item(kind=kind, cell=now.id, host=host, os=now.os, checks=names, detail=detail)


class _CellNews:
    """The news of one result that has an outcome."""

    def __init__(self, now: CellResult, history: NightHistory, matrix: str | None) -> None:
        self._now = now
        self._history = history
        self._matrix = matrix
        self._earlier = history.last_outcomes(now)
        self._before = predecessor(now, self._earlier)

    def items(self, threshold: float) -> Iterator[Item]:
        yield from self._failures()
        yield from self._fixes()
        yield from self._regressions(threshold)
        yield from self._gaps()
        flaky = _most_specific([check for check in self._now.checks if check.flaky])
        if flaky:
            yield _item("flaky", self._now, flaky)

    def _failures(self) -> Iterator[Item]:
        now = self._now
        if now.status != "failed":
            return
        failed = [check for check in now.checks if check.status == "failed"]
        if not failed:
            was_failing = self._before is not None and self._before.status == "failed"
            yield self._failure("still broken" if was_failing else "newly broken", [])
        unknown = _most_specific([check for check in failed if not check.known])
        earlier = CheckIndex(self._before) if self._before else None
        fresh = [check for check in unknown if not self._failed_before(check, earlier)]
        old = [check for check in unknown if self._failed_before(check, earlier)]
        if fresh:
            yield self._failure("newly broken", fresh)
        if old:
            yield self._failure("still broken", old)
        yield from self._known(_most_specific([check for check in failed if check.known]))

    def _failed_before(self, check: Check, earlier: CheckIndex | None) -> bool:
        if earlier is None or not earlier.failed(check.name):
            return False
        # A command that now aborts has a new fault, although its tests made it fail before.
        had_tests = self._before is not None and is_command(check.id) and bool(tests_of(check, self._before))
        return not had_tests

    def _failure(self, kind: NewsKind, checks: Sequence[Check]) -> Item:
        name = checks[0].name if checks else None
        onset = self._history.onset(self._now, name)
        return replace(
            _item(kind, self._now, checks),
            last_good=onset.last_good.torch if onset.last_good else None,
            first_bad=onset.first_bad.torch,
            since=self._history.day_of(onset.first_bad),
            bisect=self._bisect_onset(onset, name),
            other_settings=tuple(setting_changes(self._before, self._now)) if self._before else (),
        )

    def _known(self, checks: Sequence[Check]) -> Iterator[Item]:
        by_waiver: dict[KnownFailure, list[Check]] = {}
        for check in checks:
            if check.known:
                by_waiver.setdefault(check.known, []).append(check)
        for known, covered in by_waiver.items():
            yield _item("known", self._now, covered, f"waived until {known.expires}: {known.reason} {known.link}")

    def _fixes(self) -> Iterator[Item]:
        if self._before is None:
            return
        earlier = CheckIndex(self._before)
        passing = [check for check in self._now.checks if check.status == "passed" and not check.flaky]
        fixed = _most_specific([check for check in passing if earlier.failed(check.name)])
        if fixed:
            yield _item("fixed", self._now, fixed, f"passes in torch {torch_version(self._now)}")

    def _gaps(self) -> Iterator[Item]:
        """Tell of a cell that passed by testing less. One that failed has its own news."""
        now = self._now
        if self._before is None or not passed(now):
            return
        later = CheckIndex(now)
        failed_before = _most_specific([check for check in self._before.checks if check.status == "failed"])
        untried = [check for check in failed_before if not any(each.was_tried for each in later.like(check.name))]
        lacking = shortfall(self._before, now)
        if untried:
            yield _item("no verdict", now, untried, "failed before, and did not run this time")
        elif lacking:
            yield _item("no verdict", now, detail=f"it {lacking}")

    def _regressions(self, threshold: float) -> Iterator[Item]:
        now = self._now
        reference = reference_run(now, self._earlier)
        if reference is None or not ran(now):
            return
        rates = rate_changes(reference, now, threshold).changes
        rates.sort(key=lambda change: change.percent or 0)
        by_kind: dict[NewsKind, list[CellChange]] = {
            "lost a feature": list(lost_features(reference, now)),
            "slower": [change for change in rates if change.kind == "slower"],
            "perhaps slower": [change for change in rates if change.kind == "not-compared" and change.percent],
        }
        for kind, changes in by_kind.items():
            if not changes:
                continue
            bisect: tuple[str, ...] = ()
            if kind == "slower":
                bisect = self._bisect(build_date(reference), build_date(now), changes[0].check)
            yield replace(
                _item(kind, now, detail=changes[0].detail),
                checks=tuple(change.check for change in changes if change.check),
                last_good=torch_version(reference),
                first_bad=torch_version(now),
                bisect=bisect,
                other_settings=tuple(setting_changes(reference, now)),
            )

    def _bisect_onset(self, onset: Onset, check: str | None) -> tuple[str, ...]:
        if onset.last_good is None:
            return ()
        return self._bisect(onset.last_good.build_date, onset.first_bad.build_date, check)

    def _bisect(self, good: datetime.date | None, bad: datetime.date | None, check: str | None) -> tuple[str, ...]:
        """Make the command that searches the nightlies between two builds. Other builds have nothing between them."""
        now = self._now
        if good is None or bad is None or good >= bad or not ran(now):
            return ()
        command = ["rocm-matrix", "bisect", "--good", good.isoformat(), "--bad", bad.isoformat()]
        if self._matrix:
            command += ["--matrix", self._matrix]
        command += ["--rocm", now.rocm, "--channel", now.channel, "--gfx", now.gfx]
        command += ["--os", now.os, "--python", now.python, "--torch", series(torch_version(now) or "")]
        if now.settings_name:
            command += ["--settings", now.settings_name]
        if check and _can_be_selected(check):
            command += ["--checks", without_gpu(check)]
        return tuple(command)


def _most_specific(checks: Sequence[Check]) -> list[Check]:
    """Leave out a project's command where one of its tests is listed too."""
    commands = {command_of(check.id) for check in checks}
    return [check for check in checks if check.id not in commands]


def _can_be_selected(check: str) -> bool:
    """Say whether `--checks` takes this name. Its list is split at commas, which a test's name may hold."""
    name = without_gpu(check)
    if "," in name or name == DEVICE:
        return False
    return name in CHECKS or CheckId.parse(name).name == PROJECT
