"""The news of a night: each cell's changes since it last had an outcome, and since when each fault has been there."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from rocm_matrix.results.changes import LOST_FEATURES, SHORTFALLS, Change, Changes, changes_of
from rocm_matrix.results.evidence import CheckIndex, has_outcome, passed, ran
from rocm_matrix.results.faults import kind_of
from rocm_matrix.results.history import NightHistory, Onset
from rocm_matrix.results.project import most_specific
from rocm_matrix.results.rates import measured_rates
from rocm_matrix.results.types import CellResult, Results

#: In the order in which they are told.
NewsKind = Literal[
    "newly broken",
    "lost a feature",
    "slower",
    "intermittent",
    "no verdict",
    "perhaps slower",
    "fixed",
    "flaky",
    "still broken",
    "still slower",
    "known",
]


class Item(msgspec.Struct, frozen=True, kw_only=True):
    """One kind of news about one result. Its changes began together."""

    kind: NewsKind
    result: CellResult
    #: The one that matters most comes first.
    changes: tuple[Change, ...]
    onset: Onset | None = None

    @property
    def checks(self) -> tuple[str, ...]:
        return tuple(change.check.name for change in self.changes if change.check)


class _News(NamedTuple):
    kind: NewsKind
    change: Change
    onset: Onset | None = None


def news_of(results: Results, history: NightHistory, threshold: float) -> list[Item]:
    """Tell what changed in a night that `history` has not taken in yet, the most urgent first."""
    items = []
    for now in results.cells:
        together: dict[tuple[object, ...], list[_News]] = {}
        for news in _news_of_result(now, history, threshold):
            waiver = news.change.check.known if news.kind == "known" and news.change.check else None
            together.setdefault((news.kind, news.onset, waiver), []).append(news)
        for group in together.values():
            changes = sorted((news.change for news in group), key=lambda change: change.percent or 0)
            items.append(Item(kind=group[0].kind, result=now, changes=tuple(changes), onset=group[0].onset))
    return sorted(items, key=lambda item: get_args(NewsKind).index(item.kind))


def _news_of_result(now: CellResult, history: NightHistory, threshold: float) -> Iterator[_News]:
    earlier = history.last_outcomes(now)
    changes = changes_of(now, earlier, threshold)
    if not has_outcome(now):
        if now.status in ("error", "unavailable") or not now.finished or any(map(ran, earlier)):
            yield _News("no verdict", changes.items[0])
        return

    for change in changes.of_kind("broke", "still-broken"):
        yield _failure(change, history)
    yield from _recoveries(now, changes, history)
    if passed(now):  # One that failed has its own news.
        gaps = changes.of_kind("not-retested") or changes.of_kind(*SHORTFALLS)[:1]
        yield from (_News("no verdict", change) for change in gaps)
    if changes.reference:
        yield from _regressions(now, changes, history, threshold)


def _failure(change: Change, history: NightHistory) -> _News:
    onset = history.onset(change.now, change.check.name if change.check else None)
    if change.check and change.check.known:
        return _News("known", change, onset)
    if _fails_in_a_new_way(change):
        return _News("newly broken", change)
    # The night before may not have run the check, or may have passed it by chance.
    began_tonight = onset.first_bad.night == len(history.days)
    is_on_another_gpu = change.check is not None and change.check.id.gpu is not None
    is_new = change.kind == "broke" and (began_tonight or is_on_another_gpu)
    return _News("newly broken" if is_new else "still broken", change, onset)


def _fails_in_a_new_way(change: Change) -> bool:
    """Say whether a check that had failed has now got worse, or has left the kind of fault that was waived."""
    if change.kind != "still-broken" or change.check is None or change.before is None:
        return False
    earlier = CheckIndex(change.before).like(change.check.name)
    if any(kind_of(each) == kind_of(change.check) for each in earlier):
        return False
    return bool(change.check.worse_than) or any(each.known for each in earlier)


def _recoveries(now: CellResult, changes: Changes, history: NightHistory) -> Iterator[_News]:
    """Tell of what passes now. A wrong value stays news for as long as the same wheels are tested."""
    standing = history.standing_of(now)
    wrong_at_times = {}
    for before in standing.counted_runs:
        for check in before.checks:
            if check.name in {each.name for each in standing.intermittent}:
                wrong_at_times[check.name] = Change("intermittent", before, now, check)
    for change in wrong_at_times.values():
        yield _News("intermittent", change)

    flaky = most_specific([check for check in now.checks if check.flaky])
    told = {*wrong_at_times, *(check.name for check in flaky)}
    for change in changes.of_kind("fixed", "intermittent"):
        if change.check is None or change.check.name not in told:
            yield _News("fixed" if change.kind == "fixed" else "intermittent", change)
    for check in flaky:
        yield _News("flaky", Change("warned", now, now, check))


def _regressions(now: CellResult, changes: Changes, history: NightHistory, threshold: float) -> Iterator[_News]:
    assert changes.reference
    since_last_night = Onset(history.tonight(changes.reference), history.tonight(now))
    for change in changes.of_kind(*LOST_FEATURES):
        yield _News("lost a feature", change, since_last_night)
    slower = changes.of_kind("slower")
    for change in slower:
        yield _News("slower", change, since_last_night)

    told = {change.check.name for change in slower if change.check}
    rates = measured_rates(now)
    for check in now.checks:
        slump = history.slump(now, check.name, threshold) if check.name in rates and check.name not in told else None
        if slump:
            told.add(check.name)
            rate = rates[check.name]
            change = Change("slower", changes.reference, now, check, (replace(rate, median=slump.level), rate))
            began_tonight = slump.onset.first_bad.night == len(history.days)
            yield _News("slower" if began_tonight else "still slower", change, slump.onset)
    for change in changes.of_kind("noisy"):
        if change.check and change.check.name not in told:
            yield _News("perhaps slower", change, since_last_night)
