"""Judging how the program ended. Only a crash or a hang inside an operator call counts against the wheels."""

from __future__ import annotations

from collections.abc import Sequence

from rocm_matrix.cell.program.launch import ProgramExit
from rocm_matrix.cell.program.operators import check_name
from rocm_matrix.probe.comparison.ledger import Ledger
from rocm_matrix.probe.comparison.running import TAKES_INDICES, Running
from rocm_matrix.process import describe_end, is_crash
from rocm_matrix.records.results import Check, CheckStatus, Diagnosis
from rocm_matrix.report.wording import count

PROGRAM = check_name("program")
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


def program_failed(ended: ProgramExit) -> bool:
    return ended.status != 0 and not ended.interrupted


def operator_at_fault(ended: ProgramExit, running: Sequence[Running], timeout: float, *, on_gpu: bool) -> Check | None:
    """Make the check of the operator during which the program crashed or hung, if there is one."""
    call = ended.hung
    if call is None and running and is_crash(ended.status):
        call = running[0]
    if call is None or call.comparing:
        return None
    operator = call.call.partition("(")[0]
    message = f"{describe_end(ended.status, timeout)}, during {call.call}"
    if on_gpu and ended.hung is None and TAKES_INDICES.fullmatch(operator):
        advice = "An index that is out of range does that too; run the program on the CPU to find out."
        return Check(name=check_name(operator), status="error", message=f"{message}. {advice}")
    return Check(name=check_name(operator), status="failed", message=message)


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
    metrics = {**counts, "exit_status": ended.status}
    diagnosis = None
    if program_failed(ended) and ended.status in _ORDINARY_FAILURES and not running:
        diagnosis = _ENDED_ITSELF
    elif not program_failed(ended) and not total.compared:
        diagnosis = _NOTHING_COMPARED
    return Check(
        name=PROGRAM, status=status, message=message, metrics=metrics, seconds=ended.seconds, diagnosis=diagnosis
    )


def _describe_failure(ended: ProgramExit, running: Sequence[Running], timeout: float) -> str:
    if ended.hung:
        return f"was stopped, because {ended.hung.call} took more than {timeout:g} s (see --timeout)"
    text = describe_end(ended.status, timeout)
    if running:
        return f"{text}, during {running[0].call}"
    return text
