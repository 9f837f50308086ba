"""Whether the results of one cell show what the gate requires of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rocm_matrix.analysis.gate.needs import Need
from rocm_matrix.analysis.gate.remarks import Remark, blocks, count, outcome_of, remark_on, unless_waived, waived
from rocm_matrix.analysis.project_tests import commands_in, is_command, ran_no_test, tests_of
from rocm_matrix.analysis.rates import measured_rates
from rocm_matrix.analysis.waivers import (
    can_be_waived,
    left_open,
    names,
    stops_at_a_failure,
    waiver_naming,
    waiver_of_failure,
)
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.matrix.schema import Waiver
from rocm_matrix.records.evidence import audited, owner, passed, ran, why_pass_is_void
from rocm_matrix.records.results import CellResult, Check, is_run
from rocm_matrix.records.stages import DEVICE_CODE


def judge_outcomes(need: Need, found: Sequence[CellResult], waivers: Sequence[Waiver]) -> Iterator[Remark]:
    """Judge how each result of a cell ended. One host's pass does not make up for another's failure or error."""
    if not found:
        yield blocks(need.cell.id, "missing: never reported")
    has_evidence = bool(evidence_for(need, found))
    for result in found:
        if result.status == "failed":
            failures = list(_failures(result, waivers))
            yield from failures
            if count(failures, "blocks"):
                yield from _later_pass(result, found)
        elif not passed(result) and not (has_evidence and _is_beside_the_point(result, need)):
            yield remark_on(result, "blocks", _why_not_enough(result, need))


def evidence_for(need: Need, found: Sequence[CellResult]) -> list[CellResult]:
    """Pick the results that reach the required level."""
    if need.level == "audit":
        return [result for result in found if ran(result) or audited(result)]
    return [result for result in found if ran(result)]


def judge_evidence(
    need: Need, evidence: Sequence[CellResult], found: Sequence[CellResult], waivers: Sequence[Waiver]
) -> Iterator[Remark]:
    """Hold each piece of evidence against the required checks and rates."""
    for result in evidence:
        checks = list(result.checks)
        for other in found:
            if _complements(other, result):
                checks += other.checks
        yield from _required_checks(need, result, checks, waivers)
        yield from _least_rates(need, result, waivers)
        yield from _idle_projects(result)
        if is_amd(result.gfx) and not any(map(ran, evidence)):
            yield from _audit_alone(result, waivers)
        yield from _things_to_look_at(result)


def _is_beside_the_point(result: CellResult, need: Need) -> bool:
    """Say whether a result without a pass can be ignored, given that the cell has other evidence."""
    if result.status == "resolved":
        return True
    return need.level == "audit" and result.action != "audit" and result.status != "passed"


def _why_not_enough(result: CellResult, need: Need) -> str:
    if result.status == "passed":
        return f"its pass does not count: {why_pass_is_void(result)}"
    if result.status == "resolved":
        asked = "an audit" if need.level == "audit" else "a run on the device"
        return f"only resolved, by {result.action}, and the gate needs {asked}"
    if result.incomplete == "never-reported":
        return result.reason
    return f"{result.status}: {result.reason}"


def _failures(result: CellResult, waivers: Sequence[Waiver]) -> Iterator[Remark]:
    failing = [check for check in result.checks if check.status == "failed"]
    if not failing:
        yield remark_on(result, "blocks", f"failed: {result.reason}")
        return
    remarks = [_failure(check, result, waivers) for check in failing]
    yield from remarks
    lacking = left_open(result)
    if lacking and all(remark.effect == "waived" for remark in remarks):
        yield remark_on(result, "blocks", f"no outcome for {lacking}; a waiver does not cover that")


def _later_pass(failed: CellResult, found: Sequence[CellResult]) -> Iterator[Remark]:
    """Explain why a failure blocks although the cell has since passed on that host."""
    if any(passed(other) and owner(other) == owner(failed) and other.run > failed.run for other in found):
        text = (
            f"a later pass does not undo the failure of run {failed.run}. "
            "To discard that run, remove its folder, which may be under earlier-runs/, and any merge of it"
        )
        yield remark_on(failed, "flag", text)


def _failure(check: Check, result: CellResult, waivers: Sequence[Waiver]) -> Remark:
    text = outcome_of(check)
    waiver = waiver_of_failure(check, result, waivers)
    if waiver:
        return waived(result, text, waiver)
    if waiver_naming(check.name, result, waivers):
        why = "it did not get through its tests" if can_be_waived(check.name) else "no check ran after it"
        text += f" (this cannot be waived: {why})"
    elif is_command(check.id) and stops_at_a_failure(check, result):
        text += " (no waiver of a test covers this, as it stops at a failure: run it without -x or --maxfail)"
    return remark_on(result, "blocks", text)


def _complements(other: CellResult, result: CellResult) -> bool:
    """Say whether one is a run and the other an audit of the same bytes, so that each vouches for the other."""
    if not (ran(other) or audited(other)) or is_run(other) == is_run(result):
        return False
    hashes = _set_hashes(result)
    return bool(hashes) and hashes == _set_hashes(other)


def _set_hashes(result: CellResult) -> set[str]:
    if result.lock is None:
        return set()
    return {file.sha256 for file in result.lock.wheel_set if file.sha256}


def _required_checks(
    need: Need, result: CellResult, checks: Sequence[Check], waivers: Sequence[Waiver]
) -> Iterator[Remark]:
    for name in need.checks:
        matching = [check for check in checks if names(name, check.name)]
        if not matching:
            yield remark_on(result, "blocks", f"the required check {name} did not run")
        # A variant under settings that the cell does not use says nothing of the cell, unless it is all there is.
        under_own_settings = [check for check in matching if not check.settings]
        for check in under_own_settings or matching:
            text = f"{outcome_of(check)} (a required check)"
            if check.status == "warning":
                yield unless_waived(result, check.name, text, waivers)
            elif check.status in ("skipped", "error"):
                yield remark_on(result, "blocks", text)


def _least_rates(need: Need, result: CellResult, waivers: Sequence[Waiver]) -> Iterator[Remark]:
    for pattern, least in need.min_rates:
        rates = {name: rate for name, rate in measured_rates(result).items() if names(pattern, name)}
        if not rates:
            yield remark_on(result, "blocks", f"{pattern} was not measured, and the policy requires {least:g}")
        for name, rate in rates.items():
            if not rate.median >= least:
                text = f"{name} reached {rate.median:.4g} {rate.unit}, and the policy requires {least:g}"
                yield unless_waived(result, name, text, waivers)


def _idle_projects(result: CellResult) -> Iterator[Remark]:
    for command in commands_in(result):
        if ran_no_test(command, result):
            why = "every test was skipped" if tests_of(command, result) else "it reported no test"
            yield remark_on(result, "blocks", f"{command.name} shows nothing, as {why}")


def _audit_alone(audit: CellResult, waivers: Sequence[Waiver]) -> Iterator[Remark]:
    """With no run to decide, an audit must have found torch's code for the target, not merely no fault."""
    check = next((check for check in audit.checks if check.name == DEVICE_CODE), None)
    if check is None or check.status == "skipped" or (check.diagnosis and check.diagnosis.kind == "audit-unknown"):
        yield remark_on(audit, "blocks", "the audit could read no device code. Run the cell on its GPU")
    elif check.status == "warning":
        yield unless_waived(audit, check.name, outcome_of(check), waivers)


def _things_to_look_at(result: CellResult) -> Iterator[Remark]:
    if result.runs_as:
        yield remark_on(result, "flag", f"ran as {result.runs_as}, under HSA_OVERRIDE_GFX_VERSION")
    if result.lock is None or not all(file.sha256 for file in result.lock.installed):
        yield remark_on(result, "flag", "not every wheel's hash is on record")
    flaky = [check.name for check in result.checks if check.flaky]
    if flaky:
        yield remark_on(result, "flag", f"passed only on a retry: {', '.join(flaky)}")
