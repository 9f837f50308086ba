"""The `host` stage: recording the machine and the settings, and stopping where it cannot run the cell."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.cell.variables import CellPython
from rocm_matrix.environment import settings
from rocm_matrix.host import visibility
from rocm_matrix.host.findings import cell_findings, host_findings
from rocm_matrix.host.findings.release import missing_rocm_error
from rocm_matrix.host.visibility import gpu_variables, visible_gpus
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.results.check_id import HOST
from rocm_matrix.results.host import Finding
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.settings import emulator_signs, settings_in
from rocm_matrix.results.types import Check, Diagnosis


def record(run: CellRun) -> None:
    """Record the host's facts under the cell's variables, and the target that an override makes the GPU pose as."""
    cell = run.cell
    host = run.context.host
    folder = run.job.cache
    variables = host.env | gpu_variables(cell.env)
    environment = run.job.environment
    if environment:
        folder = environment.top
        variables |= gpu_variables(settings.settings_in_effect(environment, variables))
    host = replace(host, env=variables, findings=())
    if host.gpus or is_amd(cell.gfx):  # That a host has no AMD GPU is no finding for a cell that needs none.
        host = replace(host, findings=host_findings(host, folder))
    run.draft.host = host
    if is_amd(cell.gfx) and cell.os == "linux":
        visible_first = [*(visible_gpus(host.gpus, variables) or ()), *host.gpus]
        run.draft.runs_as = visibility.runs_as(cell.gfx, visible_first, variables)
    run.save()


def require_usable(run: CellRun) -> None:
    """Warn of the host's known faults, and stop the cell if the host cannot run it, before anything is downloaded."""
    host = run.host
    if is_amd(run.cell.gfx):
        apply_findings(run, emulator_findings(run.job.variables | run.cell.env))
        for finding in host.findings:
            if finding.explains:
                _warn(run, finding)
    apply_findings(run, cell_findings(host, run.cell, None))
    _require_system_rocm(run, run.draft.packages.get("torch", ""))


def emulator_findings(variables: Mapping[str, str]) -> list[Finding]:
    """Return an error if these variables put AMD's emulator in place of the GPU. It would pass as the real product."""
    signs = " and ".join(emulator_signs(variables))
    if not signs:
        return []
    message = f"The GPU is AMD's emulator, going by {signs}. Its results would say nothing about real hardware."
    fix = f"Run this on a real GPU, outside the emulator's session and without {signs}."
    return [Finding(kind="emulated-gpu", severity="error", message=message, fix=fix)]


def warn_about_lock(run: CellRun, lock: Lock) -> None:
    """Record what the host lacks for this wheel set. Only wheels that cannot even be imported stop the cell."""
    _require_system_rocm(run, lock.packages.get("torch", ""))
    findings = cell_findings(run.host, run.cell, lock)
    apply_findings(run, [finding for finding in findings if finding.severity == "warning"])


def apply_findings(run: CellRun, findings: Iterable[Finding]) -> None:
    """Keep findings in the result, where they help to explain a later failure. An error stops the cell."""
    for finding in findings:
        host = run.host
        is_new = finding not in host.findings
        if is_new:
            run.draft.host = replace(host, findings=(*host.findings, finding))
        if finding.severity == "error":
            diagnosis = Diagnosis(kind=finding.kind, cause=finding.message, fix=finding.fix)
            run.require(Check(name=HOST, status="error", message=finding.message, diagnosis=diagnosis))
        elif is_new:
            _warn(run, finding)


def _require_system_rocm(run: CellRun, torch: str) -> None:
    error = missing_rocm_error(run.host, torch, run.draft.release, run.cell.env)
    if error:
        apply_findings(run, [error])


def _warn(run: CellRun, finding: Finding) -> None:
    run.progress.say(f"warning: {finding.message} {finding.fix}")


def record_passed_on(run: CellRun, python: CellPython) -> None:
    """Record the settings that the cell's processes are started with. This holds even if torch does not import."""
    run.draft.settings = _settings(run, python.env)
    run.draft.named_settings = tuple(name for name in run.draft.settings if name in run.cell.env)


def record_in_effect(run: CellRun, supervisor: Supervisor) -> None:
    """Record the settings as the worker has them, since the environment's start-up files may have added some."""
    reply = supervisor.ask("settings")
    if reply.outcome != "passed":
        return
    private_folder = str(supervisor.cwd)
    # The kernel caches are this tool's doing, and have a new place in each run.
    variables = {name: value for name, value in reply.values["variables"].items() if private_folder not in value}
    run.draft.settings = _settings(run, variables) | reply.values["switches"]


def _settings(run: CellRun, variables: Mapping[str, str]) -> dict[str, str]:
    return settings_in(variables, named=run.cell.env.keys() - {"PATH"})
