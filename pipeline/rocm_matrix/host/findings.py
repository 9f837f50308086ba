"""What may be wrong with a host, judged from its facts alone. Only /dev/kfd and the disk can stop a cell."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.host.catalog import WindowsDriver, host_facts
from rocm_matrix.host.detect import override_target
from rocm_matrix.host.system import OVERRIDE, VISIBILITY
from rocm_matrix.matrix.cell import Cell, is_amd
from rocm_matrix.records.host import Finding, Gpu, Host
from rocm_matrix.records.lock import Lock
from rocm_matrix.text import human_size
from rocm_matrix.versions.release import full_name, parse_release, within

#: About what one wheel set takes, downloaded and installed.
_ROOMY_BYTES = 20 * 10**9
_CONTAINER_FIX = "Start the container with `--device /dev/kfd --device /dev/dri --group-add video --group-add render`."


def _warning(kind: str, message: str, fix: str) -> Finding:
    return Finding(kind=kind, severity="warning", message=message, fix=fix)


def host_findings(host: Host, cache: Path) -> tuple[Finding, ...]:
    """The findings that hold whichever cell runs."""
    found = [*_devices(host), *_visibility(host), *_override(host)]
    if (
        host.gpus
        and host.free_disk_bytes is not None
        and (low := disk_finding(host.free_disk_bytes, _ROOMY_BYTES, cache))
    ):
        found.append(replace(low, severity="warning"))  # The size of a real set is known only from its lock.
    return tuple(found)


def cell_findings(host: Host, cell: Cell, lock: Lock | None) -> tuple[Finding, ...]:
    """The findings that concern one cell. Before it is locked, its release is the one that it asks for."""
    if not is_amd(cell.gfx) or cell.os != host.os:
        return ()
    found = list(_kfd(host))
    release = parse_release((lock and lock.release) or cell.rocm)
    if release and cell.channel in ("stable", "multi-arch", "nightly", "rc"):
        if cell.os == "windows":
            found += _windows_driver(host, cell.gfx, full_name(release))
        elif (lock.layout == "flat") if lock else (cell.channel == "stable" and release < (7, 9, 0)):
            found += [*_system_rocm(host, full_name(release)), *_libraries(host, {**host.env, **cell.env})]
        if lock is None:  # A lock proves that there are wheels.
            found += _python(cell, full_name(release))
    return tuple(found)


def disk_finding(free_bytes: int, needed_bytes: int, folder: Path) -> Finding | None:
    if free_bytes >= needed_bytes:
        return None
    return Finding(
        kind="disk-full",
        severity="error",
        message=f"Too little disk: {folder} has {human_size(free_bytes)} free, and a wheel set needs about "
        f"{human_size(needed_bytes)}.",
        fix="Free space, for instance with `rocm-matrix clean`, or point ROCM_MATRIX_CACHE at a larger disk.",
    )


def library_path(env: Mapping[str, str]) -> list[str]:
    return [posixpath.normpath(folder) for folder in env.get("LD_LIBRARY_PATH", "").split(":") if folder]


def _kfd(host: Host) -> Iterator[Finding]:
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


def _group_fix(host: Host) -> str:
    if host.container:
        return _CONTAINER_FIX + (f" Here the owning group is {host.missing_group}." if host.missing_group else "")
    owner = f" The device belongs to the group {host.missing_group}." if host.missing_group else ""
    return f"Join the render and video groups (`sudo usermod -aG render,video $USER`) and log in again.{owner}"


def _devices(host: Host) -> Iterator[Finding]:
    if not host.gpus and host.kfd != "denied":
        absent = ", and there is no /dev/kfd" if host.kfd == "missing" else ""
        fix = _CONTAINER_FIX if host.container and not host.wsl else "If it has one, install AMD's driver."
        yield _warning(
            "gpu-not-found", f"This host shows no AMD GPU{absent}.", f"{fix} `lock` and `audit` need no GPU."
        )
        return
    yield from _kfd(host)
    if any(gpu.gfx is None for gpu in host.gpus):
        yield _warning(
            "unknown-target",
            "This host may have an AMD GPU whose gfx target it does not tell.",
            "Name the target with --gfx; the `device` check then confirms it.",
        )
    # A container or a job is often given only some of the GPUs, which is no fault.
    nodes = [gpu for gpu in host.gpus if gpu.render_node]
    if host.kfd == "ok" and nodes and all(gpu.render_access != "ok" for gpu in nodes):
        denied = nodes[0].render_access == "denied"
        message = f"{nodes[0].render_node} {'cannot be opened' if denied else 'is missing'}, so torch may see no GPU."
        yield _warning("gpu-access-denied", message, _group_fix(host) if denied else _CONTAINER_FIX)


def _visibility(host: Host) -> Iterator[Finding]:
    lists = {name: host.env[name].replace(" ", "") for name in VISIBILITY if name in host.env}
    outer = lists.get("ROCR_VISIBLE_DEVICES")
    inner = {name: value for name, value in lists.items() if name != "ROCR_VISIBLE_DEVICES"}
    shown = " and ".join(f"{name}={value}" for name, value in lists.items())
    # HIP's variables count within the GPUs that ROCR's leaves.
    left = len(outer.split(",")) if outer else len(host.gpus)
    fix = "Set only one of the *_VISIBLE_DEVICES variables. HIP's indexes count within the GPUs that ROCR's leaves."
    if len(set(inner.values())) > 1 or (outer and any(_beyond(value, left) for value in inner.values())):
        yield _warning("visibility-conflict", f"The variables conflict: {shown}.", fix)
    elif host.gpus and any(value in ("", "-1") or _beyond(value, len(host.gpus)) for value in lists.values()):
        message = f"With {shown}, a GPU may be hidden or named that is not there; this host shows {len(host.gpus)}."
        yield _warning("visibility-conflict", message, "Unset the variable, or give it the index of a GPU.")
    elif _integrated_first(host.gpus) and all(value.startswith("0") for value in lists.values()):
        yield _warning(
            "igpu-selected",
            f"The integrated GPU ({host.gpus[0].gfx}) is listed first, so a program that takes device 0 may get it.",
            "For your own programs, set HIP_VISIBLE_DEVICES to the discrete GPU's index. Cells choose by target.",
        )


def _integrated_first(gpus: tuple[Gpu, ...]) -> bool:
    return bool(gpus and gpus[0].integrated) and any(gpu.gfx and not gpu.integrated for gpu in gpus)


def _beyond(devices: str, count: int) -> bool:
    return any(entry.isdecimal() and int(entry[:9]) >= count for entry in devices.split(","))


def _override(host: Host) -> Iterator[Finding]:
    if not (value := host.env.get(OVERRIDE)):
        return
    posed = override_target(host.env)
    hidden = dict.fromkeys(gpu.gfx or "a GPU of unknown target" for gpu in host.gpus if gpu.gfx != posed)
    fix = f"Unset {OVERRIDE}, unless no wheels exist for the real target."
    if posed is None:
        why = "has no effect on Windows" if host.os == "windows" else "is not a target's version, such as 10.3.0"
        yield _warning("gfx-override", f"{OVERRIDE}={value} {why}.", f"Unset {OVERRIDE}.")
    elif hidden or not host.gpus:
        yield _warning(
            "gfx-override", f"{OVERRIDE}={value} makes {', '.join(hidden) or 'any GPU'} pose as {posed}.", fix
        )


def _system_rocm(host: Host, release: str) -> Iterator[Finding]:
    installed = parse_release(host.system_rocm or "")
    fix = f"Install ROCm {release}, or take a multi-arch set, which brings its own ROCm."
    if installed is None:
        yield _warning("system-rocm", f"No system ROCm was found; the wheels of {release} may need one.", fix)
    elif full_name(installed) != release:
        message = f"The system ROCm is {host.system_rocm}, and these wheels are for {release}. That often works."
        yield _warning("system-rocm", message, f"If the import or a kernel fails: {fix}")


def _libraries(host: Host, env: Mapping[str, str]) -> Iterator[Finding]:
    """A folder that only the cell names was never looked into, so it may hold anything."""
    folder, searched = f"{host.rocm_path}/lib", library_path(env)
    if folder not in host.library_folders or not set(searched) <= {folder, *library_path(host.env)}:
        return
    found = {*host.loader_libraries, *(name for each in searched for name in host.library_folders.get(each, ()))}
    if missing := [name for name in host_facts().rocm_libraries if name not in found]:
        there = set(missing) <= set(host.library_folders[folder])
        yield _warning(
            "missing-library",
            f"Neither LD_LIBRARY_PATH nor the loader's cache leads to {', '.join(missing)}.",
            f"Add {folder} to LD_LIBRARY_PATH." if there else f"Install ROCm's libraries, which {folder} lacks.",
        )


def _windows_driver(host: Host, gfx: str, release: str) -> Iterator[Finding]:
    wanted = next((each for each in host_facts().windows_drivers if within(release, each.releases)), None)
    gpus = [gpu for gpu in host.gpus if gpu.gfx == gfx] or [gpu for gpu in host.gpus if gpu.gfx is None]
    if wanted and gpus and (other := _other_driver(gpus[0], wanted)):
        name = wanted.package or wanted.release
        yield _warning(
            "windows-driver",
            f"ROCm {release} names the driver {name}, and this GPU has {other}.",
            f"If torch sees no GPU or crashes, install the driver {name}.",
        )


def _other_driver(gpu: Gpu, wanted: WindowsDriver) -> str | None:
    """The GPU's driver, if it differs. A driver has three numbers, and only like compares with like."""
    pairs = [
        (gpu.driver_package, wanted.package),
        (gpu.driver_release, wanted.release),
        (gpu.driver_store, wanted.store),
    ]
    known = [(has, needs) for has, needs in pairs if has and needs]
    return known[0][0] if known and all(has != needs for has, needs in known) else None


def _python(cell: Cell, release: str) -> Iterator[Finding]:
    known = (each for each in host_facts().pythons if within(release, each.releases) and each.os in (None, cell.os))
    if (pythons := next(known, None)) and not within(cell.python.rstrip("t"), pythons.versions):
        yield _warning(
            "python-without-wheels",
            f"ROCm {release} is not known to have {cell.os} wheels for Python {cell.python}.",
            f"Choose a Python {pythons.versions.removeprefix('==').removesuffix('.*')} with --python; uv fetches it.",
        )
