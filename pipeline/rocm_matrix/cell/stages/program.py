"""Running the user's own program in place of the checks, with the probe's hook comparing its operator calls."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_matrix import probe
from rocm_matrix.cell import program_checks
from rocm_matrix.cell.device_run import FoundDevices
from rocm_matrix.cell.program_checks import ProgramExit
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise import devices
from rocm_matrix.cell.variables import CellPython, activated_path
from rocm_matrix.matrix.cell import CPU
from rocm_matrix.probe.comparison.ledger import Ledger
from rocm_matrix.probe.comparison.running import Running
from rocm_matrix.probe.shadow.log import ProgramLog
from rocm_matrix.results.check_id import DEVICE, SHADOW, TAG
from rocm_matrix.results.types import Check, Device
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import fit_for_search_path
from rocm_matrix.util.process import Child, Foreground
from rocm_matrix.wheels.installed import Environment

_PROBE = Path(probe.__file__).parent
_PYTHON = re.compile(r"python(3(\.\d+)?)?(\.exe)?", re.IGNORECASE)
# The first activates the environment, and the others keep bytecode out of it.
_PASSED_ON = ("PATH", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")
_POLL_SECONDS = 0.25
# The time that a program gets to end after Ctrl-C. A second Ctrl-C ends it at once.
_WIND_DOWN_SECONDS = 30


def plan(run: CellRun) -> None:
    """Note what the cell means to record, and that it runs no suite."""
    names = (TAG, DEVICE, program_checks.PROGRAM)
    run.plan(Check(name=name, status="skipped", skip_reason="cut-off") for name in names)
    run.draft.suite = SHADOW
    run.draft.scope = None


def run_program(run: CellRun, environment: Environment, python: CellPython, found: FoundDevices) -> None:
    """Run the job's command with all devices visible, and record a check for each operator and one for the program."""
    on_gpu = run.draft.gfx != CPU
    timeout = run.job.checking.timeout
    command = resolve_command(run.job.command, python.interpreter, run.job.variables)
    run.save()
    with hook_folder(str(environment.top), "cuda" if on_gpu else "cpu", run.folder) as folder:
        log = ProgramLog(folder)
        start = run_unseen if run.job.quiet else run_to_end
        ended = start(command, program_variables(run.job.variables, python, folder), log, timeout)
        findings = program_checks.collect(log.entries())
        running = log.running()
        used = msgspec.convert(log.devices(), list[Device])
        gap = _why_nothing_was_compared(log, findings.total, on_gpu=on_gpu)

    _record_devices(run, used, found)
    checks = program_checks.operator_checks(findings, program_failed=program_checks.program_failed(ended))
    at_fault = program_checks.operator_at_fault(ended, running, timeout, on_gpu=on_gpu)
    for check in _with_check(checks, at_fault):
        run.add(check)
    run.add(program_checks.program_check(ended, running, findings.total, timeout, gap))
    if findings.first_overflow and not findings.first_nan:
        run.note(f"No NaN was made. The first infinity came from {findings.first_overflow.describe()}.")


def _why_nothing_was_compared(log: ProgramLog, total: Ledger, *, on_gpu: bool) -> str:
    if not log.was_hooked:
        return "the command did not start this environment's Python, or started it with -I, -E or -S"
    if total.not_compared:
        return total.describe_gaps()
    return "the program never used the GPU" if on_gpu else "the program made no operator call"


def _with_check(checks: list[Check], extra: Check | None) -> list[Check]:
    """Put `extra` in place of the check of the same name. If that one has failed, it keeps its place and its text."""
    if extra is None:
        return checks
    for place, check in enumerate(checks):
        if check.name == extra.name and check.status == "failed":
            both = replace(check, message=f"{check.message}\n{extra.message}")
            return [*checks[:place], both, *checks[place + 1 :]]
    return [*(check for check in checks if check.name != extra.name), extra]


