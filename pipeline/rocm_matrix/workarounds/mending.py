"""From failed checks to verified workarounds: find the faulty calls, cure them, and run the work again."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rocm_matrix.cell.program_checks import PROGRAM
from rocm_matrix.environment.switch import AS_IT_WAS
from rocm_matrix.probe.checks import CHECKS
from rocm_matrix.results.check_id import DEVICE, SHADOW, STAGES
from rocm_matrix.results.types import CellResult, Check
from rocm_matrix.results.workarounds import WorkaroundFile
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.live import Say
from rocm_matrix.util.text import one_line, some
from rocm_matrix.workarounds.cures import Cures
from rocm_matrix.workarounds.trials import OutOfTime, Subject
from rocm_matrix.workarounds.work import Work, checks_of_command

#: A program that stops at its first fault needs a round for each.
_MOST_ROUNDS = 20
_CHECKS_IN_ONE_PROGRAM = 4
_NO_CALL = "its fault is in no call that a workaround takes over, such as one that names a backend's own operator"
_TIMED = ("bench", "cliff")


class Mended(NamedTuple):
    #: Those that the environment had, and the new ones.
    workarounds: WorkaroundFile
    #: The checks as they end with them.
    checks: tuple[Check, ...]
    #: The checks that went wrong before, and pass now.
    cured: tuple[str, ...] = ()
    #: Why each call or operator that was looked at has no workaround.
    uncured: Mapping[str, str] = {}


def mendable(checks: Iterable[Check]) -> list[Check]:
    """Return the checks that went wrong where an operator may be the cause."""
    wrong = [check for check in checks if check.status in ("failed", "error") and check.id.name not in STAGES]
    return [check for check in wrong if check.name in CHECKS or check.id.name == SHADOW]


class Mending:
    """One search for the workarounds of an environment, which is started with `variables`."""

    def __init__(self, work: Work, variables: Mapping[str, str], found: CellResult, deadline: float, say: Say) -> None:
        """`found` is any result of the environment. `deadline` is on the clock of `time.monotonic`."""
        self._work = work
        self._variables = variables
        self._found = found
        self._deadline = deadline
        self._say = say
        self._searched: set[str] = set()
        self._traced: set[tuple[str, str]] = set()

    def mend(self, checks: Sequence[Check], installed: WorkaroundFile) -> Mended:
        """Cure what can be cured of `checks`, which were made with the `installed` workarounds."""
        cures = Cures(installed, self._say)
        latest = list(checks)
        verified = installed
        up_to_date: set[str] = set()
        for _ in range(_MOST_ROUNDS):
            if self._find_more(cures, mendable(latest)):
                up_to_date = {_run_of(check) for check in mendable(latest)}
                latest = self._run_again(latest, mendable(latest), cures.kept)
            elif cures.kept != verified:
                self._say("checking everything again with the workarounds")
                passed = [check for check in latest if check.status == "passed" and check.id.name not in _TIMED]
                latest = self._run_again(
                    latest, [each for each in passed if _run_of(each) not in up_to_date], cures.kept
                )
                verified = cures.kept
            else:
                break

        spoiled = _spoiled(checks, latest)
        if spoiled or cures.kept != verified:
            reason = f"with them, {some(spoiled)} no longer passed" if spoiled else "the search did not come to an end"
            return Mended(installed, tuple(checks), uncured={**cures.uncured, "all new workarounds": reason})
        if cures.kept != installed and any(check.name == PROGRAM and check.status == "error" for check in latest):
            reason = "your command's values got no verdict with them"
            return Mended(installed, tuple(checks), uncured={**cures.uncured, "all new workarounds": reason})
        cures.uncured = cures.uncured or _without_a_faulty_call(mendable(latest))
        passing = {check.name for check in latest if check.is_right}
        cured = tuple(check.name for check in mendable(checks) if check.name in passing)
        return Mended(cures.kept, tuple(latest), cured, cures.uncured)

    def _find_more(self, cures: Cures, failing: Sequence[Check]) -> bool:
        """Search on the calls that the checks name, or else make. Tell whether that changed the workarounds."""
        before = cures.kept
        try:
            self._search(cures, failing, _users_place)
            for names in self._to_trace(failing):
                if cures.kept != before:
                    break
                if time.monotonic() >= self._deadline:
                    raise OutOfTime
                self._say(f"looking for the faulty calls of {some(names)}")
                self._traced.update((check.name, check.message) for check in failing if check.name in names)
                variables = self._work.with_workarounds(self._variables, cures.kept)
                self._search(cures, self._work.run_as_program(variables, names, self._found).checks, lambda _: "")
        except OutOfTime:
            cures.uncured["the remaining faults"] = "the time budget ran out"
        return cures.kept != before

    def _to_trace(self, failing: Sequence[Check]) -> list[list[str]]:
        """Group the checks to run as programs. One that may end its process runs alone."""
        new = [check for check in failing if check.name in CHECKS and (check.name, check.message) not in self._traced]
        alone = [check.name for check in new if check.failure in ("crashed", "hung")]
        others = [check.name for check in new if check.name not in alone]
        starts = range(0, len(others), _CHECKS_IN_ONE_PROGRAM)
        return [*(others[start : start + _CHECKS_IN_ONE_PROGRAM] for start in starts), *([name] for name in alone)]

    def _search(self, cures: Cures, checks: Iterable[Check], place_of: Callable[[Check], str]) -> None:
        places = {repro: place_of(check) for check in checks for repro in check.repros}
        new = [repro for repro in places if repro not in self._searched and Path(repro).is_file()]
        self._searched.update(new)
        if new:
            with self._work.trials(self._variables, self._deadline) as trials:
                cures.search(trials, [Subject(Path(repro), places[repro]) for repro in new])

    def _run_again(self, checks: Sequence[Check], chosen: Sequence[Check], kept: WorkaroundFile) -> list[Check]:
        variables = self._work.with_workarounds(self._variables, kept)
        return run_again(self._work, variables, checks, [check.name for check in chosen], kept)


def _without_a_faulty_call(failing: Sequence[Check]) -> dict[str, str]:
    """Say why checks still fail, although every call that was tried is right."""
    of_calls = {check.name: _NO_CALL for check in failing if check.name != PROGRAM}
    if of_calls or not failing:
        return of_calls
    return {"your command": f"no call is at fault, but {failing[0].message}"}


def _users_place(check: Check) -> str:
    return str(check.metrics.get("place", ""))


def _run_of(check: Check) -> str:
    """Name what must run for a check to be made. One run of the command makes the checks of all its operators."""
    return SHADOW if check.id.name == SHADOW else check.name


def run_again(
    work: Work, variables: Mapping[str, str], checks: Sequence[Check], names: Sequence[str], expected: WorkaroundFile
) -> list[Check]:
    """Repeat the named checks, and the command if one is its own. Return all `checks`, with those replaced."""
    latest = {check.name: check for check in checks}
    of_suite = [name for name in names if name in CHECKS]
    if of_suite:
        result = _with_expected(work.run_checks(variables, of_suite), expected)
        latest |= {check.name: check for check in result.checks if check.name in of_suite}
    if any(latest[name].id.name == SHADOW for name in names):
        result = _with_expected(work.run_command(variables), expected)
        latest = {name: check for name, check in latest.items() if check.id.name != SHADOW}
        latest |= {check.name: check for check in checks_of_command(result.checks)}
    return list(latest.values())


def _with_expected(result: CellResult, expected: WorkaroundFile) -> CellResult:
    """Return a result if it had the workarounds that it was meant to verify."""
    if result.workarounds != expected.workarounds:
        raise NoVerdict(f"the workarounds were not in effect in a new process. {AS_IT_WAS} {one_line(result.reason)}")
    return result


def verify_installed(work: Work, variables: Mapping[str, str], mended: Mended) -> None:
    """Raise unless a plain start of the environment has the workarounds, and passes the checks that they cured."""
    of_command = [check.name for check in mended.checks if check.name == PROGRAM and check.status == "passed"]
    names = [DEVICE, *mended.cured, *of_command]
    known = [*mended.checks, Check(name=DEVICE, status="passed")]
    checks = run_again(work, variables, known, names, mended.workarounds)
    spoiled = _spoiled(mended.checks, checks)
    if spoiled:
        raise NoVerdict(f"{some(spoiled)} passed on trial, but not once the workarounds were installed. {AS_IT_WAS}")


def _spoiled(before: Sequence[Check], after: Sequence[Check]) -> list[str]:
    """Name the checks that passed and no longer do. A program that gets further may show further faults."""
    ended_early = any(check.name == PROGRAM and check.status != "passed" for check in before)
    passed = {check.name for check in before if check.status == "passed"}
    wrong = [check for check in after if check.status in ("failed", "error") or check.skip_reason == "cut-off"]
    return [check.name for check in wrong if check.name in passed and not (ended_early and check.id.name == SHADOW)]
