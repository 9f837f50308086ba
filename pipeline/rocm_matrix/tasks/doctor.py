"""Holding a host against the cells that it could run."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from rocm_matrix.host.findings import cell_findings
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.host import Host


def with_cell_findings(host: Host, cells: Sequence[Cell], *, any_target: bool, also_own_python: bool) -> Host:
    """Add the findings of the cells for this host's GPUs, or for `any_target`, and put the errors first.

    `also_own_python` holds the running Python against each release too, for whoever goes on by hand.
    """
    targets = {gpu.gfx for gpu in host.gpus}
    relevant = [cell for cell in cells if any_target or cell.gfx in targets or None in targets]
    if also_own_python and host.python:
        relevant += [replace(cell, python=host.python) for cell in relevant]
    findings = list(host.findings)
    fixes_given = {finding.fix for finding in host.findings}
    for cell in relevant:
        findings += [finding for finding in cell_findings(host, cell, None) if finding.fix not in fixes_given]
    errors_first = sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "error")
    return replace(host, findings=tuple(errors_first))
