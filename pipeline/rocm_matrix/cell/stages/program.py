"""Running the user's own program in place of the checks, with its operator calls compared."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from rocm_matrix.cell.device_run import FoundDevices
from rocm_matrix.cell.program import exit_checks, launch, operators
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise import devices
from rocm_matrix.cell.variables import CellPython
from rocm_matrix.matrix.cell import CPU
from rocm_matrix.probe.comparison.ledger import Ledger
from rocm_matrix.probe.shadow.log import ProgramLog
from rocm_matrix.records.results import Check, Device
from rocm_matrix.records.stages import DEVICE, SHADOW, TAG
from rocm_matrix.wheels.environment import Environment


def plan(run: CellRun) -> None:
    """Note what the cell means to record, and that it runs no suite."""
    names = (TAG, DEVICE, exit_checks.PROGRAM)
    run.plan(Check(name=name, status="skipped", skip_reason="cut-off") for name in names)
    run.recorder.update(suite=SHADOW)


def run_program(run: CellRun, environment: Environment, python: CellPython, found: FoundDevices) -> None:
    """Run the job's command with all devices visible, and record a check for each operator and one for the program."""
    on_gpu = run.result.gfx != CPU
    timeout = run.job.settings.timeout
    command = launch.resolve_command(run.job.command, python.interpreter)
    run.save()
    with launch.hook_folder(environment.scheme["data"], "cuda" if on_gpu else "cpu", run.folder) as folder:
        log = ProgramLog(folder)
        start = launch.run_unseen if run.job.quiet else launch.run_to_end
        ended = start(command, launch.program_variables(python, folder), log, timeout)
        findings = operators.collect(log.entries())
        running = log.running()
        used = msgspec.convert(log.devices(), list[Device])
        gap = _why_nothing_was_compared(log, findings.total, on_gpu=on_gpu)

    _record_devices(run, used, found)
    checks = operators.operator_checks(findings, program_failed=exit_checks.program_failed(ended))
    at_fault = exit_checks.operator_at_fault(ended, running, timeout, on_gpu=on_gpu)
    for check in _with_check(checks, at_fault):
        run.add(check)
    run.add(exit_checks.program_check(ended, running, findings.total, timeout, gap))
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
    if not used or used == [run.result.device]:
        return
    message = f"the program used {devices.describe(used)}"
    of_target = [device for device in used if device in found.matching]
    if of_target:
        run.recorder.update(device=of_target[0])
    elif run.cell.gfx == devices.ANY:
        run.recorder.update(device=used[0], gfx=used[0].gfx, gpu_choice={}, gpu_count=None)
    else:
        run.recorder.update(device=used[0])
        run.add(Check(name=f"{DEVICE}[program]", status="error", message=f"{message}, and no {run.result.gfx}"))
        return
    run.add(Check(name=f"{DEVICE}[program]", status="passed", message=message))


def _as_listed(device: Device, found: FoundDevices) -> Device:
    """Find a GPU among those that torch listed. The program may have numbered them anew."""
    for listed in found.listed:
        if device.identity and listed.identity == device.identity:
            return listed
    return device
