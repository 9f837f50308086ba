"""Whether a result tested what the matrix file now describes: its pins, variables, project, suite and GPUs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rocm_matrix.matrix.cell import CPU
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import ProjectCommand, RunTable
from rocm_matrix.matrix.versions import matches_pin
from rocm_matrix.results.evidence import ran
from rocm_matrix.results.gate.needs import Need
from rocm_matrix.results.gate.rulings import Rule, Ruling, blocks, flag
from rocm_matrix.results.project import commands_in
from rocm_matrix.results.settings import chooses_device, is_setting, recorded_value
from rocm_matrix.results.types import CellResult, ProjectVersion, Scope
from rocm_matrix.results.waivers import names
from rocm_matrix.util.redaction import redact


def judge_inputs(need: Need, evidence: Sequence[CellResult], matrix: Matrix) -> Iterator[Ruling]:
    """Block unless one run of the cell had all that the file names. A run from before an edit does not count."""
    for result in evidence:
        tested = result.lock.packages if result.lock else result.packages
        for package, pin in need.pins.items():
            if package in tested and not matches_pin(tested[package], pin):
                yield blocks("other-version", result, package=package, version=tested[package], pin=pin)

    runs = [result for result in evidence if ran(result)]
    up_to_date = [result for result in runs if not omissions(need, result, matrix)]
    for result in runs:
        for omission in omissions(need, result, matrix):
            yield omission._replace(effect="flag") if up_to_date else omission
        yield from _settings_from_elsewhere(need, result)
    if need.level == "run":
        yield from _reduced_scope(need, up_to_date or runs, matrix.file.run)


def omissions(need: Need, result: CellResult, matrix: Matrix) -> list[Ruling]:
    """Find which of the file's device wheels, variables, requirements and commands a run did without."""
    return [
        *_missing_device_wheels(need, result, matrix),
        *_missing_variables(need, result, matrix),
        *_missing_requirements(result, matrix.file.project.requirements),
        *_missing_commands(result, matrix.file.project.all_commands),
    ]


def _missing_device_wheels(need: Need, result: CellResult, matrix: Matrix) -> Iterator[Ruling]:
    if not need.device_all or result.matrix_sha256 == matrix.sha256:
        return  # If it comes from this very file, a lone device wheel was all that the release has.
    device_wheels = [package for package in result.packages if package.startswith("rocm-sdk-device-")]
    if len(device_wheels) == 1:
        yield blocks("one-device-wheel", result)


def _missing_variables(need: Need, result: CellResult, matrix: Matrix) -> Iterator[Ruling]:
    """Where the settings were not recorded, the file that the result came from, or its host, may still show them."""
    for name, value in need.env.items():
        if name == "PATH":  # It is not recorded, since each cell's venv is added to it.
            continue
        expected = recorded_value(name, value)
        if result.settings is not None:
            if result.settings.get(name) != expected:
                yield blocks("variable-missing", result, name=name, value=expected)
        elif result.matrix_sha256 != matrix.sha256 and (result.host is None or result.host.env.get(name) != value):
            yield blocks("variable-unrecorded", result, name=name)


def _missing_requirements(result: CellResult, requirements: Sequence[str]) -> Iterator[Ruling]:
    installed = result.project.requirements if result.project else ()
    for requirement in requirements:
        if redact(requirement) not in map(redact, installed):
            yield blocks("requirement-missing", result, requirement=requirement)


def _missing_commands(result: CellResult, commands: Sequence[ProjectCommand]) -> Iterator[Ruling]:
    """Find the commands that did not run: those of the file or, if it has none, those that the run knew."""
    recorded = _recorded_commands(result.project) if result.project else []
    required = list(commands or recorded)
    if result.gfx == CPU:  # No host could give this cell several GPUs.
        required = [command for command in required if command.gpus == 1]
    for command in required if recorded else ():
        rule = _why_not_run(command, recorded, result)
        if rule:
            yield blocks(rule, result, command=_command_line(command), gpus=command.gpus)
            return
    ended = {check.id.variant for check in commands_in(result) if check.status != "skipped"}
    if len(ended) < len(required):
        yield blocks("commands-not-run", result, missing=len(required) - len(ended), required=len(required))


def _why_not_run(command: ProjectCommand, recorded: Sequence[ProjectCommand], result: CellResult) -> Rule | None:
    same_line = [other for other in recorded if _command_line(other) == _command_line(command)]
    if not same_line:
        return "command-missing"
    if all(other.gpus != command.gpus for other in same_line):
        return "command-on-other-gpus"
    if result.gpu_count and command.gpus > max(result.gpu_count.seen, 1):
        return "command-lacks-gpus"
    return None


