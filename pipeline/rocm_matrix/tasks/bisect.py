"""Finding the first bad nightly."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec

from rocm_matrix.cell.context import RunContext
from rocm_matrix.cell.pipeline import run_cell
from rocm_matrix.cell.stages.command import NAME as _COMMAND
from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.records.results import CellResult, Check
from rocm_matrix.records.storage import read_json, write_json
from rocm_matrix.run.plan import planned_result
from rocm_matrix.tasks.nightlies import Date, Nightlies
from rocm_matrix.wheels.net.store import Say

Judgement = Literal["good", "bad", "skip"]
_SKIP = 125


class Trial(msgspec.Struct, frozen=True):
    version: str
    judgement: Judgement
    result: CellResult
    #: The check that made it bad, or untestable.
    culprit: Check | None = None


class State(msgspec.Struct, frozen=True):
    """What an interrupted search has learnt. It counts only for the same `question`."""

    question: str
    trials: dict[str, Trial] = {}
    schema: int = 1


class Found(NamedTuple):
    last_good: Trial
    first_bad: Trial
    #: Builds between the two that could not be judged, any of which may be the first bad one.
    untested: list[str]
    installs: int


def search(nightlies: Nightlies, good: Date, judge: Callable[[str], Trial], say: Say) -> Found:
    """An end without a whole set stands for the build before it, which is what an install on that day got."""
    trials: dict[Date, Trial] = {}

    def first_whole(dates: Iterable[Date], expected: Judgement) -> Date:
        for date in dates:
            if version := nightlies.whole(date):
                trials[date] = trial = judge(version)
                if trial.judgement == expected:
                    return date
                why = f" ({trial.culprit.name}: {trial.culprit.message})" if trial.culprit else ""
                state = "cannot be judged" if trial.judgement == "skip" else f"is {trial.judgement}"
                raise UsageError(f"--{expected}: torch {version} {state}{why}. Choose another date.")
        raise NoVerdict(f"--{expected}: torch {nightlies.series} has no whole set near that date. Try --torch.")

    dates = nightlies.dates
    low = first_whole([*(d for d in reversed(dates) if d <= good), *(d for d in dates if d > good)], "good")
    high = first_whole((date for date in reversed(dates) if date > low), "bad")
    open_dates = [date for date in dates if low < date < high]
    while open_dates:
        date = open_dates.pop(len(open_dates) // 2)
        if version := nightlies.whole(date):
            say(f"{len(open_dates) + 1} nightlies are left")
            trials[date] = trial = judge(version)
            low, high = {"good": (date, high), "bad": (low, date), "skip": (low, high)}[trial.judgement]
            open_dates = [date for date in open_dates if low < date < high]
    untested = [trial.version for date, trial in sorted(trials.items()) if low < date < high]
    return Found(trials[low], trials[high], untested, len(trials))


class Judge:
    """Installs and tries one nightly, or remembers having done so."""

    def __init__(
        self, nightlies: Nightlies, context: RunContext, command: Sequence[str], question: str, say: Say
    ) -> None:
        self._nightlies, self._context, self._command, self._say = nightlies, context, command, say
        self._path = context.job.out / "bisect-state.json"
        self._state = State(question, {})
        with contextlib.suppress(UsageError):
            if (earlier := read_json(self._path, State)).question == question:
                self._state = earlier

    def forget(self) -> None:
        self._state.trials.clear()
        self._path.unlink(missing_ok=True)

    def __call__(self, version: str) -> Trial:
        remembered = version in self._state.trials
        if not remembered:
            self._say(f"trying torch {version}")
            self._state.trials[version] = self._try(version)
            write_json(self._path, self._state)
        trial = self._state.trials[version]
        self._say(f"torch {version}: {trial.judgement}{' (from the interrupted search)' * remembered}")
        return trial

    def _try(self, version: str) -> Trial:
        cell = self._nightlies.cell_for(version)
        planned = planned_result(cell, self._context.job, None)
        result = run_cell(cell, planned, self._context)
        if result.status == "error":
            raise NoVerdict(f"torch {version} got no verdict: {result.reason}. Mend that, and run the same command.")
        judgement, culprit = self._by_command(result) if self._command else self._by_checks(result)
        return Trial(version, judgement, result, culprit)

    def _by_checks(self, result: CellResult) -> tuple[Judgement, Check | None]:
        """With --checks, a build that breaks before it gets to them cannot be judged; and a warning is bad too."""
        named = self._context.job.settings.checks
        asked = [check for check in result.checks if not named or {check.name, check.id.name} & set(named)]
        bad = ("failed", "warning") if named else ("failed",)
        if culprit := next((check for check in asked if check.status in bad), None):
            return "bad", culprit
        if any(check.status == "passed" for check in asked) and (named or result.status == "passed"):
            return "good", None
        return "skip", next((check for check in result.checks if check.status != "passed"), None)

    def _by_command(self, result: CellResult) -> tuple[Judgement, Check | None]:
        """The exit codes of `git bisect run`. A hang is bad."""
        check = next((check for check in result.checks if check.name == _COMMAND), None)
        if check is None:
            return "skip", next((check for check in result.checks if check.status != "passed"), None)
        status = int(check.metrics.get("exit_status", 1) or 0)
        if not 0 <= status < 128:
            raise NoVerdict(f"{check.message}, which stops the search. To call a crash bad, exit 1 from a wrapper.")
        return ("good", None) if status == 0 else ("skip" if status == _SKIP else "bad", check)
