"""Checking or auditing an environment that the user made. It stays untouched."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from rocm_matrix.cell.recorder import Journal
from rocm_matrix.cell.stages.checks import examine
from rocm_matrix.cell.stages.tag import Expectation
from rocm_matrix.cell.state import (
    Context,
    audit_installed,
    conduct,
    explain_missing_kernels,
    heed,
    stage,
    training_data,
)
from rocm_matrix.cell.suite import select_checks
from rocm_matrix.cell.supervise.devices import ANY
from rocm_matrix.cell.variables import in_existing
from rocm_matrix.files import short_digest
from rocm_matrix.host.detect import host_targets, override_target
from rocm_matrix.host.findings import cell_findings
from rocm_matrix.host.system import VISIBILITY
from rocm_matrix.matrix.cell import ENV, NO_RELEASE, Cell, cell_id, is_amd
from rocm_matrix.records.host import Gpu
from rocm_matrix.records.results import CellResult, CellStatus, Check
from rocm_matrix.versions.platforms import host_os
from rocm_matrix.versions.release import full_name
from rocm_matrix.versions.tags import read_tag
from rocm_matrix.wheels.environment import Environment


def environment_cells(environment: Environment, named: Sequence[str], gpus: Sequence[Gpu]) -> list[Cell]:
    """One per named or detected target. Where there is none, or the user has hidden GPUs, torch picks the device."""
    detected = host_targets(gpus)
    # Under an override torch cannot name the real target, so the host must.
    torch_picks = any(name in os.environ for name in VISIBILITY) and not override_target(os.environ)
    return [
        Cell(
            id=cell_id(NO_RELEASE, ENV, "" if gfx == ANY else gfx, host_os(), environment.python, None, None),
            rocm=NO_RELEASE,
            channel=ENV,
            gfx=gfx,
            os=host_os(),
            python=environment.python,
        )
        for gfx in named or (() if torch_picks else detected) or [ANY]
    ]


def run_environment(cell: Cell, planned: CellResult, context: Context, environment: Environment) -> CellResult:
    def way(journal: Journal) -> CellStatus:
        packages = environment.packages()
        release = read_tag(packages.get("torch", "")).release
        posing = override_target(os.environ) if is_amd(cell.gfx) else None
        journal.update(packages=packages, release=release and full_name(release))
        journal.update(runs_as=None if posing == cell.gfx else posing)
        if context.job.action == "audit":
            return _audit(context, journal, environment)
        return _check(cell, context, journal, environment)

    return conduct(planned, context, way)


def _audit(context: Context, journal: Journal, environment: Environment) -> CellStatus:
    with stage(journal, "device-code"):
        for check in audit_installed(context.job, journal.result, environment):
            journal.add(check)
    return "resolved"


def _check(cell: Cell, context: Context, journal: Journal, environment: Environment) -> CellStatus:
    job, host = context.job, context.host
    journal.planned = ["tag", "device", *(spec.name for spec in select_checks(job.settings.suite, job.settings.checks))]
    # WSL's /dev/dxg may be any maker's GPU.
    amd_host = any(gpu.gfx or gpu.source != "dxg" for gpu in host.gpus)
    expected = Expectation(rocm=is_amd(cell.gfx) or (cell.gfx == ANY and amd_host), packages=journal.result.packages)
    findings = cell_findings(host, cell, None)
    # A wrong build is wrong whatever the host's state, so only a torch that may be right is held up by the host.
    if host.gpus and read_tag(expected.packages.get("torch", "")).platform in ("rocm", "unknown"):
        heed(journal, *findings)
    if torch := environment.distributions().get("torch"):
        folder = Path(str(torch.locate_file(""))).resolve()
        if Path(environment.scheme["data"]).resolve() not in folder.parents:
            journal.note(f"torch lies outside this environment, in {folder}.")
    compiled = any((folder / "torch" / "__pycache__").is_dir() for folder in environment.search_path)
    bytecode = None if compiled else job.cache / "bytecode" / short_digest(str(environment.interpreter))[:8]
    examine(job, journal, in_existing(environment.interpreter, bytecode), expected, training_data(context, journal))
    if journal.result.gfx == "cpu" and cell.gfx == ANY and host.gpus:
        message = "this host may have an AMD GPU, and torch used none. Name its target with --gfx, or use --gfx cpu."
        journal.add(Check(name="device[host]", status="error", message=f"torch sees no GPU: {message}"))
    explain_missing_kernels(context, journal, environment)
    return "passed"
