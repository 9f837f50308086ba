"""Calling a nightly's result good, bad or untestable: by its checks, by a command's exit code, or by a rate."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from rocm_matrix.cell.project.install import INSTALL
from rocm_matrix.cell.stages import project
from rocm_matrix.cell.suite import is_project_check
from rocm_matrix.results.check_id import PROJECT, CheckId
from rocm_matrix.results.evidence import passed
from rocm_matrix.results.project import is_command, ran_no_test
from rocm_matrix.results.rates import measured_rates, percent_change, same_hardware, slowdown
from rocm_matrix.results.types import Benchmark, CellResult, Check
from rocm_matrix.util.errors import NoVerdict

Judgement = Literal["good", "bad", "skip"]
# The exit codes of `git bisect run`.
_CANNOT_TEST = 125
_HIGHEST_VERDICT = 127


class Trial(NamedTuple):
    """A nightly that was installed and judged."""

    version: str
    judgement: Judgement
    result: CellResult
    #: The check that made it bad, or untestable.
    culprit: Check | None = None


#: Takes a torch version and its cell's result.
Judge = Callable[[str, CellResult], Trial]


def by_command(version: str, result: CellResult) -> Trial:
    """Judge by the exit code of the user's command. One that hangs is bad."""
    check = next((check for check in result.checks if check.name == project.COMMAND), None)
    if check is None:
        return _untestable(version, result)
    status = int(check.metrics.get("exit_status", 1) or 0)
    if not 0 <= status <= _HIGHEST_VERDICT:
        raise NoVerdict(f"{check.message}, which stops the search. To call a crash bad, exit 1 from a wrapper.")
    if status == 0:
        return Trial(version, "good", result)
    if status == _CANNOT_TEST:
        return Trial(version, "skip", result, check)
    return Trial(version, "bad", result, check)


@dataclasses.dataclass(frozen=True)
class ByChecks:
    """Judges by the named checks and the project's tests or, with no names, by the whole cell.

    A build that breaks before it gets to the named checks is untestable. A named check's warning is bad.
    """

    names: Sequence[str]

    def __call__(self, version: str, result: CellResult) -> Trial:
        counted = [check for check in result.checks if self._counts(check)]
        for check in counted:
            warns = check.status == "warning" and bool(self.names) and not is_project_check(check.id)
            if check.status == "failed" or warns:
                return Trial(version, "bad", result, check)
        for check in counted:
            if is_command(check.id) and ran_no_test(check, result):
                return Trial(version, "skip", result, check)
        if not self.names:
            is_good = passed(result)
        else:
            was_cut_off = any(check.skip_reason == "cut-off" for check in counted)
            any_passed = any(check.status == "passed" and check.name != INSTALL for check in counted)
            is_good = any_passed and not was_cut_off
        if is_good:
            return Trial(version, "good", result)
        return _untestable(version, result)

    def _counts(self, check: Check) -> bool:
        named = [CheckId.parse(name) for name in self.names]
        if not named or any(name.covers(check.id) for name in named):
            return True
        names_one_part = any(is_project_check(name) and name.variant for name in named)
        return check.id.name.lower() == PROJECT and not names_one_part


@dataclasses.dataclass(frozen=True)
class ByRate:
    """Judges by one benchmark: a build is bad if its rate is nearer to the slow end's than to the fast end's."""

    name: str
    fast: Benchmark
    slow: Benchmark

    def __call__(self, version: str, result: CellResult) -> Trial:
        rate = measured_rates(result).get(self.name)
        if rate is None or rate.work != self.fast.work or rate.unit != self.fast.unit:
            return _untestable(version, result)
        if rate.median >= math.sqrt(self.fast.median * self.slow.median):
            return Trial(version, "good", result)
        return Trial(version, "bad", result, _as_slower(self.name, self.fast, rate))

    def confirmed(self, last_good: Trial, first_bad: Trial, threshold: float) -> Trial:
        """Give `first_bad` with its loss against `last_good`. Raises NoVerdict if that loss does not count."""
        before = measured_rates(last_good.result)[self.name]
        after = measured_rates(first_bad.result)[self.name]
        if slowdown(before, after, threshold) is None:
            raise NoVerdict(
                f"{self.name} falls from {self.fast.median:.4g} to {self.slow.median:.4g} {self.slow.unit} between the "
                f"dates, but only from {before.median:.4g} to {after.median:.4g} between torch {last_good.version} and "
                f"{first_bad.version}. The slowdown is gradual, or it is noise. Try a lower --threshold, or --restart."
            )
        return first_bad._replace(culprit=_as_slower(self.name, before, after))


def worst_slowdown(good: CellResult, bad: CellResult, threshold: float) -> ByRate | None:
    """Make a judge of the benchmark that lost the most, if any lost more than the threshold and the noise."""
    if not same_hardware(good, bad):
        return None
    before, after = measured_rates(good), measured_rates(bad)
    losses = {}
    for name in before.keys() & after.keys():
        loss = slowdown(before[name], after[name], threshold)
        if loss is not None:
            losses[name] = loss
    if not losses:
        return None
    worst = max(sorted(losses), key=losses.__getitem__)
    return ByRate(worst, before[worst], after[worst])


def _as_slower(name: str, before: Benchmark, after: Benchmark) -> Check:
    loss = -percent_change(before, after)
    message = f"{loss:.0f}% slower: {before.median:.4g} -> {after.median:.4g} {after.unit}"
    return Check(name=name, status="failed", message=message, benchmark=after)


def _untestable(version: str, result: CellResult) -> Trial:
    problems = [check for check in result.checks if check.status != "passed"]
    obstacle = min(problems, key=lambda check: check.status != "failed", default=None)
    return Trial(version, "skip", result, obstacle)
