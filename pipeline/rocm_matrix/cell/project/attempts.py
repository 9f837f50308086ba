"""Joining the attempts of a project's command that `--retries` ran more than once."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.records.results import Check


class Attempt(NamedTuple):
    """What one run of a command showed, or several runs together."""

    command: Check
    cases: list[Check]
    rates: list[Check]
    used_gpu: bool

    @property
    def failed(self) -> bool:
        return any(check.status == "failed" for check in (self.command, *self.cases))


def flaky(passed: Check, failed: Check) -> Check:
    """Mark a check that both passed and failed, and keep the failure's message."""
    message = f"flaky: it passed once, and failed once with: {failed.message}"
    return replace(passed, flaky=True, message=message)


def join(earlier: Attempt, later: Attempt) -> Attempt:
    """Join a failed attempt and the next. A test that passed in one and failed in the other is flaky."""
    cases = {case.name: case for case in earlier.cases}
    for case in later.cases:
        cases[case.name] = _join_case(cases.get(case.name), case)
    still_failing = any(case.status == "failed" for case in cases.values())

    command = later.command
    if command.status == "passed":
        command = earlier.command if still_failing else flaky(command, earlier.command)
    elif not still_failing and _failed_only_by_its_tests(later):
        # Other tests failed this time, and each of them passed before.
        command = replace(command, status="passed", flaky=True, message=f"flaky: {command.message}")
    return Attempt(command, list(cases.values()), later.rates, earlier.used_gpu or later.used_gpu)


def _join_case(earlier: Check | None, later: Check) -> Check:
    if earlier is None:
        return later
    if earlier.flaky or later.status == "skipped":
        return earlier
    if earlier.status == "failed" and later.status == "passed":
        return flaky(later, earlier)
    if earlier.status == "passed" and later.status == "failed":
        return flaky(earlier, later)
    return later


def _failed_only_by_its_tests(attempt: Attempt) -> bool:
    """Test runners exit with 1 when tests fail, and with other codes when they abort."""
    has_failed_case = any(case.status == "failed" for case in attempt.cases)
    return has_failed_case and attempt.command.metrics.get("exit_status") == 1
