"""Which failures a policy's waivers cover. The gate, the reports and `run --waivers` all use these rules."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from rocm_matrix.matrix.cell import Point
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import Waiver, widened
from rocm_matrix.results.check_id import STAGES, CheckId
from rocm_matrix.results.evidence import why_pass_is_void
from rocm_matrix.results.project import command_of, is_command, stops_at_a_failure, tests_of
from rocm_matrix.results.types import CellResult, Check, KnownFailure, Results

#: Test runners exit with this when tests fail, and with other codes when they abort.
_TESTS_FAILED = 1


def valid_waivers(matrix: Matrix, today: datetime.date | None = None) -> list[Waiver]:
    """List a matrix file's waivers that have not expired. Days are those of UTC."""
    today = today or datetime.datetime.now(datetime.timezone.utc).date()
    if matrix.file.policy is None:
        return []
    return [widened(waiver, matrix.catalog) for waiver in matrix.file.policy.waive if waiver.expires >= today]


def names(pattern: str, check: str) -> bool:
    """Say whether a check's name in a policy, such as `gemm`, names a recorded check, such as `gemm[float16,gpu1]`."""
    return CheckId.parse(pattern).covers(CheckId.parse(check))


def can_be_waived(check: str) -> bool:
    """Say whether a check may be waived at all. A stage may not, because no check runs after it fails."""
    return CheckId.parse(check).name not in STAGES


def waiver_naming(check: str, point: Point, waivers: Iterable[Waiver]) -> Waiver | None:
    """Find a waiver that names this check of this cell."""
    for waiver in waivers:
        if waiver.matches(point) and names(waiver.check, check):
            return waiver
    return None


def waiver_of_failure(check: Check, result: CellResult, waivers: Sequence[Waiver]) -> Waiver | None:
    """Find the waiver that covers a failed check."""
    if not can_be_waived(check.name):
        return None
    if is_command(check.id):
        return _waiver_of_command(check, result, waivers)
    return waiver_naming(check.name, result, waivers)


def _waiver_of_command(command: Check, result: CellResult, waivers: Sequence[Waiver]) -> Waiver | None:
    """A project's command needs no waiver of its own if waived tests are all that made it fail."""
    own_waiver = waiver_naming(command.name, result, waivers)
    failed_tests = [test for test in tests_of(command, result) if test.status == "failed"]
    ended_normally = command.metrics.get("exit_status") == _TESTS_FAILED
    if not failed_tests or not ended_normally:
        # A policy that waives the command beside one of its tests does not mean to allow an abort.
        return None if _has_waived_test(command, result, waivers) else own_waiver
    test_waivers = [waiver_naming(test.name, result, waivers) for test in failed_tests]
    if all(test_waivers) and not stops_at_a_failure(command, result):
        return test_waivers[0]
    return own_waiver


def _has_waived_test(command: Check, result: CellResult, waivers: Iterable[Waiver]) -> bool:
    for waiver in waivers:
        parent = command_of(CheckId.parse(waiver.check))
        if parent and parent.covers(command.id) and waiver.matches(result):
            return True
    return False


def left_open(result: CellResult) -> list[Check]:
    """List the checks for which a failed result has no outcome. No waiver covers that."""
    return [check for check in result.checks if check.status == "error" or check.skip_reason == "cut-off"]


def got_to_its_end(result: CellResult) -> bool:
    """Say whether a failed result did all that it set out to do."""
    if left_open(result):
        return False
    if result.action == "audit" and result.finished:
        return True
    return result.device is not None and why_pass_is_void(result) is None


def mark_known(results: Results, waivers: Sequence[Waiver]) -> Results:
    """Return the results with each failure that a waiver covers marked as known."""
    return replace(results, cells=tuple(mark_known_in(cell, waivers) for cell in results.cells))


def mark_known_in(result: CellResult, waivers: Sequence[Waiver]) -> CellResult:
    """Return one result with each failure that a waiver covers marked as known."""
    if result.status != "failed":
        return result
    checks = []
    for check in result.checks:
        waiver = waiver_of_failure(check, result, waivers) if check.status == "failed" else None
        known = None
        if waiver:
            known = KnownFailure(reason=waiver.reason, link=waiver.link, expires=waiver.expires.isoformat())
        checks.append(replace(check, known=known))
    return replace(result, checks=tuple(checks))


def is_known(result: CellResult) -> bool:
    """Say whether a result failed only in checks that are marked as known, and left nothing open."""
    if result.status != "failed":
        return False
    failures = result.failures
    return bool(failures) and all(check.known for check in failures) and got_to_its_end(result)
