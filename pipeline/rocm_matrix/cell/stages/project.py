"""The `project` stage: the user's own project, installed on top of the wheel set and run on the cell's device."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.cell.device_run import DeviceRun
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.project import attempts, cases, rates
from rocm_matrix.cell.project.command import run_command
from rocm_matrix.cell.project.install import INSTALL, install_requirements
from rocm_matrix.cell.project.version import project_version
from rocm_matrix.cell.stages.tag import assert_tag, expect_lock
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise.supervisor import GpuLost, Supervisor
from rocm_matrix.matrix.cell import CPU
from rocm_matrix.matrix.schema import ProjectCommand
from rocm_matrix.probe.timing import CPU_DRIFT
from rocm_matrix.records.early_stop import with_early_stop
from rocm_matrix.records.results import Check, Diagnosis
from rocm_matrix.records.stages import PROJECT

_TAG = "tag[project]"
_GPU_USE = "project[gpu-use]"
# Some file systems round a file's time to two seconds.
_CLOCK_SLACK_SECONDS = 2
_CPU_ONLY = Diagnosis(
    kind="gpu-unused",
    cause="The commands put no tensor on the GPU, so they say nothing of it.",
    fix="Pass {device} to your tests, or let them use `cuda` where torch.cuda.is_available().",
)


class NamedCommand(NamedTuple):
    #: `project[pytest]`, and `project[pytest-2]` for the second command with that program.
    name: str
    #: Its place in the matrix file, from 1.
    number: int
    command: ProjectCommand


def commands_of(job: Job) -> list[NamedCommand]:
    """List the project's commands. They run only in a cell's own venv."""
    if job.environment:
        return []
    commands = job.matrix.file.project.all_commands
    programs = cases.numbered([_program_name(command.run) for command in commands], "-")
    named = []
    for number, (program, command) in enumerate(zip(programs, commands, strict=True), 1):
        named.append(NamedCommand(f"{PROJECT}[{program}]", number, command))
    return named


def needs_several_gpus(job: Job, gpu_count: int) -> bool:
    """Say whether some command asks for several GPUs, and can have them."""
    return any(1 < named.command.gpus <= gpu_count for named in commands_of(job))


def record_version(run: CellRun) -> None:
    """Record the project's commit and a digest of its files, before anything has written to its folder."""
    run.recorder.update(project=project_version(run.job))


def install(run: CellRun, supervisor: Supervisor) -> bool:
    """Install the project's requirements, once per cell, and say whether its commands can run."""
    if run.job.environment or not run.job.matrix.file.project.requirements:
        return True
    if all(check.name != INSTALL for check in run.result.checks):
        with run.step(INSTALL):
            installed = run.add(install_requirements(run, supervisor.interpreter))
            if installed.status == "passed":
                with supervisor.with_own_worker({}) as fresh:
                    retagged = assert_tag(fresh, expect_lock(run, supervisor.interpreter))
                run.add(replace(retagged.check, name=_TAG))
    return all(check.status == "passed" for check in run.result.checks if check.name in (INSTALL, _TAG))


def run_on_one_gpu(on_device: DeviceRun) -> None:
    """Run the commands that take one device. They follow the checks, which are to judge the wheel set alone."""
    if not install(on_device.run, on_device.supervisor):
        return
    finished = []
    for named in commands_of(on_device.run.job):
        if named.command.gpus == 1:
            finished.append(_run_and_record(on_device, named))
        elif named.command.gpus > len(on_device.found.matching):
            on_device.add(_for_lack_of_gpus(named))
    any_passed = any(attempt.command.status == "passed" for attempt in finished)
    any_used_gpu = any(attempt.used_gpu for attempt in finished)
    if on_device.gpu_count and any_passed and not any_used_gpu:
        message = "the project's commands never used the GPU"
        on_device.add(Check(name=_GPU_USE, status="warning", message=message, diagnosis=_CPU_ONLY))


