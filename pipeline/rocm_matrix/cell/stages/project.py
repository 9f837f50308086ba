"""The user's own project, installed on top of the wheel set, and their commands, run on the cell's device."""

from __future__ import annotations

import contextlib
import re
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.cell.command import run_in_venv
from rocm_matrix.cell.device_run import DeviceRun
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.project import outcomes
from rocm_matrix.cell.project.install import INSTALL, install_requirements
from rocm_matrix.cell.project.journal import Journal
from rocm_matrix.cell.project.version import project_version
from rocm_matrix.cell.project.workspace import Workspace
from rocm_matrix.cell.stages import user_environment
from rocm_matrix.cell.stages.install import Venv
from rocm_matrix.cell.stages.tag import assert_tag, expect_lock
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise import devices
from rocm_matrix.cell.supervise.devices import showing_only
from rocm_matrix.cell.supervise.supervisor import GpuLost, Supervisor, supervising
from rocm_matrix.cell.variables import CellPython
from rocm_matrix.matrix.cell import CPU
from rocm_matrix.matrix.schema import ProjectCommand
from rocm_matrix.probe.timing import CPU_DRIFT
from rocm_matrix.results.project import STOPPED_EARLY, command_names, with_early_stop
from rocm_matrix.results.types import Check, Diagnosis

_TAG = "tag[project]"
_GPU_USE = "project[gpu-use]"
# Some file systems round a file's time to two seconds.
_CLOCK_SLACK_SECONDS = 2
_CPU_ONLY = Diagnosis(
    kind="gpu-unused",
    cause="The commands put no tensor on the GPU, so they say nothing of it.",
    fix="Pass {device} to your tests, or let them use `cuda` where torch.cuda.is_available().",
)
COMMAND = "command"


class NamedCommand(NamedTuple):
    #: `project[pytest]`, and `project[pytest-2]` for the second command with that program.
    name: str
    #: Its place in the matrix file, from 1.
    number: int
    command: ProjectCommand


def commands_of(job: Job) -> list[NamedCommand]:
    """List the project's commands."""
    commands = job.project.all_commands
    names = command_names([command.run for command in commands])
    named = []
    for number, (name, command) in enumerate(zip(names, commands, strict=True), 1):
        named.append(NamedCommand(name, number, command))
    return named


def record_version(run: CellRun) -> None:
    """Record the project's commit and a digest of its files, before anything has written to its folder."""
    run.draft.project = project_version(run.job)


@contextlib.contextmanager
def workspace_for(run: CellRun, python: CellPython) -> Iterator[Workspace | None]:
    """Yield an empty workspace beside the cells' venvs, or None if the job tests no project."""
    if run.job.project.is_empty:
        yield None
        return
    with contextlib.ExitStack() as cleanup:
        place = Venv(run.job.cache, f"project of {run.cell.id}")
        cleanup.callback(place.release)
        place.empty()
        place.folder.mkdir(parents=True)
        workspace = Workspace(run, place.folder, place.interpreter if run.job.environment else python.interpreter)
        cleanup.callback(workspace.close)
        yield workspace


def _make_ready(run: CellRun, supervisor: Supervisor, workspace: Workspace) -> bool:
    """Install the project once per cell, check that torch is still the same, and say whether its commands can run."""
    if workspace.is_ready is None:
        workspace.is_ready = _install(run, workspace, supervisor.env)
        if workspace.is_ready and run.job.project.requirements:
            workspace.is_ready = _has_same_torch(run, supervisor, workspace)
    return workspace.is_ready


def _install(run: CellRun, workspace: Workspace, env: Mapping[str, str]) -> bool:
    with run.recording_errors_as(INSTALL), run.step(INSTALL):
        workspace.prepare(env)
        if run.job.project.requirements and run.add(install_requirements(run, workspace, env)).status != "passed":
            return False
        workspace.finish_install()
    return True


