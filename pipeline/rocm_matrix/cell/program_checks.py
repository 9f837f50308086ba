"""The checks of the user's program: one for each operator that it called, and one for how it ended.

Only a crash or a hang inside an operator call counts against the wheels.
"""

from __future__ import annotations

import re
import signal
from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from rocm_matrix.probe.comparison.ledger import Entry, Ledger
from rocm_matrix.probe.comparison.running import TAKES_INDICES, Running
from rocm_matrix.probe.shadow.coverage import Count
from rocm_matrix.results.check_id import SHADOW
from rocm_matrix.results.types import Check, CheckStatus, Diagnosis, Failure, Metric
from rocm_matrix.util.process import describe_end, ending_of
from rocm_matrix.util.text import count, one_line, some

_NAN = Diagnosis(
    kind="nan",
    cause="A NaN spreads to everything that is computed from it, and an image made from it is black.",
    fix="If the dtype is float16, run this part of the model in bfloat16 or float32. Else check the call's inputs.",
)
_DOUBTFUL_NAN = Diagnosis(
    kind="nan",
    cause="A NaN or an infinity came from a call that was not compared. Its kernel may be at fault.",
    fix="Check again with --every-call. If the call is still not compared, run the program without that kernel or with"
    " smaller tensors. If the program gives the same on the CPU, no kernel is at fault.",
)
#: A shell reports a signal as 128 and its number.
_ORDINARY_FAILURES = range(1, 128)
_ENDED_ITSELF = Diagnosis(
    kind="command-failed",
    cause="Your program ended by itself, with an error. It did not crash.",
    fix="Read what it printed. If you save that, `rocm-matrix explain FILE` looks for known causes in it.",
)
NOTHING_COMPARED = Diagnosis(
    kind="gpu-unused",
    cause="Your program ended without an operator call on the device that can be compared with the CPU.",
    fix="Run it with this environment's Python, and with options that make it compute on the GPU.",
)
_SAW_TOO_LITTLE = Diagnosis(
    kind="mostly-unchecked",
    cause="Most of the work on the device was in kernels or processes that could not be checked.",
    fix="Run the program once without them: with torch's own attention and layers, say, and without dropout.",
)
_TO_REPORT_OR_BISECT = (
    " No repro script is written for this. To report it, add your program to what `rocm-matrix bug-report` writes."
    " `rocm-matrix bisect` needs a script of yours that exits with 1 on the wrong result."
)
#: For the kernels that are no operators, by the start of their check's variant.
_WRONG_KERNELS = {
    "torch.compile": Diagnosis(
        kind="wrong-result",
        cause="A graph that torch.compile built gave other values than the same graph run eagerly.",
        fix="Put @torch.compiler.disable on the function that the message points to, or set TORCHDYNAMO_DISABLE=1, and"
        " check again. Or take another release." + _TO_REPORT_OR_BISECT,
    ),
    "triton.": Diagnosis(
        kind="wrong-result",
        cause="A Triton kernel gave other values than its source does in Triton's interpreter. Either it was compiled"
        " wrongly, or the kernel has a race or reads outside its tensors.",
        fix="Switch off the option or library that brings this kernel, and check again. Or take another release."
        + _TO_REPORT_OR_BISECT,
    ),
    "CUDAGraph.replay": Diagnosis(
        kind="wrong-result",
        cause="A replayed graph gave other values than its calls do when they run one by one.",
        fix="Run the program without capturing graphs (in vLLM: --enforce-eager), and check again. Or take another"
        " release." + _TO_REPORT_OR_BISECT,
    ),
}
_CRASHES_UNDER_A_SHELL = [128 + number for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)]
_KINDS_OF_KERNEL = {"triton": "Triton kernel", "compiled": "compiled graph call", "replay": "graph replay"}
_SITE = re.compile(r"(?P<place>.*:\d+)( in (?P<module>.*))?")