def _recorded_commands(project: ProjectVersion) -> list[ProjectCommand]:
    gpus = project.gpus or (1,) * len(project.commands)
    return [ProjectCommand(run=run, gpus=count) for run, count in zip(project.commands, gpus, strict=False)]


def _command_line(command: ProjectCommand) -> str:
    return redact(" ".join(command.run))


def _settings_from_elsewhere(need: Need, result: CellResult) -> Iterator[Ruling]:
    """Point out variables that came from the shell, since the people who get the wheels will not have them."""
    inherited = {}
    for name, value in (result.settings or {}).items():
        if is_setting(name) and name.isupper() and name not in need.env and not chooses_device(name):
            inherited[name] = value
    if inherited:
        yield flag("inherited-settings", result, settings=inherited)


def _reduced_scope(need: Need, runs: Sequence[CellResult], table: RunTable) -> Iterator[Ruling]:
    """A run of fewer checks blocks where the file names its suite, checks or uses, and is worth a look elsewhere."""
    asked = Scope.of(table)
    if not runs or any(_has_scope(result, asked) for result in runs):
        return
    scopes = sorted({str(result.scope or result.suite) for result in runs})
    if table.suite or table.checks or table.uses or table.skip:
        yield blocks("fewer-checks-than-asked", need.cell.id, ran=scopes, asked=asked)
    else:
        yield flag("fewer-checks-than-usual", need.cell.id, ran=scopes, asked=asked)


def _has_scope(result: CellResult, asked: Scope) -> bool:
    if not all(any(names(name, check.name) for name in asked.skip) for check in result.left_out):
        return False
    if result.suite is None or (result.scope and replace(result.scope, skip=()).includes(asked)):
        return True
    return bool(asked.checks) and all(any(names(name, each.name) for each in result.checks) for name in asked.checks)


def judge_gpus(need: Need, evidence: Sequence[CellResult], table: RunTable) -> Iterator[Ruling]:
    """Block if torch missed GPUs of a host, or if fewer were tested than the matrix file requires."""
    runs = [result for result in evidence if ran(result)]
    if not runs:
        return
    for result in runs:
        gpus = result.gpu_count
        if gpus and gpus.unexplained:
            yield blocks("gpus-missed", result, gpus=gpus)
        elif gpus and gpus.seen < gpus.on_host:
            yield flag("gpus-hidden", result, gpus=gpus)

    most = max(map(_gpus_tested, runs))
    if most < need.gpus:
        yield blocks("too-few-gpus", need.cell.id, required=need.gpus, most=most)
    on_several = [result for result in runs if _gpus_seen(result) > 1]
    if table.each_gpu and on_several and not any(map(_gpus_tested_in_turn, on_several)):
        yield blocks("not-each-gpu", need.cell.id)


def judge_hosts(need: Need, evidence: Sequence[CellResult], table: RunTable) -> Iterator[Ruling]:
    """Block unless each required host has run the cell, with all its checks. Its failures are judged elsewhere."""
    runs = [result for result in evidence if ran(result)]
    whole_runs = [result for result in runs if _has_scope(result, Scope.of(table))] or runs
    seen = sorted({result.host.name.lower() for result in whole_runs if result.host})
    for host in need.hosts:
        if not any(host.lower() in (name, name.partition(".")[0]) for name in seen):
            yield blocks("host-absent", need.cell.id, host=host)
    if need.host_count > max(len(seen), 1) and runs:
        yield blocks("too-few-hosts", need.cell.id, required=need.host_count, names=seen)


def _gpus_seen(result: CellResult) -> int:
    if result.gpu_count:
        return result.gpu_count.seen
    if result.host:
        return sum(gpu.gfx == result.gfx for gpu in result.host.gpus)
    return 1


def _gpus_tested_in_turn(result: CellResult) -> int:
    return len({check.id.gpu for check in result.checks} - {None})


def _gpus_tested(result: CellResult) -> int:
    """Count the GPUs that ran the checks each in turn, or that passed a check together."""
    counts = [1, _gpus_tested_in_turn(result)]
    for check in result.checks:
        ranks = check.metrics.get("ranks")
        if check.status == "passed" and isinstance(ranks, int):
            counts.append(ranks)
    return max(counts)