def _record_devices(run: CellRun, used: list[Device], found: FoundDevices) -> None:
    """Make the result name the GPU that the program chose, which need not be the one that `device` confirmed."""
    used = list(dict.fromkeys(_as_listed(device, found) for device in used))
    if not used or used == [run.draft.device]:
        return
    message = f"the program used {devices.describe(used)}"
    of_target = [device for device in used if device in found.matching]
    if of_target:
        run.draft.device = of_target[0]
    elif run.cell.gfx == devices.ANY:
        run.draft.device = used[0]
        run.draft.gfx = used[0].gfx
        run.draft.gpu_choice = {}
        run.draft.gpu_count = None
    else:
        run.draft.device = used[0]
        run.add(Check(name=f"{DEVICE}[program]", status="error", message=f"{message}, and no {run.draft.gfx}"))
        return
    run.add(Check(name=f"{DEVICE}[program]", status="passed", message=message))


def _as_listed(device: Device, found: FoundDevices) -> Device:
    """Find a GPU among those that torch listed. The program may have numbered them anew."""
    for listed in found.listed:
        if device.identity and listed.identity == device.identity:
            return listed
    return device


def resolve_command(command: Sequence[str], interpreter: Path, variables: Mapping[str, str]) -> list[str]:
    """Find the command's program as a shell would with the environment activated."""
    name, *arguments = command
    if _PYTHON.fullmatch(name):
        return [str(interpreter), *arguments]
    found = shutil.which(name, path=activated_path(interpreter, variables.get("PATH", "")))
    if found is None:
        raise UsageError(f"{name!r} after -- is not a program. Start your script with Python: -- python main.py")
    return [found, *arguments]


@contextlib.contextmanager
def hook_folder(prefix: str, device_type: str, repros: Path) -> Iterator[Path]:
    """Yield a folder that, on the PYTHONPATH, makes each Python of the environment at `prefix` compare its calls."""
    with tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        shutil.copy(_PROBE / "shadow" / "startup" / "sitecustomize.py", folder)
        settings = {"probe": str(_PROBE), "prefix": prefix, "device": device_type, "repros": str(repros.absolute())}
        (folder / "shadow.json").write_text(json.dumps(settings), encoding="utf-8")
        yield folder


def program_variables(job_variables: Mapping[str, str], python: CellPython, hook: Path) -> dict[str, str]:
    """Give the job's variables, with the environment activated and the hook first on the PYTHONPATH."""
    variables = dict(job_variables)
    variables.update({name: python.own[name] for name in _PASSED_ON if name in python.own})
    entries = [str(fit_for_search_path(hook))]
    if variables.get("PYTHONPATH"):
        entries.append(variables["PYTHONPATH"])
    variables["PYTHONPATH"] = os.pathsep.join(entries)
    return variables


def run_to_end(command: Sequence[str], variables: dict[str, str], log: ProgramLog, timeout: float) -> ProgramExit:
    """Run the program until it ends, Ctrl-C is pressed, or one operator call has taken `timeout` seconds."""
    began = time.monotonic()
    program = Foreground(command, variables)
    hung = None
    interrupted = False
    try:
        hung = _watch(program, log, timeout)
    except KeyboardInterrupt:
        interrupted = True
        with contextlib.suppress(KeyboardInterrupt):
            program.interrupt(_WIND_DOWN_SECONDS)
    finally:
        exit_code = program.process.poll()
        program.kill()
    return ProgramExit(exit_code=exit_code, interrupted=interrupted, hung=hung, seconds=time.monotonic() - began)


def run_unseen(command: Sequence[str], variables: dict[str, str], log: ProgramLog, timeout: float) -> ProgramExit:
    """Run the program without the terminal, as a step of something else. Ctrl-C then stops that as a whole."""
    began = time.monotonic()
    program = Child(command, variables)
    try:
        hung = _watch(program, log, timeout)
    finally:
        exit_code = program.process.poll()
        program.kill()
    return ProgramExit(exit_code=exit_code, hung=hung, seconds=time.monotonic() - began)


def _watch(program: Foreground | Child, log: ProgramLog, timeout: float) -> Running | None:
    """Wait for the program's end, or return a call that hangs."""
    # Polls are counted and the clock is not read, since the user may suspend both processes for any time.
    polls: Counter[Running] = Counter()
    while program.wait(_POLL_SECONDS) is None:
        polls = Counter({call: polls[call] + 1 for call in log.running()})
        for call, count in polls.items():
            if (count - 1) * _POLL_SECONDS >= timeout:
                return call
    return None
