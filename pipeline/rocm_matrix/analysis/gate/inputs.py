"""Whether a result tested what the matrix file now describes: its pins, variables, project and suite."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import get_args

from rocm_matrix.analysis.gate.needs import Need
from rocm_matrix.analysis.gate.remarks import Remark, blocks, flag, remark_on
from rocm_matrix.analysis.project_tests import commands_in, installed_requirements
from rocm_matrix.analysis.waivers import names
from rocm_matrix.matrix.cell import CPU
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import ProjectCommand, RunSettings, Suite
from rocm_matrix.records.evidence import ran
from rocm_matrix.records.results import CellResult, ProjectVersion
from rocm_matrix.records.settings import chooses_device, describe, is_setting, recorded_value
from rocm_matrix.redaction import redact
from rocm_matrix.versions.pins import matches_pin


def judge_inputs(need: Need, evidence: Sequence[CellResult], matrix: Matrix) -> Iterator[Remark]:
    """Block unless one run of the cell had all that the file names. A run from before an edit does not count."""
    for result in evidence:
        yield from _other_versions(need, result)
    runs = [result for result in evidence if ran(result)]
    up_to_date = [result for result in runs if not omissions(need, result, matrix)]
    for result in runs:
        for omission in omissions(need, result, matrix):
            yield remark_on(result, "flag" if up_to_date else "blocks", omission)
        yield from _settings_from_elsewhere(need, result)
    if need.level == "run":
        yield from _reduced_scope(need, up_to_date or runs, matrix.file.run)


def omissions(need: Need, result: CellResult, matrix: Matrix) -> list[str]:
    """Say which of the file's device wheels, variables, requirements and commands a run did without."""
    return [
        *_missing_device_wheels(need, result, matrix),
        *_missing_variables(need, result, matrix),
        *_missing_requirements(result, matrix.file.project.requirements),
        *_missing_commands(result, matrix.file.project.all_commands),
    ]


def _other_versions(need: Need, result: CellResult) -> Iterator[Remark]:
    tested = result.lock.packages if result.lock else result.packages
    for package, pin in need.pins.items():
        if package in tested and not matches_pin(tested[package], pin):
            yield remark_on(result, "blocks", f"tested {package} {tested[package]}, but the matrix file pins {pin}")


def _missing_device_wheels(need: Need, result: CellResult, matrix: Matrix) -> Iterator[str]:
    if not need.device_all or result.matrix_sha256 == matrix.sha256:
        return  # If it comes from this very file, a lone device wheel was all that the release has.
    device_wheels = [package for package in result.packages if package.startswith("rocm-sdk-device-")]
    if len(device_wheels) == 1:
        yield "it ran with one target's device wheel, but the matrix file sets device-all. Run the cell again"


def _missing_variables(need: Need, result: CellResult, matrix: Matrix) -> Iterator[str]:
    if result.settings is None and result.matrix_sha256 == matrix.sha256:
        return  # An older result records no settings, but this one comes from this very file.
    for name, value in need.env.items():
        if name == "PATH":  # It is not recorded, since each cell's venv is added to it.
            continue
        expected = recorded_value(name, value)
        if result.settings is not None:
            if result.settings.get(name) != expected:
                yield f"it never ran with {name}={expected}, which the matrix file sets. Run the cell again"
        elif result.host is None or result.host.env.get(name) != value:
            yield f"the matrix file has changed, and the result does not record whether {name} was set. Run it again"


def _missing_requirements(result: CellResult, requirements: Sequence[str]) -> Iterator[str]:
    if result.project is None and installed_requirements(result):
        return  # An older result does not record which requirements it installed.
    installed = result.project.requirements if result.project else ()
    for requirement in requirements:
        if redact(requirement) not in map(redact, installed):
            yield f"the project's requirement {requirement} was never installed. Run the cell again"


def _missing_commands(result: CellResult, commands: Sequence[ProjectCommand]) -> Iterator[str]:
    """Find the commands that did not run: those of the file or, if it has none, those that the run knew."""
    recorded = _recorded_commands(result.project) if result.project else []
    required = list(commands or recorded)
    if result.gfx == CPU:  # No host could give this cell several GPUs.
        required = [command for command in required if command.gpus == 1]
    if result.project:
        for command in required:
            problem = _why_not_run(command, recorded, result)
            if problem:
                yield f"the project's command `{_command_line(command)}` {problem}"
                return
    ended = {check.id.variant for check in commands_in(result) if check.status != "skipped"}
    if len(ended) < len(required):
        yield f"{len(required) - len(ended)} of the project's {len(required)} commands never ran"


def _why_not_run(command: ProjectCommand, recorded: Sequence[ProjectCommand], result: CellResult) -> str | None:
    same_line = [other for other in recorded if _command_line(other) == _command_line(command)]
    if not same_line:
        return "never ran. Run the cell again"
    if all(other.gpus != command.gpus for other in same_line):
        return f"never ran with gpus = {command.gpus}. Run the cell again"
    if result.gpu_count and command.gpus > max(result.gpu_count.seen, 1):
        return f"never ran, as it needs {command.gpus} GPUs. Run the cell on a host that has them"
    return None


def _recorded_commands(project: ProjectVersion) -> list[ProjectCommand]:
    gpus = project.gpus or (1,) * len(project.commands)
    return [ProjectCommand(run=run, gpus=count) for run, count in zip(project.commands, gpus, strict=False)]


def _command_line(command: ProjectCommand) -> str:
    return redact(" ".join(command.run))


def _settings_from_elsewhere(need: Need, result: CellResult) -> Iterator[Remark]:
    """Point out variables that came from the shell, since the people who get the wheels will not have them."""
    inherited = {}
    for name, value in (result.settings or {}).items():
        if is_setting(name) and name.isupper() and name not in need.env and not chooses_device(name):
            inherited[name] = value
    if inherited:
        yield remark_on(result, "flag", f"ran with settings that the matrix file does not name: {describe(inherited)}")


def _reduced_scope(need: Need, runs: Sequence[CellResult], asked: RunSettings) -> Iterator[Remark]:
    """A run of fewer checks blocks where the file names its suite, checks or uses, and is worth a look elsewhere."""
    if not runs or any(_has_scope(result, asked) for result in runs):
        return
    scopes = sorted({result.suite or "default" for result in runs})
    text = f"only {' and '.join(scopes)} ran, not {asked.scope}"
    if asked.suite or asked.checks or asked.uses:
        yield blocks(need.cell.id, f"{text}, as [run] asks")
    else:
        yield flag(need.cell.id, text)


def _has_scope(result: CellResult, asked: RunSettings) -> bool:
    if result.suite in (None, asked.scope):
        return True
    if asked.checks:
        return all(any(names(name, check.name) for check in result.checks) for name in asked.checks)
    suites = get_args(Suite)
    large_enough = suites[suites.index(asked.suite or "default") :]
    return result.suite in large_enough
