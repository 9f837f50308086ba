"""Whether the results of one cell show what the gate requires of it: its checks, its rates and the baseline's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rocm_matrix.matrix.cell import CPU, is_amd
from rocm_matrix.matrix.schema import Waiver
from rocm_matrix.results.changes import COMPARED_RATES, LOST_FEATURES, UNCOMPARED_RATES, Change, ChangeKind, changes_of
from rocm_matrix.results.check_id import DEVICE_CODE, PROJECT, CheckId
from rocm_matrix.results.evidence import audited, owner, passed, ran, same_conditions, same_wheels, without_gpu
from rocm_matrix.results.faults import Fault, fault_of
from rocm_matrix.results.gate.needs import Need
from rocm_matrix.results.gate.rulings import Rule, Ruling, any_blocks, blocks, flag, unless_waived
from rocm_matrix.results.project import commands_in, is_command, ran_no_test, stops_at_a_failure, tests_of
from rocm_matrix.results.rates import measured_rates
from rocm_matrix.results.settings import setting_changes
from rocm_matrix.results.types import CellResult, Check, Results, is_run
from rocm_matrix.results.waivers import (
    BENCHMARKS,
    can_be_proposed,
    can_be_waived,
    got_to_its_end,
    left_open,
    names,
    waiver_covering,
    waiver_naming,
    waiver_of_failure,
)

_GPU_USE = CheckId(PROJECT, "gpu-use")


def judge_outcomes(
    need: Need, found: Sequence[CellResult], replaced: Sequence[CellResult], waivers: Sequence[Waiver]
) -> Iterator[Ruling]:
    """Judge how each result of a cell ended, and the failures that later runs `replaced`.

    One host's pass does not make up for another's failure or error.
    """
    if not found:
        yield blocks("never-reported", need.cell.id)
    has_evidence = bool(evidence_for(need, found))
    for result in (*replaced, *found):
        if result.status == "failed":
            later = [each for each in found if ran(each) and owner(each) == owner(result) and each.run > result.run]
            failures = [_unless_outdated(ruling, result, later) for ruling in _failures(result, waivers)]
            yield from failures
            if any_blocks(failures) and later:
                yield flag("later-run", result, run=result.run)
        elif not passed(result) and not (has_evidence and _is_beside_the_point(result, need)):
            yield _not_enough(result, need)


def _unless_outdated(ruling: Ruling, failed: CellResult, later: Sequence[CellResult]) -> Ruling:
    """Offer no waiver for a fault of wheels or a project that have changed since. It would hide the fault's return."""
    if not (ruling.fault and later):
        return ruling
    is_projects = CheckId.parse(ruling.fault.check).name == PROJECT
    is_current = any(
        same_conditions(failed, each) and not (is_projects and failed.project != each.project) for each in later
    )
    return ruling if is_current else ruling._replace(fault=None)


def evidence_for(need: Need, found: Sequence[CellResult]) -> list[CellResult]:
    """Pick the results that reach the required level."""
    if need.level == "audit":
        return [result for result in found if ran(result) or audited(result)]
    return [result for result in found if ran(result)]


def judge_evidence(
    need: Need, evidence: Sequence[CellResult], found: Sequence[CellResult], waivers: Sequence[Waiver]
) -> Iterator[Ruling]:
    """Hold each piece of evidence against the required checks and rates."""
    for result in evidence:
        checks = list(result.checks)
        for other in found:
            if _complements(other, result):
                checks += other.checks
        yield from _required_checks(need, result, checks, waivers)
        yield from _least_rates(need, result, waivers)
        for command in commands_in(result):
            if ran_no_test(command, result):
                rule: Rule = "all-tests-skipped" if tests_of(command, result) else "no-tests-reported"
                yield blocks(rule, result, name=command.name)
        if is_amd(result.gfx) and not any(map(ran, evidence)):
            yield from _audit_alone(result, waivers)
        yield from _things_to_look_at(result)


def judge_against_baseline(
    runs: Sequence[CellResult], baseline: Results, threshold: float, waivers: Sequence[Waiver]
) -> Iterator[Ruling]:
    """Block if the runs of one cell are slower than the baseline, have lost a feature, or cannot be compared."""
    has_compared = False
    for result in runs:
        changes = changes_of(result, baseline.cells, threshold)
        if changes.reference is None:
            continue
        if changes.reference == result:
            yield flag("own-baseline", result)
        has_compared = has_compared or bool(changes.of_kind(*COMPARED_RATES, "noisy"))
        for change in changes.of_kind(*LOST_FEATURES, "slower", "noisy", *UNCOMPARED_RATES):
            yield _against_baseline(change, waivers)
        other_settings = setting_changes(changes.reference, result)
        if other_settings:
            yield flag("other-settings", result, change=Change("settings", None, result, differences=other_settings))

    if runs and not has_compared:
        ruling = blocks("no-rate-compared", runs[0], name=BENCHMARKS)
        yield unless_waived(ruling, Fault(BENCHMARKS, "not-compared"), waivers)


def _against_baseline(change: Change, waivers: Sequence[Waiver]) -> Ruling:
    name = change.check.name if change.check else BENCHMARKS
    if change.kind in UNCOMPARED_RATES:
        return flag("rate-not-compared", change.now, name=name, change=change)
    rules: dict[ChangeKind, Rule] = {"slower": "slower", "noisy": "perhaps-slower"}
    ruling = blocks(rules.get(change.kind, "feature-lost"), change.now, name=name, change=change)
    return unless_waived(ruling, Fault(name, "slower" if change.kind in rules else "feature-lost"), waivers)