def _has_same_torch(run: CellRun, supervisor: Supervisor, workspace: Workspace) -> bool:
    if run.job.environment:
        expected = replace(user_environment.expectation(run), home=Path(workspace.torch_site))
    else:
        expected = expect_lock(run, workspace.interpreter)
    fresh = Supervisor(workspace.interpreter, workspace.variables(supervisor.env), supervisor.cwd, supervisor.timeout)
    with run.step(_TAG), contextlib.closing(fresh):
        retagged = assert_tag(fresh, expected)
    return run.add(replace(retagged.check, name=_TAG)).status == "passed"


def run_on_one_gpu(on_device: DeviceRun, workspace: Workspace | None) -> None:
    """Run the commands that take one device. They follow the checks, which are to judge the wheel set alone."""
    if workspace is None or not _make_ready(on_device.run, on_device.supervisor, workspace):
        return
    finished = []
    for named in commands_of(on_device.run.job):
        if named.command.gpus == 1:
            finished.append(_run_and_record(on_device, workspace, named))
        elif named.command.gpus > len(on_device.found.matching):
            on_device.add(_for_lack_of_gpus(named))
    _record_gpu_use(on_device, finished)


def run_on_several_gpus(on_device: DeviceRun, workspace: Workspace | None) -> None:
    """Run the commands that ask for several GPUs, while all GPUs of the target are held."""
    if workspace is None or not _make_ready(on_device.run, on_device.supervisor, workspace):
        return
    runnable = [named for named in commands_of(on_device.run.job) if 1 < named.command.gpus <= on_device.gpu_count]
    _record_gpu_use(on_device, [_run_and_record(on_device, workspace, named) for named in runnable])


def _record_gpu_use(on_device: DeviceRun, finished: Sequence[outcomes.Attempt]) -> None:
    """Record whether any command so far has put a tensor on the GPU. One that aborted says nothing against that."""
    if not on_device.gpu_count:
        return
    checks = on_device.run.draft.checks
    earlier = [check for check in checks if check.name == on_device.name_of(_GPU_USE)]
    if any(attempt.used_gpu for attempt in finished):
        checks[:] = [check for check in checks if check not in earlier]
        on_device.add(Check(name=_GPU_USE, status="passed", message="the project's commands used the GPU"))
    elif not earlier and any(attempt.command.status == "passed" or attempt.cases for attempt in finished):
        message = "the project's commands never used the GPU"
        on_device.add(Check(name=_GPU_USE, status="warning", message=message, diagnosis=_CPU_ONLY))


def _for_lack_of_gpus(named: NamedCommand) -> Check:
    message = f"not run: it needs {named.command.gpus} GPUs of this target"
    return Check(name=named.name, status="skipped", skip_reason="missing-hardware", message=message)


def _run_and_record(on_device: DeviceRun, workspace: Workspace, named: NamedCommand) -> outcomes.Attempt:
    run = on_device.run
    with run.step(named.name):
        attempt, killable = _attempt(on_device, workspace, named)
        for _ in range(run.job.checking.retries):
            if not (attempt.failed and killable):
                break
            run.progress.log(attempt.command.output)
            run.progress.say(f"{named.name} failed, and runs again")
            later, killable = _attempt(on_device, workspace, named)
            attempt = outcomes.join_attempts(attempt, later)
    for check in (outcomes.with_counts(attempt.command, attempt.cases), *attempt.cases, *attempt.rates):
        on_device.add(check)
    if not killable:
        raise GpuLost(f"the GPU stopped answering: {shlex.join(named.command.run)} cannot be killed")
    return attempt


