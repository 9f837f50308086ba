"""The checks of the user's program: one for each operator that it called, and one for how it ended.

Only a crash or a hang inside an operator call counts against the wheels.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from rocm_matrix.probe.comparison.ledger import Entry, Ledger
from rocm_matrix.probe.comparison.running import TAKES_INDICES, Running
from rocm_matrix.results.check_id import SHADOW
from rocm_matrix.results.types import Check, CheckStatus, Diagnosis, Failure
from rocm_matrix.util.process import describe_end, ending_of
from rocm_matrix.util.text import count

_NAN = Diagnosis(
    kind="nan",
    cause="A NaN spreads to everything that is computed from it, and an image made from it is black.",
    fix="If the dtype is float16, run this part of the model in bfloat16 or float32. Else check the call's inputs.",
)
#: A shell reports a signal as 128 and its number.
_ORDINARY_FAILURES = range(1, 128)
_ENDED_ITSELF = Diagnosis(
    kind="command-failed",
    cause="Your program ended by itself, with an error. It did not crash.",
    fix="Read what it printed. If you save that, `rocm-matrix explain FILE` looks for known causes in it.",
)
_NOTHING_COMPARED = Diagnosis(
    kind="gpu-unused",
    cause="Your program ended without an operator call on the device that can be compared with the CPU.",
    fix="Run it with this environment's Python, and with options that make it compute on the GPU.",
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
    repros = tuple(metrics.pop("repros", ()))
    check = Check(name=check_name(operator), status="passed", metrics=metrics, repros=repros)
    if ledger.faults:
        return replace(check, status="failed", failure="wrong", message=ledger.describe_faults())
    if ledger.refusals and program_failed:
        return replace(check, status="failed", failure="raised", message=ledger.refusals[-1].describe())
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


PROGRAM = check_name("program")


def program_failed(ended: ProgramExit) -> bool:
    return ended.exit_code != 0 and not ended.interrupted


def operator_at_fault(ended: ProgramExit, running: Sequence[Running], timeout: float, *, on_gpu: bool) -> Check | None:
    """Make the check of the operator during which the program crashed or hung, if there is one."""
    call = ended.hung
    if call is None and running and ending_of(ended.exit_code) == "crashed":
        call = running[0]
    if call is None or call.comparing:
        return None
    operator = call.call.partition("(")[0]
    message = f"{describe_end(ended.exit_code, timeout)}, during {call.call}"
    if on_gpu and ended.hung is None and TAKES_INDICES.fullmatch(operator):
        advice = "An index that is out of range does that too; run the program on the CPU to find out."
        return Check(name=check_name(operator), status="error", message=f"{message}. {advice}")
    failure: Failure = "hung" if ended.hung else "crashed"
    return Check(name=check_name(operator), status="failed", failure=failure, message=message)


def program_check(ended: ProgramExit, running: Sequence[Running], total: Ledger, timeout: float, gap: str) -> Check:
    """Make the check of the program as a whole. `gap` says why nothing was compared, if that is so."""
    status: CheckStatus = "error"
    if program_failed(ended):
        message = f"the program {_describe_failure(ended, running, timeout)}"
    elif not total.compared:
        message = f"nothing was compared: {gap}"
    else:
        status = "passed"
        message = "ended by Ctrl-C" if ended.interrupted else "exit status 0"
    if total.compared:
        calls = count(total.compared.total(), "distinct call")
        message += f"; {calls} of {count(len(total.compared), 'operator')} compared"
        message += f", {total.compared_in_part} of them in part; {total.not_compared.total()} not compared"

    counts = {name: value for name, value in total.metrics().items() if name.startswith("calls_")}
    metrics = {**counts, "exit_status": ended.exit_code}
    diagnosis = None
    if program_failed(ended) and ended.exit_code in _ORDINARY_FAILURES and not running:
        diagnosis = _ENDED_ITSELF
    elif not program_failed(ended) and not total.compared:
        diagnosis = _NOTHING_COMPARED
    return Check(
        name=PROGRAM, status=status, message=message, metrics=metrics, seconds=ended.seconds, diagnosis=diagnosis
    )


def _describe_failure(ended: ProgramExit, running: Sequence[Running], timeout: float) -> str:
    if ended.hung:
        return f"was stopped, because {ended.hung.call} took more than {timeout:g} s (see --timeout)"
    text = describe_end(ended.exit_code, timeout)
    if running:
        return f"{text}, during {running[0].call}"
    return text


class ProgramExit(msgspec.Struct, frozen=True, kw_only=True):
    """How the program ended."""

    #: None if it had to be killed.
    exit_code: int | None
    interrupted: bool = False
    #: The call that did not return in time.
    hung: Running | None = None
    seconds: float = 0.0
