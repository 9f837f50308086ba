"""What may be wrong with a host, judged from its facts alone. Each fix gives the value to use."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.host.findings import known_faults, missing_files, release, variables
from rocm_matrix.host.visibility import gpu_variables, usable_gpus
from rocm_matrix.matrix.cell import Cell, is_amd
from rocm_matrix.results.host import Finding, Gpu, Host
from rocm_matrix.results.lock import Lock
from rocm_matrix.util.text import human_size

#: About what one wheel set takes, downloaded and installed.
_ONE_SET_BYTES = 20 * 10**9
_CONTAINER_FIX = "Start the container with `--device /dev/kfd --device /dev/dri --group-add video --group-add render`."


def host_findings(host: Host, folder: Path) -> tuple[Finding, ...]:
    """List the findings that hold whichever cell runs. `folder` is where the venvs lie."""
    findings = [
        *gpu_findings(host),
        *variables.override_findings(host),
        *variables.visibility_findings(host),
        *known_faults.findings(host, folder),
        *missing_files.findings(host),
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
    findings = list(kfd_findings(host))
    hidden = why_hidden(host, cell.gfx)
    if hidden:
        findings.append(hidden)
    findings.extend(release.findings(host, cell, lock))
    return tuple(findings)


def why_hidden(host: Host, gfx: str) -> Finding | None:
    """Find what keeps every GPU of a target from torch: a render node, an override or a visibility variable."""
    return closed_target(host, gfx) or variables.hidden_target(host, gfx)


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


def gpu_findings(host: Host) -> Iterator[Finding]:
    """Say whether the host has no GPU, one that it cannot name, or none that opens."""
    if not host.gpus and host.kfd != "denied":
        yield _no_gpu(host)
        return
    yield from kfd_findings(host)
    if any(gpu.gfx is None for gpu in host.gpus):
        yield Finding(
            kind="unknown-target",
            message="This host may have an AMD GPU whose gfx target cannot be detected.",
            fix="Name the target with --gfx; the `device` check then confirms it.",
        )
    # A container or a job is often given only some of the GPUs, which is no fault.
    if host.kfd == "ok" and not usable_gpus(host.gpus):
        yield _closed_render_node(host, host.gpus[0])


def kfd_findings(host: Host) -> Iterator[Finding]:
    """Give an error if /dev/kfd cannot be used."""
    if host.kfd == "denied":
        message = "This user has no read and write access to /dev/kfd."
        yield Finding(kind="gpu-access-denied", severity="error", message=message, fix=_group_fix(host))
    elif host.kfd == "missing" and host.container:
        message = "This container has no /dev/kfd, so no AMD GPU can be used in it."
        yield Finding(kind="gpu-access-denied", severity="error", message=message, fix=_CONTAINER_FIX)
    elif host.kfd == "missing":
        message = "There is no /dev/kfd, so no AMD GPU can be used."
        fix = "Load the amdgpu driver (`sudo modprobe amdgpu`), or install it. In a container, pass the device in."
        yield Finding(kind="gpu-not-found", severity="error", message=message, fix=fix)


def closed_target(host: Host, gfx: str) -> Finding | None:
    """Give a finding if the host has GPUs of a target, and the render node of none of them opens."""
    of_target = [gpu for gpu in host.gpus if gpu.gfx == gfx]
    if host.kfd == "ok" and of_target and not usable_gpus(of_target):
        return _closed_render_node(host, of_target[0])
    return None


def _no_gpu(host: Host) -> Finding:
    message = "This host shows no AMD GPU."
    if host.kfd == "missing":
        message = "This host shows no AMD GPU, and there is no /dev/kfd."
    fix = "If it has one, install AMD's driver."
    if host.container and not host.wsl:
        fix = _CONTAINER_FIX
    return Finding(kind="gpu-not-found", message=message, fix=f"{fix} `lock` and `audit` need no GPU.")


def _closed_render_node(host: Host, gpu: Gpu) -> Finding:
    consequence = f"so the runtime does not list the {gpu.gfx or 'GPU'}"
    if gpu.render_access == "denied":
        message = f"{gpu.render_node} cannot be opened, {consequence}."
        return Finding(kind="gpu-access-denied", message=message, fix=_group_fix(host))
    fix = f"Give the container or job that device: `--device {gpu.render_node}`. On the host itself, read `sudo dmesg`."
    return Finding(kind="gpu-access-denied", message=f"{gpu.render_node} is missing, {consequence}.", fix=fix)


def _group_fix(host: Host) -> str:
    group = host.missing_group
    if host.container and group:
        return f"{_CONTAINER_FIX} Here the owning group is {group}, so add `--group-add {group}`."
    if host.container:
        return _CONTAINER_FIX
    fix = "Join the render and video groups (`sudo usermod -aG render,video $USER`) and log in again."
    if group:
        return f"{fix} The device belongs to the group {group}."
    return fix