def _attempt(on_device: DeviceRun, workspace: Workspace, named: NamedCommand) -> tuple[outcomes.Attempt, bool]:
    """Run a command once. The second value is False if one of its processes could not be killed."""
    job = on_device.run.job
    on_cpu = on_device.device.gfx == CPU
    junit = on_device.run.folder / f"project-{named.number}.xml"
    rates_file = on_device.run.folder / f"project-{named.number}-rates.txt"
    junit.unlink(missing_ok=True)
    rates_file.unlink(missing_ok=True)
    journal = Journal(workspace.folder / "journal")
    placeholders = {
        "{out}": str(on_device.run.folder),
        "{junit}": str(junit),
        "{rates}": str(rates_file),
        "{gfx}": on_device.device.gfx,
        "{device}": "cpu" if on_cpu else "cuda",
        "{gpus}": str(named.command.gpus),
    }
    arguments = [_fill(argument, placeholders) for argument in named.command.run]
    env = workspace.variables(on_device.variables_for(named.command.gpus))
    env[outcomes.RATES_VARIABLE] = str(rates_file)
    # So pytest reports its cases without being asked.
    env["PYTEST_ADDOPTS"] = f"{env.get('PYTEST_ADDOPTS', '')} {shlex.quote(f'--junitxml={junit}')}"
    env |= journal.variables(env)

    began = time.time()
    cwd = workspace.working_folder(job.matrix.folder)
    timeout = named.command.timeout or job.project_timeout
    result = run_in_venv(named.name, arguments, env, timeout, cwd, workspace.torch_site)
    report = _own_junit_file(arguments, cwd) or junit
    is_fresh = report.is_file() and report.stat().st_mtime >= began - _CLOCK_SLACK_SECONDS
    command, test_cases = _with_its_tests(result.check, report if is_fresh else None, journal)
    reported_rates = []
    if result.check.status == "passed":
        reported_rates = outcomes.read_rates(rates_file, shlex.join(named.command.run), CPU_DRIFT if on_cpu else 0.0)
    return outcomes.Attempt(command, test_cases, reported_rates, result.used_gpu), result.killable


def _with_its_tests(command: Check, report: Path | None, journal: Journal) -> tuple[Check, list[Check]]:
    """Read a command's tests from its JUnit file or, if it did not get to write one, from the journal."""
    never_ran_here = command.status == "error" and "exit_status" not in command.metrics
    if never_ran_here:
        return command, []
    if report is None or journal.is_cut_short():
        cases = journal.cases(command)
        if cases and (journal.is_cut_short() or command.status != "passed"):
            command = replace(command, metrics=command.metrics | {STOPPED_EARLY: 1})
        return command, cases
    cases = outcomes.read_cases(command.name, report)
    command = with_early_stop(command)
    return (command if cases else outcomes.without_tests(command)), cases


def _fill(argument: str, placeholders: Mapping[str, str]) -> str:
    return re.sub(r"\{\w+\}", lambda match: placeholders.get(match[0], match[0]), argument)


def _own_junit_file(arguments: Sequence[str], cwd: Path) -> Path | None:
    """Find the file that the command's own `--junitxml` names."""
    match = re.search(r"\0--junit-?xml[=\0]([^\0]+)", "\0".join(arguments))
    if match is None:
        return None
    return cwd / match[1]


def run_command(run: CellRun, python: CellPython) -> None:
    """Install the project's requirements, run the job's command in the current folder, and record how it ended."""
    job = run.job
    env = _on_its_gpu(run, python)
    cwd = Path.cwd()
    with workspace_for(run, python) as workspace:
        if workspace:
            # Nothing is imported to verify this: whether torch still imports is for the command to judge.
            workspace.is_ready = _install(run, workspace, env)
            if not workspace.is_ready:
                return
            env = workspace.variables(env)
            cwd = workspace.working_folder(cwd)
        with run.step(COMMAND):
            result = run_in_venv(COMMAND, job.command, env, job.checking.timeout, cwd)
        run.add(result.check)


def _on_its_gpu(run: CellRun, python: CellPython) -> dict[str, str]:
    """Give variables that hide the other GPUs. A command may need no GPU, so one that is absent is no error."""
    host = run.host
    if len(host.gpus) < 2:
        return python.env
    with supervising(python, run.job.checking.timeout) as supervisor:
        listed = devices.listed_in(supervisor.ask("devices"))
    matching = devices.matching(listed, run.cell.gfx, run.draft.runs_as, host)
    if not matching:
        return python.env
    return showing_only([matching[0]], python.env)
