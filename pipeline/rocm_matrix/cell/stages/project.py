"""The user's own project: installed on top of the wheel set, and run on the cell's device."""

from __future__ import annotations

import collections
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from msgspec.structs import replace

from rocm_matrix import probe, process
from rocm_matrix.cell.device_run import DeviceRun
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.stages.tag import assert_tag, expect_lock
from rocm_matrix.cell.supervise.supervisor import GpuLost
from rocm_matrix.interrupt import locked
from rocm_matrix.matrix.cell import CPU
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.results import Check, CheckStatus, Device, Diagnosis
from rocm_matrix.records.stages import PROJECT
from rocm_matrix.wheels.uv import Uv

INSTALL = "project[install]"
_TAG = "tag[project]"
_OUTCOMES: dict[str, CheckStatus] = {"failure": "failed", "error": "failed", "skipped": "skipped"}
_OUTSIDE = Diagnosis(
    kind="command-outside-cell",
    cause="The command did not run in the cell's venv, so it says nothing of the cell's wheels.",
    fix="List its tools in `requirements` under [project], and call them by name or with `python -m`.",
)
_IDLE = Diagnosis(
    kind="tests-skipped",
    cause="The command succeeded, but none of its tests ran.",
    fix="Read the reasons of the skipped cases, and see that the tests accept this device.",
)


def planned_commands(job: Job) -> list[str]:
    """Name the checks that the project's commands will record. They run only in a cell's own venv."""
    if job.environment:
        return []
    return command_names(job.matrix.file.project.commands)


def install_and_run(on_device: DeviceRun) -> None:
    """Install the project and run its commands. This follows the checks, which are to judge the wheel set alone."""
    run = on_device.run
    if run.job.environment or not _install_once(on_device):
        return
    with run.step(PROJECT):
        run_commands(run.job, run.folder, on_device.device, on_device.supervisor.env, on_device.add)


def _install_once(on_device: DeviceRun) -> bool:
    """Install the project unless an earlier GPU's turn has, and say whether it can be used."""
    run = on_device.run
    is_attempted = any(check.name == INSTALL for check in run.result.checks)
    if run.job.matrix.file.project.requirements and not is_attempted:
        interpreter = on_device.supervisor.interpreter
        with run.step(INSTALL):
            installed = run.add(install_project(run.job, run.lock, interpreter, run.clients.uv, run.folder))
            if installed.status == "passed":
                with on_device.supervisor.with_own_worker({}) as fresh:
                    retagged = assert_tag(fresh, expect_lock(run, interpreter))
                run.add(replace(retagged.check, name=_TAG))
    return all(check.status == "passed" for check in run.result.checks if check.name in (INSTALL, _TAG))


def install_project(job: Job, lock: Lock, interpreter: Path, uv: Uv, folder: Path) -> Check:
    """With the wheel set held fixed."""
    began = time.monotonic()
    constraints = folder / "constraints.txt"
    constraints.write_text("\n".join(lock.pins), encoding="utf-8")
    arguments = [
        part
        for requirement in job.matrix.file.project.requirements
        for part in (requirement.split(None, 1) if requirement.startswith(("-r ", "-e ")) else [requirement])
    ]
    with locked(job.scratch / "project.lock"):  # Build backends write into the project's folder.
        options = (f"--python={interpreter}", f"--constraints={constraints.as_uri()}")
        ended = uv.pip("install", *options, *arguments, env=lock.build_env, cwd=job.matrix.folder)
    status: CheckStatus = "passed"
    message = ", ".join(job.matrix.file.project.requirements)
    if ended.status != 0:
        unsolvable = ended.output.partition("No solution found")[2]
        held = [file for file in lock.wheel_set if re.search(rf"(?<![\w-]){re.escape(file.name)}[=<>!~\[]", unsolvable)]
        status = "failed" if held or "Failed to build" in ended.output else "error"
        cause = " ".join(unsolvable.partition("\n")[2].split()) or _last_error(ended.output)
        replaced = ", ".join(f"{file.name} {file.version}" for file in held)
        message = f"{message} would replace {replaced}: {cause}" if held else f"{message} cannot be installed: {cause}"
    return Check(name=INSTALL, status=status, message=message, output=ended.output, seconds=time.monotonic() - began)


def _last_error(output: str) -> str:
    """uv ends with a general hint; the build backend's own words come before it."""
    errors: list[str] = re.findall(r"(?m)^\W*(?:\w*Error|error): (.+)", output)
    return errors[-1].strip() if errors else output.strip().rpartition("\n")[2]


def command_names(commands: Sequence[Sequence[str]]) -> list[str]:
    """`project[pytest]`, and `project[pytest-2]` for the second with that program."""
    programs = [Path(c[2] if len(c) > 2 and c[1] == "-m" else c[0]).stem for c in commands]
    return [f"project[{name}]" for name in _numbered(programs, "-")]


def run_commands(job: Job, folder: Path, device: Device, env: Mapping[str, str], add: Callable[[Check], Check]) -> None:
    commands = job.matrix.file.project.commands
    for place, (name, command) in enumerate(zip(command_names(commands), commands, strict=True)):
        junit = folder / f"project-{place + 1}.xml"
        junit.unlink(missing_ok=True)
        values = {"{junit}": str(junit), "{gfx}": device.gfx, "{device}": CPU if device.gfx == CPU else "cuda"}
        arguments = fill(command, values)
        began = time.time()
        check, killable = run_command(name, arguments, _with_junit(env, junit), job.settings.timeout, job.matrix.folder)
        report = _report(arguments, junit, job.matrix.folder)
        cases = [] if check.status == "error" else list(_cases(name, report, began))
        if check.status == "passed" and cases and all(case.status == "skipped" for case in cases):
            check = replace(
                check, status="warning", message=f"{check.message}: every test was skipped", diagnosis=_IDLE
            )
        for made in (check, *cases):
            add(made)
        if not killable:
            raise GpuLost(f"the GPU stopped answering: {shlex.join(arguments)} cannot be killed")


