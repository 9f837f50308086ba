"""One `shadow[OPERATOR]` check for each operator that the program called."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from rocm_matrix.probe.comparison.ledger import Entry, Ledger
from rocm_matrix.records.results import Check, Diagnosis
from rocm_matrix.records.stages import SHADOW
from rocm_matrix.report.wording import count

_NAN = Diagnosis(
    kind="nan",
    cause="A NaN spreads to everything that is computed from it, and an image made from it is black.",
    fix="If the dtype is float16, run this part of the model in bfloat16 or float32. Else check the call's inputs.",
)


class Findings(msgspec.Struct, kw_only=True):
    """All that the program's processes recorded."""

    total: Ledger = msgspec.field(default_factory=Ledger)
    by_operator: dict[str, Ledger] = msgspec.field(default_factory=lambda: defaultdict(Ledger))
    first_nan: Entry | None = None
    #: The first call that made an infinity, if it came before the first NaN.
    first_overflow: Entry | None = None


def collect(entries: Iterable[Entry]) -> Findings:
    """Sum up entries that come in the order in which they were made."""
    findings = Findings()
    for entry in entries:
        if entry.kind == "nan":
            findings.first_nan = findings.first_nan or entry
        elif entry.kind == "overflow" and findings.first_nan is None:
            findings.first_overflow = findings.first_overflow or entry
        findings.total.add(entry)
        findings.by_operator[entry.operator].add(entry)
    return findings


def check_name(variant: str) -> str:
    return f"{SHADOW}[{variant}]"


def operator_checks(findings: Findings, *, program_failed: bool) -> list[Check]:
    """Make the checks: first the sound operators by name, and last the wrong ones in the order of their faults."""
    wrong = list(dict.fromkeys(fault.operator for fault in findings.total.faults))
    others = sorted(findings.by_operator.keys() - set(wrong))
    checks = []
    for operator in [*others, *wrong]:
        check = _check_of(operator, findings.by_operator[operator], program_failed=program_failed)
        if findings.first_nan and findings.first_nan.operator == operator and check.status != "failed":
            message = _describe_nan(findings.first_nan, findings.first_overflow, after_fault=bool(wrong))
            check = replace(check, status="warning", skip_reason=None, message=message, diagnosis=_NAN)
        checks.append(check)
    return checks


def _check_of(operator: str, ledger: Ledger, *, program_failed: bool) -> Check:
    metrics = ledger.metrics()
    del metrics["operators"]
    check = Check(name=check_name(operator), status="passed", metrics=metrics)
    if ledger.faults:
        return replace(check, status="failed", message=ledger.describe_faults())
    if ledger.refusals and program_failed:
        return replace(check, status="failed", message=ledger.refusals[-1].describe())
    if ledger.refusals:
        return replace(check, status="warning", message=f"the program went on after {ledger.refusals[0].describe()}")

    reasons = ", ".join(sorted({reason for _, reason in ledger.not_compared})) or "no call of it ended"
    if not ledger.compared:
        return replace(check, status="skipped", skip_reason="not-compared", message=f"not compared: {reasons}")
    message = f"{count(ledger.compared.total(), 'distinct call')} compared"
    if ledger.compared_in_part:
        message += f", {ledger.compared_in_part} in part"
    if ledger.not_compared:
        message += f"; {ledger.not_compared.total()} not compared: {reasons}"
    return replace(check, message=message)


def _describe_nan(nan: Entry, overflow: Entry | None, *, after_fault: bool) -> str:
    message = f"the first NaN came from {nan.describe()}"
    if overflow:
        message += f". Before that, the first infinity came from {overflow.describe()}"
    if after_fault:
        message += ". An operator also gave wrong values, which may be the cause"
    return message
