"""Giving the environment workarounds for what its set gets wrong, and holding it to the user's own program."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.program_checks import PROGRAM
from rocm_matrix.cell.status import conclude
from rocm_matrix.cli.dialog import Dialog
from rocm_matrix.commands.setup import merit
from rocm_matrix.commands.setup.output import has_miopen_off
from rocm_matrix.environment.journal import Transaction
from rocm_matrix.environment.switch import AS_IT_WAS
from rocm_matrix.environment.workarounds import (
    can_have_workarounds,
    has_unusable_workarounds,
    workaround_files,
    workarounds_in_effect,
)
from rocm_matrix.matrix.schema import RunTable
from rocm_matrix.report.workarounds import REPLACED, describe_reason, describe_workaround
from rocm_matrix.results.check_id import DEVICE, SHADOW
from rocm_matrix.results.evidence import ran
from rocm_matrix.results.standing import Standing, standing
from rocm_matrix.results.types import Check, first_problem
from rocm_matrix.run.plan import environment_cells
from rocm_matrix.util.errors import BadWheels, NoVerdict
from rocm_matrix.util.text import one_line, short_path, some
from rocm_matrix.wheels.installed import Environment, describe_python
from rocm_matrix.workarounds.mending import Mended, Mending, mendable, run_again, verify_installed
from rocm_matrix.workarounds.work import Work, checks_of_command

_BUDGET_SECONDS = 1800
_WITHOUT_IT = (
    "Run `setup` without the command, install the packages that your program needs, and see all that it prints with "
    "`rocm-matrix check --env PATH -- COMMAND`."
)


class Unmended(BadWheels):
    """A set that needed workarounds to do the user's work does not do it with those that were found."""


def worth_mending(found: Standing) -> list[Check]:
    """Return the failures to look for workarounds for. A hang is too costly to bring about again."""
    return [check for check in mendable(found.result.failures) if check.failure != "hung"]


def most_hopeful(tested: Iterable[Standing], asked: RunTable) -> Standing | None:
    """Among sets that will not do, pick the one with the fewest obstacles, if workarounds may remove them all."""
    hopeful = []
    for each in tested:
        obstacles = merit.obstacles(each, asked)
        if ran(each.result) and obstacles and all(check in worth_mending(each) for check in obstacles):
            hopeful.append(each)
    return min(hopeful, key=lambda each: len(merit.obstacles(each, asked)), default=None)


def with_miopen_on(best: Standing, tested: Sequence[Standing]) -> Standing | None:
    """Return the trial that made a set's MIOpen be turned off, if all that MIOpen did there was to give wrong values.

    Where it raises or crashes, the cause is seldom one kernel, and then it is better off altogether.
    """
    if not has_miopen_off(best.result):
        return None
    for trial in reversed(tested):
        failures = {check.failure for check in trial.checks if check.passes_without_miopen}
        if failures and trial.result.installed == best.result.installed:
            return trial if failures == {"wrong"} else None
    return None


class Mender:
    """Works within an open change of the environment, which its errors roll back."""

    def __init__(self, job: Job, command: Sequence[str], dialog: Dialog) -> None:
        self._job = replace(job, command=tuple(command), out=job.out / "workarounds")
        self._dialog = dialog
        self.command = self._job.command

    def has_work(self, environment: Environment, found: Standing) -> bool:
        return bool(self.command or (worth_mending(found) and can_have_workarounds(environment)))

    def mend(
        self, environment: Environment, transaction: Transaction, found: Standing, must_cure: Sequence[str]
    ) -> Standing:
        """Add workarounds to the change, and return what is known of the environment with them.

        Raises Unmended if it will not do even so, or if one of the checks that they `must_cure` still fails.
        """
        is_stale = has_unusable_workarounds(environment, found.result.workarounds)
        if not self.has_work(environment, found) and not is_stale:
            self._require_fit(found, must_cure)
            return found
        environment = describe_python(environment.interpreter)
        job = replace(self._job, environment=environment)
        work = Work(job, environment_cells(environment, [found.result.gfx], ())[0])
        mended = self._search(work, environment, found)
        after = _with_checks(found, mended) if mended.workarounds.workarounds else found
        self._require_fit(after, must_cure)
        _require_right_program(mended, is_asked=bool(job.command))

        files = workaround_files(environment, mended.workarounds)
        transaction.add("workarounds", files)
        if files and is_stale:
            self._dialog.say(REPLACED)
        if files and mended.workarounds.workarounds:
            verify_installed(work, job.variables, mended)
            self._dialog.say("These calls are now computed in another way, with no change to your programs:")
            for workaround in mended.workarounds.workarounds:
                self._dialog.say(f"{describe_workaround(workaround)} ({describe_reason(workaround)})", indent=2)
        return after

    def _require_fit(self, found: Standing, must_cure: Sequence[str]) -> None:
        is_cured = all(check.is_right for check in found.checks if check.name in must_cure)
        if not is_cured or not merit.will_do(found, self._job.checking):
            raise Unmended(f"no workaround was found for {some(check.name for check in worth_mending(found))}.")

    def _search(self, work: Work, environment: Environment, found: Standing) -> Mended:
        variables = work.job.variables
        device = work.run_checks(variables, [DEVICE])
        installed = workarounds_in_effect(environment, device)
        names = [check.name for check in worth_mending(found)]
        if names:
            self._dialog.say(f"Looking for workarounds for {some(names)}:")
        checks = [check for check in found.result.checks if check.name in names or check.status == "passed"]
        checks = run_again(work, variables, checks, names, installed)
        if not installed.workarounds:  # A failure that does not show again keeps counting.
            checks = [check for check in checks if check.name not in names or check.status == "failed"]
        if work.job.command:
            self._dialog.say("Checking your program:")
            checks += checks_of_command(work.run_command(variables).checks)
        mending = Mending(work, variables, device, time.monotonic() + _BUDGET_SECONDS, self._say)
        return mending.mend(checks, installed)

    def _say(self, text: str) -> None:
        self._dialog.say(one_line(text, 200), indent=2)


def _with_checks(found: Standing, mended: Mended) -> Standing:
    """Return a set's standing with the checks that were made again. Its other failures keep counting."""
    checks = {check.name: check for check in found.checks}
    checks |= {check.name: check for check in mended.checks if check.name in checks and check.id.name != SHADOW}
    result = replace(found.result, checks=tuple(checks.values()), workarounds=mended.workarounds.workarounds)
    return standing(conclude(result, (), "passed", ""))


def _require_right_program(mended: Mended, *, is_asked: bool) -> None:
    of_program = [check for check in mended.checks if check.id.name == SHADOW]
    problem = first_problem(of_program)
    if problem and any(check.failure for check in of_program):
        sentences = [f"your program does not run correctly: {one_line(problem.message, 400)}."]
        sentences += [f"No workaround for {one_line(call, 80)}: {why}." for call, why in mended.uncured.items()]
        sentences += [f"The script is {short_path(Path(repro))}." for repro in problem.repros[:1]]
        raise BadWheels(" ".join([*sentences, AS_IT_WAS, "To try another set, name it with --rocm or --channel."]))
    if problem:
        raise NoVerdict(f"your program got no verdict: {one_line(problem.message, 400)}. {AS_IT_WAS} {_WITHOUT_IT}")
    if is_asked and not any(check.name == PROGRAM for check in of_program):
        raise NoVerdict(f"your program made no call on the device that could be checked. {AS_IT_WAS}")
