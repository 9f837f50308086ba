"""Running the user's own program in place of the checks, with the probe's hook comparing its operator calls."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

from rocm_matrix import probe
from rocm_matrix.cell import program_checks
from rocm_matrix.cell.costly_calls import costly_calls
from rocm_matrix.cell.device_run import FoundDevices
from rocm_matrix.cell.program_checks import Coverage, ProgramExit
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise import devices
from rocm_matrix.cell.variables import CellPython, activated_path
from rocm_matrix.matrix.cell import CPU
from rocm_matrix.probe.comparison.ledger import Ledger
from rocm_matrix.probe.comparison.running import Running
from rocm_matrix.probe.shadow.children import through_launcher, with_hook_first
from rocm_matrix.probe.shadow.log import SETTINGS_FILE, ProgramLog, Settings
from rocm_matrix.results.check_id import DEVICE, SHADOW, TAG
from rocm_matrix.results.types import Check, Device
from rocm_matrix.results.workarounds import CostlyCall
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import fit_for_search_path
from rocm_matrix.util.process import Child, Foreground
from rocm_matrix.wheels.installed import Environment

_PROBE = Path(probe.__file__).parent
_PYTHON = re.compile(r"python(3(\.\d+)?)?(\.exe)?", re.IGNORECASE)
# The first activates the environment, and the others keep bytecode out of it.
_PASSED_ON = ("PATH", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")
_STAND_INS = "bin"
_STAND_IN = """#!/bin/sh
case "$PYTHONPATH" in {hook}*) ;; *) export PYTHONPATH={hook}"${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac
exec {real} "$@"
"""
_POLL_SECONDS = 0.25
# The time that a program gets to end after Ctrl-C. A second Ctrl-C ends it at once.
_WIND_DOWN_SECONDS = 30


def plan(run: CellRun) -> None:
    """Note what the cell means to record, and that it runs no suite."""
    names = (TAG, DEVICE, program_checks.PROGRAM)
    run.plan(Check(name=name, status="skipped", skip_reason="cut-off") for name in names)
    run.draft.suite = SHADOW
    run.draft.scope = None


def run_program(
    run: CellRun, environment: Environment, python: CellPython, found: FoundDevices, rates: Mapping[str, float]
) -> None:
    """Run the job's command with all devices visible, and record a check for each operator and one for the program."""
    on_gpu = run.draft.gfx != CPU
    timeout = run.job.checking.timeout
    command = resolve_command(run.job.command, python.interpreter, run.job.variables)
    run.save()
    with hook_folder(environment, "cuda" if on_gpu else "cpu", run.folder, every_call=run.job.every_call) as folder:
        log = ProgramLog(folder)
        start = run_unseen if run.job.quiet else run_to_end
        command = through_launcher(command, str(python.interpreter), str(folder))
        ended = start(command, program_variables(run.job.variables, python, folder), log, timeout)
        findings = program_checks.collect(log.entries())
        coverage = Coverage(log.counts(), ended.unseen_processes)
        run.draft.costly_calls = tuple(_with_scripts(costly_calls(log.costs(), rates), log, run))
        running = log.running()
        used = msgspec.convert(log.devices(), list[Device])
        gap = _why_nothing_was_compared(log, findings.total, on_gpu=on_gpu)
        at_fault = program_checks.operator_at_fault(ended, running, timeout, on_gpu=on_gpu)
        call = program_checks.call_at_fault(ended, running)
        if at_fault and call and at_fault.status == "failed":
            at_fault = _with_repro(at_fault, log.crash_repro(call), run.folder)

    _record_devices(run, used, found)
    checks = program_checks.operator_checks(findings, program_failed=program_checks.program_failed(ended))
    for check in _with_check(checks, at_fault):
        run.add(check)
    whole = program_checks.program_check(ended, running, findings.total, coverage, timeout, gap)
    run.add(whole)
    if whole.status == "passed":  # Any other status shows its message, which says the same.
        run.note(coverage.describe())
    if findings.first_overflow and not findings.first_nan and not findings.doubtful:
        run.note(f"No NaN remained. The first infinity came from {findings.first_overflow.describe()}.")


def _with_repro(check: Check, script: str | None, folder: Path) -> Check:
    """Leave the script for a call that crashed or hung."""
    if script is None:
        return check
    name = f"repro-{str(check.id.variant).strip('_')}-crash.py"
    (folder / name).write_text(script, encoding="utf-8")
    return replace(check, message=f"{check.message}; {name} makes that call with other values", repros=(name,))


def _with_scripts(costly: Sequence[CostlyCall], log: ProgramLog, run: CellRun) -> Iterator[CostlyCall]:
    """Leave a script for each costly call, if the run is a step of `tune`."""
    for number, each in enumerate(costly, 1):
        script = log.crash_repro(Running(each.call, 0, comparing=False)) if run.job.quiet else None
        if script:
            (run.folder / f"costly-{number}.py").write_text(script, encoding="utf-8")
        yield replace(each, script=f"costly-{number}.py") if script else each


def _why_nothing_was_compared(log: ProgramLog, total: Ledger, *, on_gpu: bool) -> str:
    if not log.was_hooked:
        return "the command did not start this environment's Python, or started it where PYTHONPATH has no effect"
    if total.not_compared:
        return total.describe_gaps()
    return "the program never used the GPU" if on_gpu else "the program made no operator call"