class Coverage(msgspec.Struct, frozen=True):
    """How much of the program's work on the device was checked."""

    counts: Sequence[Count] = ()
    #: The command lines of processes that loaded torch without the comparison.
    unseen_processes: Sequence[str] = ()

    @property
    def calls(self) -> int:
        return sum(each.calls for each in self.counts)

    @property
    def checked(self) -> int:
        return sum(each.checked for each in self.counts)

    @property
    def is_too_little(self) -> bool:
        """Whether most of the work could not be checked. That of an unseen process may be any amount."""
        uncheckable = sum(each.uncheckable_work for each in self.counts)
        return bool(self.unseen_processes) or 2 * uncheckable > sum(each.work for each in self.counts)

    def describe(self) -> str:
        """Write `checked 3,100 of 48,000 calls; not checked: mylib::rms, 2 Triton kernels`, the largest gap first."""
        gaps = sorted((each for each in self.counts if each.uncheckable), key=lambda each: -each.uncheckable_work)
        names = [some((each.name for each in gaps if each.kind == "operator"), 5)]
        for kind, noun in _KINDS_OF_KERNEL.items():
            number = sum(1 if kind == "triton" else each.uncheckable for each in gaps if each.kind == kind)
            names.append(count(number, noun) if number else "")
        names += [f"the process `{command}`, which ran without the comparison" for command in self.unseen_processes[:3]]
        text = f"checked {self.checked:,} of {count(self.calls, 'call')}"
        return f"{text}; not checked: {', '.join(filter(None, names))}" if any(names) else text


class Findings(msgspec.Struct, kw_only=True):
    """All that the program's processes recorded."""

    total: Ledger = msgspec.field(default_factory=Ledger)
    by_operator: dict[str, Ledger] = msgspec.field(default_factory=lambda: defaultdict(Ledger))
    first_nan: Entry | None = None
    #: The first NaN or infinity of which nothing has shown that a sound kernel makes it too.
    doubtful: Entry | None = None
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
        if entry.is_doubtful:
            findings.doubtful = findings.doubtful or entry
        findings.total.add(entry)
        findings.by_operator[entry.operator].add(entry)
    return findings


def check_name(variant: str) -> str:
    return f"{SHADOW}[{variant}]"


def operator_checks(findings: Findings, *, program_failed: bool) -> list[Check]:
    """Make the checks: first the sound operators by name, and last the wrong ones in the order of their faults."""
    wrong = list(dict.fromkeys(fault.operator for fault in findings.total.faults))
    others = sorted(findings.by_operator.keys() - set(wrong))
    nan = findings.first_nan if wrong else findings.doubtful or findings.first_nan
    checks = []
    for operator in [*others, *wrong]:
        check = _check_of(operator, findings.by_operator[operator], program_failed=program_failed)
        if nan and nan.operator == operator and check.status != "failed":
            check = _with_nan(check, nan, findings)
        checks.append(check)
    return checks


def _with_nan(check: Check, nan: Entry, findings: Findings) -> Check:
    """Warn of a NaN. A doubtful NaN or infinity leaves no verdict, unless a fault was found anyway."""
    value = "the first NaN" if nan == findings.first_nan else "a NaN" if nan.kind == "nan" else "the first infinity"
    message = f"{value} came from {nan.describe()}"
    if findings.first_overflow and nan.kind == "nan":
        message += f". Before that, the first infinity came from {findings.first_overflow.describe()}"
    if findings.total.faults:
        message += ". An operator also gave wrong values, which may be the cause"
    check = replace(check, skip_reason=None, message=message, metrics=check.metrics | _site_metrics(nan.site))
    if nan.is_doubtful and not findings.total.faults:
        return replace(check, status="error", diagnosis=_DOUBTFUL_NAN)
    return replace(check, status="warning", diagnosis=_NAN)


def _check_of(operator: str, ledger: Ledger, *, program_failed: bool) -> Check:
    metrics = ledger.metrics()
    del metrics["operators"]
    for entry in [*ledger.faults, *ledger.refusals][:1]:
        metrics |= _site_metrics(entry.site)
    repros = tuple(metrics.pop("repros", ()))
    check = Check(name=check_name(operator), status="passed", metrics=metrics, repros=repros)
    if ledger.faults:
        diagnosis = next((each for start, each in _WRONG_KERNELS.items() if operator.startswith(start)), None)
        return replace(check, status="failed", failure="wrong", message=ledger.describe_faults(), diagnosis=diagnosis)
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