def run_on_several_gpus(on_device: DeviceRun) -> None:
    """Run the commands that ask for several GPUs, while all GPUs of the target are held."""
    if not install(on_device.run, on_device.supervisor):
        return
    for named in commands_of(on_device.run.job):
        if 1 < named.command.gpus <= on_device.gpu_count:
            _run_and_record(on_device, named)


def _program_name(arguments: Sequence[str]) -> str:
    is_module = len(arguments) > 2 and arguments[1] == "-m"
    return Path(arguments[2] if is_module else arguments[0]).stem


def _for_lack_of_gpus(named: NamedCommand) -> Check:
    message = f"not run: it needs {named.command.gpus} GPUs of this target"
    return Check(name=named.name, status="skipped", skip_reason="missing-hardware", message=message)


def _run_and_record(on_device: DeviceRun, named: NamedCommand) -> attempts.Attempt:
    run = on_device.run
    with run.step(named.name):
        attempt, killable = _attempt(on_device, named)
        for _ in range(run.job.settings.retries):
            if not (attempt.failed and killable):
                break
            run.progress.log(attempt.command.output)
            run.progress.say(f"{named.name} failed, and runs again")
            later, killable = _attempt(on_device, named)
            attempt = attempts.join(attempt, later)
    for check in (cases.with_counts(attempt.command, attempt.cases), *attempt.cases, *attempt.rates):
        on_device.add(check)
    if not killable:
        raise GpuLost(f"the GPU stopped answering: {shlex.join(named.command.run)} cannot be killed")
    return attempt


def _attempt(on_device: DeviceRun, named: NamedCommand) -> tuple[attempts.Attempt, bool]:
    """Run a command once. The second value is False if one of its processes could not be killed."""
    job = on_device.run.job
    on_cpu = on_device.device.gfx == CPU
    junit = on_device.run.folder / f"project-{named.number}.xml"
    rates_file = on_device.run.folder / f"project-{named.number}-rates.txt"
    junit.unlink(missing_ok=True)
    rates_file.unlink(missing_ok=True)
    placeholders = {
        "{junit}": str(junit),
        "{rates}": str(rates_file),
        "{gfx}": on_device.device.gfx,
        "{device}": "cpu" if on_cpu else "cuda",
        "{gpus}": str(named.command.gpus),
    }
    arguments = [_fill(argument, placeholders) for argument in named.command.run]
    env = on_device.variables_for(named.command.gpus)
    env[rates.VARIABLE] = str(rates_file)
    # So pytest reports its cases without being asked.
    env["PYTEST_ADDOPTS"] = f"{env.get('PYTEST_ADDOPTS', '')} {shlex.quote(f'--junitxml={junit}')}"

    began = time.time()
    result = run_command(named.name, arguments, env, job.settings.timeout, job.matrix.folder)
    report = _own_junit_file(arguments, job.matrix.folder) or junit
    is_fresh = report.is_file() and report.stat().st_mtime >= began - _CLOCK_SLACK_SECONDS
    command = with_early_stop(result.check)
    test_cases = []
    if is_fresh and result.check.status != "error":
        test_cases = cases.read_cases(named.name, report)
        if not test_cases:
            command = cases.without_tests(command)
    reported_rates = []
    if result.check.status == "passed":
        reported_rates = rates.read_rates(rates_file, shlex.join(named.command.run), CPU_DRIFT if on_cpu else 0.0)
    return attempts.Attempt(command, test_cases, reported_rates, result.used_gpu), result.killable


def _fill(argument: str, placeholders: Mapping[str, str]) -> str:
    return re.sub(r"\{\w+\}", lambda match: placeholders.get(match[0], match[0]), argument)


def _own_junit_file(arguments: Sequence[str], cwd: Path) -> Path | None:
    """Find the file that the command's own `--junitxml` names."""
    match = re.search(r"\0--junit-?xml[=\0]([^\0]+)", "\0".join(arguments))
    if match is None:
        return None
    return cwd / match[1]