def _with_check(checks: list[Check], extra: Check | None) -> list[Check]:
    """Put `extra` in place of the check of the same name. If that one has failed, it keeps its place and its text."""
    if extra is None:
        return checks
    for place, check in enumerate(checks):
        if check.name == extra.name and check.status == "failed":
            both = replace(check, message=f"{check.message}\n{extra.message}", repros=(*check.repros, *extra.repros))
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
def hook_folder(environment: Environment, device_type: str, repros: Path, *, every_call: bool) -> Iterator[Path]:
    """Yield a folder that, on the PYTHONPATH, makes each Python of the environment compare its calls."""
    with tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        hook = str(fit_for_search_path(folder))
        shutil.copy(_PROBE / "shadow" / "startup" / "sitecustomize.py", folder)
        settings = Settings(str(_PROBE), str(environment.top), device_type, str(repros.absolute()), hook, every_call)
        (folder / SETTINGS_FILE).write_bytes(msgspec.json.encode(settings))
        if os.name == "posix":
            _write_stand_ins(folder / _STAND_INS, environment.interpreter, hook)
        yield folder


def _write_stand_ins(folder: Path, interpreter: Path, hook: str) -> None:
    """Write a `python` that puts the hook back, for a shell script that sets a PYTHONPATH of its own."""
    folder.mkdir()
    for real in interpreter.absolute().parent.glob("python*"):
        if _PYTHON.fullmatch(real.name):
            stand_in = folder / real.name
            stand_in.write_text(_STAND_IN.format(hook=shlex.quote(hook), real=shlex.quote(str(real))), encoding="utf-8")
            stand_in.chmod(0o700)


def program_variables(job_variables: Mapping[str, str], python: CellPython, hook: Path) -> dict[str, str]:
    """Return the job's variables, with the environment activated and the hook first on the PYTHONPATH."""
    variables = dict(job_variables)
    variables.update({name: python.own[name] for name in _PASSED_ON if name in python.own})
    variables["PYTHONPATH"] = with_hook_first(variables.get("PYTHONPATH"), str(fit_for_search_path(hook)))
    if (hook / _STAND_INS).is_dir():
        variables["PATH"] = os.pathsep.join([str(hook / _STAND_INS), variables.get("PATH", os.defpath)])
    return variables


def run_to_end(command: Sequence[str], variables: dict[str, str], log: ProgramLog, timeout: float) -> ProgramExit:
    """Run the program until it ends, Ctrl-C is pressed, or one operator call has taken `timeout` seconds."""
    began = time.monotonic()
    program = Foreground(command, variables)
    hung = None
    interrupted = False
    unseen: dict[int, str] = {}
    try:
        hung = _watch(program, log, timeout, unseen)
    except KeyboardInterrupt:
        interrupted = True
        with contextlib.suppress(KeyboardInterrupt):
            program.interrupt(_WIND_DOWN_SECONDS)
    finally:
        exit_code = program.process.poll()
        program.kill()
    return ProgramExit(
        exit_code=exit_code,
        interrupted=interrupted,
        hung=hung,
        seconds=time.monotonic() - began,
        unseen_processes=tuple(unseen.values()),
    )


def run_unseen(command: Sequence[str], variables: dict[str, str], log: ProgramLog, timeout: float) -> ProgramExit:
    """Run the program without the terminal, as a step of something else. Ctrl-C then stops that as a whole."""
    began = time.monotonic()
    program = Child(command, variables)
    unseen: dict[int, str] = {}
    try:
        hung = _watch(program, log, timeout, unseen)
    finally:
        exit_code = program.process.poll()
        program.kill()
    return ProgramExit(
        exit_code=exit_code,
        hung=hung,
        seconds=time.monotonic() - began,
        unseen_processes=tuple(unseen.values()),
        output=program.output.take(),
    )


def _watch(program: Foreground | Child, log: ProgramLog, timeout: float, unseen: dict[int, str]) -> Running | None:
    """Wait for the program's end, or return a call that hangs. Processes without the comparison go into `unseen`."""
    # Polls are counted and the clock is not read, since the user may suspend both processes for any time.
    polls: Counter[Running] = Counter()
    while program.wait(_POLL_SECONDS) is None:
        unseen |= _without_the_comparison(program.process.pid, log)
        polls = Counter({call: polls[call] + 1 for call in log.running()})
        for call, count in polls.items():
            if (count - 1) * _POLL_SECONDS >= timeout:
                return call
    return None


def _without_the_comparison(pid: int, log: ProgramLog) -> dict[int, str]:
    """Find the program's processes that have loaded torch and not the hook. Return their command lines by id."""
    found = {}
    with contextlib.suppress(psutil.Error):
        program = psutil.Process(pid)
        for process in [program, *program.children(recursive=True)]:
            with contextlib.suppress(psutil.Error, OSError):
                if log.is_hooked(process.pid):
                    continue
                command = process.cmdline()  # It is read first, since it is empty once the process ends.
                if _has_imported_torch(process, command):
                    found[process.pid] = shlex.join(command)[:200]
    return found


def _has_imported_torch(process: psutil.Process, command: list[str]) -> bool:
    """Tell whether a process has loaded torch itself. Between a fork and an exec, it only looks like its parent."""
    parent = process.parent()
    if parent is not None and parent.cmdline() == command:
        return False
    return any("torch_python" in Path(mapping.path).name for mapping in process.memory_maps())