def fill(command: Sequence[str], values: Mapping[str, str]) -> list[str]:
    return [re.sub(r"\{\w+\}", lambda found: values.get(found[0], found[0]), argument) for argument in command]


def run_command(
    name: str, arguments: Sequence[str], env: Mapping[str, str], timeout: float, cwd: Path
) -> tuple[Check, bool]:
    """The check, whose `exit_status` metric is absent if the command did not end; and whether it could be killed."""
    began, shown = time.monotonic(), shlex.join(arguments)
    with tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as work:
        stray = Path(work) / "stray"
        try:
            command = [_program(arguments[0], env, cwd), *arguments[1:]]
            ended = process.run(command, _confined(env, stray), timeout=timeout, cwd=cwd)
        except OSError as error:
            message = f"{shown} cannot be started: {error}"
            return Check(name=name, status="error", message=message, diagnosis=_OUTSIDE), True
        if stray.exists():
            message = f"{shown} imported another torch than the cell's: {stray.read_text(encoding='utf-8')}"
            return Check(
                name=name, status="error", message=message, output=ended.output, diagnosis=_OUTSIDE
            ), ended.killable
    check = Check(
        name=name,
        status="passed" if ended.status == 0 else "failed",
        message=shown
        if ended.status == 0
        else f"command failed: {shown}: {process.describe_end(ended.status, timeout)}",
        metrics={} if ended.status is None else {"exit_status": ended.status},
        output=ended.output,
        seconds=time.monotonic() - began,
    )
    return check, ended.killable


def _confined(env: Mapping[str, str], stray: Path) -> dict[str, str]:
    venv, guard = env["VIRTUAL_ENV"], Path(probe.__file__).with_name("guard")
    return {
        **env,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(guard), env.get("PYTHONPATH")])),
        "_ROCM_MATRIX_VENV": venv,
        "_ROCM_MATRIX_STRAY": str(stray),
        # uv would otherwise make an environment of its own, or use the one that the user's shell names.
        "UV_PROJECT_ENVIRONMENT": venv,
        "UV_PYTHON": venv,
        "UV_SYSTEM_PYTHON": "0",
        "UV_NO_SYNC": "1",
    }


def _program(name: str, env: Mapping[str, str], cwd: Path) -> str:
    """A `pytest` from outside the venv would test some other torch, and pass."""
    if Path(name).name != name:
        return str(cwd / name)
    if not (found := shutil.which(name, path=env["PATH"])):
        raise OSError(f"there is no {name}. Add its package to `requirements` under [project]")
    path = Path(found)
    if Path(env["VIRTUAL_ENV"]) not in path.parents:
        with path.open("rb") as file:
            head = file.read(400)
        bound = re.match(rb"#!(?!/usr/bin/env python3?\s)(.*python|/bin/sh\n'''exec')", head) or b"pyenv" in head
        if bound or name.startswith("python") or path.parent.name == "Scripts":
            raise OSError(f"{found} belongs to another Python. Add its package to `requirements` under [project]")
    return found


def _with_junit(env: Mapping[str, str], junit: Path) -> dict[str, str]:
    """pytest reports its cases without being asked."""
    return {**env, "PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} {shlex.quote(f'--junitxml={junit}')}"}


def _report(arguments: Sequence[str], junit: Path, cwd: Path) -> Path:
    """Where the command puts its JUnit file."""
    found = re.search(r"\0--junit-?xml[=\0]([^\0]+)", "\0".join(arguments))
    return cwd / found[1] if found else junit


def _cases(name: str, junit: Path, began: float) -> Iterator[Check]:
    if not junit.is_file() or junit.stat().st_mtime < began - 2:  # Some file systems round to two seconds.
        return
    try:
        cases = list(ElementTree.parse(junit).iter("testcase"))
    except ElementTree.ParseError as error:
        yield Check(name=f"{name[:-1]}:junit]", status="error", message=f"{junit.name} is not valid XML: {error}")
        return
    titles = _numbered([".".join(filter(None, [case.get("classname"), case.get("name")])) for case in cases], " #")
    for title, case in zip(titles, cases, strict=True):
        verdicts = [child for child in case if child.tag in _OUTCOMES]
        worst = min(verdicts, key=lambda child: child.tag == "skipped", default=None)
        status = "passed" if worst is None else _OUTCOMES[worst.tag]
        message = "" if worst is None else worst.get("message", "")
        seconds = re.fullmatch(r"\d{1,9}(\.\d+)?", case.get("time", ""))
        yield Check(
            name=f"{name[:-1]}:{title}]",
            status=status,
            skip_reason="test-skipped" if status == "skipped" else None,
            message=f"command failed: {message}" if status == "failed" else message,
            output="" if worst is None else worst.text or "",
            seconds=float(seconds[0]) if seconds else 0.0,
        )


def _numbered(names: Sequence[str], separator: str) -> Iterator[str]:
    """Report consumers lose cases that share a name."""
    seen = collections.Counter(["install", "tag"])
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}{separator}{seen[name]}"
