"""The `host` stage: recording the machine, and stopping where it cannot run the cell."""

from __future__ import annotations

import os
from collections.abc import Iterable

from msgspec.structs import replace

from rocm_matrix.cell.state import CellRun
from rocm_matrix.host.detect import override_target
from rocm_matrix.host.findings import cell_findings
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.records.host import Finding
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.results import Check, Diagnosis
from rocm_matrix.records.stages import HOST


def record(run: CellRun) -> None:
    """Record the host's facts, and the target that an override makes the GPU pose as."""
    cell = run.cell
    host = run.context.host
    if not host.gpus and not is_amd(cell.gfx):  # That a host has no AMD GPU is no finding for a cell that needs none.
        host = replace(host, findings=())
    run.recorder.update(host=host)
    if is_amd(cell.gfx) and cell.os == "linux":
        posing_as = override_target({**os.environ, **cell.env})
        if posing_as != cell.gfx:
            run.recorder.update(runs_as=posing_as)
    run.save()


def require_usable(run: CellRun) -> None:
    """Stop the cell if the host cannot run it, before anything is downloaded."""
    apply_findings(run, cell_findings(run.context.host, run.cell, None))


def warn_about_lock(run: CellRun, lock: Lock) -> None:
    """Record what the host lacks for this wheel set. An install needs no GPU, so nothing stops here."""
    findings = cell_findings(run.context.host, run.cell, lock)
    apply_findings(run, [finding for finding in findings if finding.severity == "warning"])


def apply_findings(run: CellRun, findings: Iterable[Finding]) -> None:
    """Keep findings in the result, where they help to explain a later failure. An error stops the cell."""
    findings = list(findings)
    host = run.result.host
    assert host
    new = [finding for finding in findings if finding not in host.findings]
    run.recorder.update(host=replace(host, findings=(*host.findings, *new)))
    for finding in findings:
        if finding.severity == "error":
            diagnosis = Diagnosis(kind=finding.kind, cause=finding.message, fix=finding.fix)
            run.require(Check(name=HOST, status="error", message=finding.message, diagnosis=diagnosis))
        elif finding in new:
            run.progress.say(f"warning: {finding.message}")
