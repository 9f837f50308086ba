"""The binary search over the dates of the nightlies."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from rocm_matrix.commands.bisect.judges import ByRate, Judge, Judgement, Trial, worst_slowdown
from rocm_matrix.commands.bisect.nightlies import Date, Nightlies
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.util.live import Say

#: Takes a torch version, its judge, and the number of this run of it, from 1.
TryVersion = Callable[[str, Judge, int], Trial]


class Regression(NamedTuple):
    last_good: Trial
    first_bad: Trial
    #: Builds between the two that could not be judged, any of which may be the first bad one.
    untested: list[str]
    installs: int
    #: Builds that were judged both ways, and then by the majority of three runs.
    unsteady: list[str]


class Search:
    """Searches for a failure or, where both ends pass and the later one is slower, for the slowdown."""

    def __init__(self, nightlies: Nightlies, try_version: TryVersion, judge: Judge, threshold: float, say: Say) -> None:
        self._nightlies = nightlies
        self._try_version = try_version
        self._judge = judge
        self._threshold = threshold
        self._say = say
        self._trials: dict[Date, Trial] = {}
        self._confirmed: set[Date] = set()
        self._unsteady: list[str] = []

    def run(self, good_date: Date) -> Regression:
        first, last = self._verified_ends(good_date)
        good, bad = self._narrowed(first, last)
        # One verdict by chance would send the search to the wrong nightly, so both sides must hold a second time.
        while not (self._holds(bad) and self._holds(good)):
            _require(self._trials[first], "good")
            _require(self._trials[last], "bad")
            good, bad = self._narrowed(*self._closest_pair())
        last_good, first_bad = self._trials[good], self._trials[bad]
        if isinstance(self._judge, ByRate):
            first_bad = self._judge.confirmed(last_good, first_bad, self._threshold)
        untested = [self._trials[date].version for date in sorted(self._trials) if good < date < bad]
        return Regression(last_good, first_bad, untested, len(self._trials), self._unsteady)

    def _verified_ends(self, good_date: Date) -> tuple[Date, Date]:
        """Try both ends. A day without a complete set stands for the build before it, which an install then got."""
        dates = self._nightlies.dates
        until_good = [date for date in dates if date <= good_date]
        after_good = [date for date in dates if date > good_date]
        good = self._try_first_whole([*reversed(until_good), *after_good], "good")
        _require(self._trials[good], "good")
        bad = self._try_first_whole([date for date in reversed(dates) if date > good], "bad")
        later = self._trials[bad]
        if later.judgement == "good":
            by_rate = worst_slowdown(self._trials[good].result, later.result, self._threshold)
            if by_rate:
                self._say(f"both ends pass, but {by_rate.name} has become slower, so the search is for that")
                self._judge = by_rate
                self._trials[bad] = by_rate(later.version, later.result)
        _require(self._trials[bad], "bad")
        return good, bad

    def _narrowed(self, good: Date, bad: Date) -> tuple[Date, Date]:
        untried = [date for date in self._nightlies.dates if good < date < bad and date not in self._trials]
        while untried:
            middle = untried.pop(len(untried) // 2)
            version = self._nightlies.whole(middle)
            if version is None:
                continue
            self._say(f"{len(untried) + 1} nightlies are left")
            trial = self._try(middle, version)
            if trial.judgement == "good":
                good = middle
            elif trial.judgement == "bad":
                bad = middle
            untried = [date for date in untried if good < date < bad]
        return good, bad

    def _holds(self, date: Date) -> bool:
        """Run a nightly again, and a third time if the two runs disagree. Say whether its first verdict stands."""
        if date in self._confirmed:
            return True
        self._confirmed.add(date)
        first = self._trials[date]
        self._say(f"confirming that torch {first.version} is {first.judgement}")
        second = self._try_version(first.version, self._judge, 2)
        if second.judgement == first.judgement:
            return True

        self._unsteady.append(first.version)
        third = self._try_version(first.version, self._judge, 3)
        if third.judgement == first.judgement:
            return True
        self._trials[date] = third if third.judgement == second.judgement else third._replace(judgement="skip")
        return False

    def _closest_pair(self) -> tuple[Date, Date]:
        """Find the earliest bad nightly so far, and the latest good one before it."""
        bad = min(date for date, trial in self._trials.items() if trial.judgement == "bad")
        good = max(date for date, trial in self._trials.items() if trial.judgement == "good" and date < bad)
        return good, bad

    def _try_first_whole(self, dates: Iterable[Date], end: Judgement) -> Date:
        for date in dates:
            version = self._nightlies.whole(date)
            if version:
                self._try(date, version)
                return date
        raise NoVerdict(f"--{end}: torch {self._nightlies.series} has no complete set near that date. Try --torch.")

    def _try(self, date: Date, version: str) -> Trial:
        self._trials[date] = self._try_version(version, self._judge, 1)
        return self._trials[date]


def _require(trial: Trial, expected: Judgement) -> None:
    """Refuse an end of the search that is not what its option says."""
    if trial.judgement == expected:
        return
    state = "cannot be judged" if trial.judgement == "skip" else f"is {trial.judgement}"
    if trial.culprit:
        state += f" ({trial.culprit.name}: {trial.culprit.message.removeprefix('command failed: ')})"
    raise UsageError(f"--{expected}: torch {trial.version} {state}. Choose another date, or check what judges it.")
