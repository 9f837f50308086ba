"""Which failures a policy's waivers cover. The gate, the reports and `run --waivers` all use these rules."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.cell import Point
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import Waiver, widened
from rocm_matrix.results.check_id import STAGES, CheckId
from rocm_matrix.results.evidence import why_pass_is_void, without_gpu
from rocm_matrix.results.faults import Fault, fault_of
from rocm_matrix.results.project import command_of, is_command, is_test_runner, stops_at_a_failure, tests_of
from rocm_matrix.results.rates import measured_rates
from rocm_matrix.results.signoff import SignOff
from rocm_matrix.results.types import CellResult, Check, KnownFailure, Results

#: Why a waiver does not cover a fault of the check that it names.
Miss = Literal["not-its-name", "other-kind", "other-diagnosis", "worse", "too-slow"]
#: Test runners exit with this when tests fail, and with other codes when they abort.
_TESTS_FAILED = 1
#: As a waiver's check, this lets a cell go uncompared with the baseline. It does not stand for the benchmarks.
BENCHMARKS = "bench"


def valid_waivers(matrix: Matrix, today: datetime.date | None = None) -> list[Waiver]:
    """List a matrix file's waivers that have not expired. Days are those of UTC."""
    today = today or datetime.datetime.now(datetime.timezone.utc).date()
    if matrix.file.policy is None:
        return []
    return [widened(waiver, matrix.catalog) for waiver in matrix.file.policy.waive if waiver.expires >= today]


def signed_waivers(signoff: SignOff, today: datetime.date) -> list[Waiver]:
    """List a sign-off's waivers that have not expired."""
    waivers = signoff.policy.waive if signoff.policy else ()
    return [widened(waiver, load_catalog()) for waiver in waivers if waiver.expires >= today]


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


def waiver_covering(fault: Fault, result: CellResult, waivers: Iterable[Waiver]) -> Waiver | None:
    """Find a waiver that names a fault's check and cell, and that was meant for such a fault."""
    for waiver in waivers:
        if waiver_naming(fault.check, result, [waiver]) and why_not_covered(fault, result, waiver) is None:
            return waiver
    return None


def why_not_covered(fault: Fault, result: CellResult, waiver: Waiver) -> Miss | None:
    """Say why a waiver that names a fault's check does not cover the fault, or return None if it does."""
    named = CheckId.parse(waiver.check)
    if named.variant is None and CheckId.parse(fault.check).variant is not None:
        if named.name.lower() == BENCHMARKS:
            return "not-its-name"
        # `batchnorm` is both a check and the name of several. A waiver that is exact about the kind means the check.
        if waiver.failure and any(without_gpu(check.name) == named.name.lower() for check in result.checks):
            return "not-its-name"
    if waiver.failure and fault.kind not in waiver.failure:
        return "other-kind"
    if waiver.diagnosis and fault.kind == "raised" and fault.diagnosis not in waiver.diagnosis:
        return "other-diagnosis"
    if not waiver.failure and fault.worse_than:
        return "worse"
    if waiver.min_rate is not None:
        rate = measured_rates(result).get(fault.check)
        if rate is None or rate.median < waiver.min_rate:
            return "too-slow"
    return None


def waiver_of_failure(check: Check, result: CellResult, waivers: Sequence[Waiver]) -> Waiver | None:
    """Find the waiver that covers a failed check."""
    if not can_be_waived(check.name):
        return None
    if is_command(check.id):
        return _waiver_of_command(check, result, waivers)
    return waiver_covering(fault_of(check), result, waivers)


def _waiver_of_command(command: Check, result: CellResult, waivers: Sequence[Waiver]) -> Waiver | None:
    """A project's command needs no waiver of its own if waived tests are all that made it fail."""
    own_waiver = waiver_covering(fault_of(command), result, waivers)
    failed_tests = [test for test in tests_of(command, result) if test.status == "failed"]
    ended_normally = command.metrics.get("exit_status") == _TESTS_FAILED
    if not failed_tests or not ended_normally:
        # A policy that waives the command beside one of its tests does not mean to allow an abort.
        return None if _has_waived_test(command, result, waivers) else own_waiver
    test_waivers = [waiver_covering(fault_of(test), result, waivers) for test in failed_tests]
    if all(test_waivers) and not stops_at_a_failure(command, result):
        return test_waivers[0]
    return own_waiver


def can_be_proposed(check: Check, result: CellResult) -> bool:
    """Say whether to offer a waiver of a failed check. That of a test runner would hide every test."""
    if not is_command(check.id):
        return can_be_waived(check.name)
    return not tests_of(check, result) and not is_test_runner(check, result)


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