def _site_metrics(site: str) -> dict[str, str]:
    """Split a site into `place`, which is `FILE:LINE`, and `module`."""
    parts = _SITE.fullmatch(site)
    return {name: value for name, value in parts.groupdict().items() if value} if parts else {}


PROGRAM = check_name("program")


def program_failed(ended: ProgramExit) -> bool:
    return ended.exit_code != 0 and not ended.interrupted


def call_at_fault(ended: ProgramExit, running: Sequence[Running]) -> Running | None:
    """Return the call during which the program or one of its child processes crashed or hung, if there is one."""
    call = ended.hung or next((call for call in running if call.crash), None)
    has_crashed = ending_of(ended.exit_code) == "crashed" or ended.exit_code in _CRASHES_UNDER_A_SHELL
    if call is None and running and has_crashed:
        call = running[0]
    return None if call is None or call.comparing else call


def operator_at_fault(ended: ProgramExit, running: Sequence[Running], timeout: float, *, on_gpu: bool) -> Check | None:
    """Make the check of the operator during which the program crashed or hung, if there is one."""
    call = call_at_fault(ended, running)
    if call is None:
        return None
    operator = call.call.partition("(")[0]
    how = describe_end(None if ended.hung else ended.exit_code, timeout)
    if not ended.hung and ending_of(ended.exit_code) != "crashed":
        how = f"a child process crashed with {call.crash or 'a signal'}"
    message = f"{how}, during {call.call}"
    if call.site:
        message += f"; at {call.site}"
    metrics: dict[str, Metric] = {**_site_metrics(call.site)}
    if on_gpu and ended.hung is None and TAKES_INDICES.fullmatch(operator):
        advice = "An index that is out of range does that too; run the program on the CPU to find out."
        return Check(name=check_name(operator), status="error", message=f"{message}. {advice}", metrics=metrics)
    failure: Failure = "hung" if ended.hung else "crashed"
    return Check(name=check_name(operator), status="failed", failure=failure, message=message, metrics=metrics)


def program_check(
    ended: ProgramExit, running: Sequence[Running], total: Ledger, coverage: Coverage, timeout: float, gap: str
) -> Check:
    """Make the check of the program as a whole. `gap` says why nothing was compared, if that is so."""
    status: CheckStatus = "error"
    diagnosis = None
    if program_failed(ended):
        message = f"the program {_describe_failure(ended, running, timeout)}"
        if ended.exit_code in _ORDINARY_FAILURES and not running:
            diagnosis = _ENDED_ITSELF
            last_line = ended.output.strip().rpartition("\n")[2]
            message += f": {one_line(last_line, 300)}" if last_line else ""
    elif not total.compared and not coverage.unseen_processes:
        message = f"nothing was compared: {gap}"
        diagnosis = NOTHING_COMPARED
    elif coverage.is_too_little and not total.faults:
        message = "too little of the work on the device could be checked"
        diagnosis = _SAW_TOO_LITTLE
    else:
        status = "passed"
        message = "ended by Ctrl-C" if ended.interrupted else "exit status 0"
    if coverage.calls or coverage.unseen_processes:
        message += f"; {coverage.describe()}"

    metrics = {name: value for name, value in total.metrics().items() if name.startswith("calls_")}
    metrics |= {"calls": coverage.calls, "calls_checked": coverage.checked, "exit_status": ended.exit_code}
    check = Check(name=PROGRAM, status=status, message=message, metrics=metrics, diagnosis=diagnosis)
    return replace(check, seconds=ended.seconds, output=ended.output if program_failed(ended) else "")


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
    #: The command lines of its processes that loaded torch without the comparison.
    unseen_processes: tuple[str, ...] = ()
    #: What it printed, if it did not have the terminal.
    output: str = ""