def _is_beside_the_point(result: CellResult, need: Need) -> bool:
    """Say whether a result without a pass can be ignored, given that the cell has other evidence."""
    if result.status == "resolved":
        return True
    return need.level == "audit" and result.action != "audit" and result.status != "passed"


def _not_enough(result: CellResult, need: Need) -> Ruling:
    if result.status == "passed":
        return blocks("void-pass", result)
    if result.status == "resolved":
        return blocks("only-resolved", result, level=need.level)
    return blocks("never-reported" if result.incomplete == "never-reported" else "no-verdict", result)


def _failures(result: CellResult, waivers: Sequence[Waiver]) -> Iterator[Ruling]:
    if not result.failures:
        yield blocks("cell-failed", result)
        return
    rulings = [_failure(check, result, waivers) for check in result.failures]
    yield from rulings
    if any_blocks(rulings) or got_to_its_end(result):
        return
    open_checks = [check.name for check in left_open(result)]
    yield blocks("checks-left-open", result, names=open_checks) if open_checks else blocks("cell-left-open", result)


def _failure(check: Check, result: CellResult, waivers: Sequence[Waiver]) -> Ruling:
    waiver = waiver_of_failure(check, result, waivers)
    if waiver:
        return Ruling("waived", "check-failed", result, {"check": check}, waiver)

    if not can_be_waived(check.name) and waiver_naming(check.name, result, waivers):
        return blocks("stage-failed", result, check=check)
    if waiver_covering(fault_of(check), result, waivers):
        return blocks("tests-aborted", result, check=check)
    if is_command(check.id) and stops_at_a_failure(check, result) and not can_be_proposed(check, result):
        return blocks("tests-stopped-early", result, check=check)
    ruling = blocks("check-failed", result, check=check)
    return unless_waived(ruling, fault_of(check), waivers) if can_be_proposed(check, result) else ruling


def _complements(other: CellResult, result: CellResult) -> bool:
    """Say whether one is a run and the other an audit of the same bytes, so that each vouches for the other."""
    return (ran(other) or audited(other)) and is_run(other) != is_run(result) and same_wheels(other, result)


def _required_checks(
    need: Need, result: CellResult, checks: Sequence[Check], waivers: Sequence[Waiver]
) -> Iterator[Ruling]:
    for name in need.checks:
        matching = [check for check in checks if names(name, check.name)]
        missing = _missing_variants(name, need, result)
        if not matching and not (result.gfx == CPU and CheckId.parse(name.lower()) == _GPU_USE):
            yield blocks("required-check-absent", result, name=name)
        elif missing:
            yield blocks("required-variants-absent", result, name=name, variants=missing)
        # A variant under settings that the cell does not use says nothing of the cell, unless it is all there is.
        under_own_settings = [check for check in matching if not check.settings]
        for check in under_own_settings or matching:
            ruling = blocks("required-check-not-passed", result, check=check)
            if check.status == "warning":
                yield unless_waived(ruling, Fault(check.name, "warning"), waivers)
            elif check.status in ("skipped", "error"):
                yield ruling


def _missing_variants(name: str, need: Need, result: CellResult) -> list[str]:
    """List the variants of a required check that the file's run would have had, and that a narrower run left out."""
    if not is_run(result) or result.scope is None or result.scope.includes(need.scope):
        return []
    recorded = {without_gpu(check.name) for check in result.checks}
    return [variant for variant in need.variants_of(name) if variant not in recorded]


def _least_rates(need: Need, result: CellResult, waivers: Sequence[Waiver]) -> Iterator[Ruling]:
    for pattern, least in need.min_rates:
        rates = {name: rate for name, rate in measured_rates(result).items() if names(pattern, name)}
        if not rates:
            yield blocks("rate-absent", result, name=pattern, least=least)
        for name, rate in rates.items():
            if not rate.median >= least:
                ruling = blocks("rate-too-low", result, name=name, rate=rate, least=least)
                yield unless_waived(ruling, Fault(name, "slower"), waivers)


def _audit_alone(audit: CellResult, waivers: Sequence[Waiver]) -> Iterator[Ruling]:
    """With no run to decide, an audit must have found torch's code for the target, not merely no fault."""
    check = next((check for check in audit.checks if check.name == DEVICE_CODE), None)
    if check is None or check.status == "skipped" or (check.diagnosis and check.diagnosis.kind == "audit-unknown"):
        yield blocks("no-device-code", audit)
    elif check.status == "warning":
        yield unless_waived(blocks("audit-warned", audit, check=check), Fault(check.name, "warning"), waivers)


def _things_to_look_at(result: CellResult) -> Iterator[Ruling]:
    if result.runs_as:
        yield flag("ran-under-override", result)
    if result.lock is None or not all(file.sha256 for file in result.lock.installed):
        yield flag("hash-missing", result)
    if result.left_out:
        yield flag("checks-left-out", result, names=[check.name for check in result.left_out])
    flaky = [check.name for check in result.checks if check.flaky]
    if flaky:
        yield flag("passed-on-retry", result, names=flaky)
