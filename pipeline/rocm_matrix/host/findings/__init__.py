"""What may be wrong with a host, judged from its facts alone. Each fix gives the value to use."""

from __future__ import annotations

from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.host.findings import access, known_faults, release, variables
from rocm_matrix.host.visibility import gpu_variables
from rocm_matrix.matrix.cell import Cell, is_amd
from rocm_matrix.records.host import Finding, Host
from rocm_matrix.records.lock import Lock
from rocm_matrix.text import human_size

#: About what one wheel set takes, downloaded and installed.
_ONE_SET_BYTES = 20 * 10**9


def host_findings(host: Host, folder: Path) -> tuple[Finding, ...]:
    """List the findings that hold whichever cell runs. `folder` is where the venvs lie."""
    findings = [
        *access.gpu_findings(host),
        *variables.override_findings(host),
        *variables.visibility_findings(host),
        *known_faults.findings(host, folder),
    ]
    if host.gpus and host.free_disk_bytes is not None:
        too_small = disk_finding(host.free_disk_bytes, _ONE_SET_BYTES, folder)
        if too_small:  # The size of a real set is known only from its lock.
            findings.append(replace(too_small, severity="warning"))
    return tuple(findings)


def cell_findings(host: Host, cell: Cell, lock: Lock | None) -> tuple[Finding, ...]:
    """List the findings that concern one cell. Before it is locked, its release is the one that it asks for."""
    if not is_amd(cell.gfx) or cell.os != host.os:
        return ()
    host = replace(host, env=host.env | gpu_variables(cell.env))
    findings = list(access.kfd_findings(host))
    hidden = why_hidden(host, cell.gfx)
    if hidden:
        findings.append(hidden)
    findings.extend(release.findings(host, cell, lock))
    return tuple(findings)


def why_hidden(host: Host, gfx: str) -> Finding | None:
    """Find what keeps every GPU of a target from torch: a render node, an override or a visibility variable."""
    return access.closed_target(host, gfx) or variables.hidden_target(host, gfx)


def disk_finding(free_bytes: int, needed_bytes: int, folder: Path) -> Finding | None:
    """Give an error if a folder's disk is too small."""
    if free_bytes >= needed_bytes:
        return None
    free = human_size(free_bytes)
    return Finding(
        kind="disk-full",
        severity="error",
        message=f"Too little disk: {folder} has {free} free, and a wheel set needs about {human_size(needed_bytes)}.",
        fix="Free space, for instance with `rocm-matrix clean`, or point ROCM_MATRIX_CACHE at a larger disk.",
    )
