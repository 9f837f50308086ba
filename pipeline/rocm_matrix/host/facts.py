"""All that is known of this host, gathered without changing it."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import sys
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.host import system
from rocm_matrix.host.catalog import host_facts
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.host.findings import host_findings, library_path
from rocm_matrix.records.host import Gpu, Host
from rocm_matrix.text import printable
from rocm_matrix.versions.platforms import host_os, running_python

_VARIABLES = (system.OVERRIDE, *system.VISIBILITY, "LD_LIBRARY_PATH", "ROCM_PATH", "HIP_PATH")
_CONTAINER_FILES = (".dockerenv", "run/.containerenv", ".singularity.d")


def describe_host(cache: Path) -> Host:
    host = Host(
        name=printable(platform.node()),
        os=host_os(),
        gpus=detect_gpus(),
        python=running_python(),
        free_disk_bytes=free_disk(cache),
        env={name: printable(os.environ[name]) for name in _VARIABLES if name in os.environ},
    )
    if host.os == "linux" or system.snapshot():
        host = _with_linux_facts(host, system.root())
    else:
        drivers = dict.fromkeys(filter(None, map(_windows_driver, host.gpus)))
        kernel = platform.version() if host.os == "windows" else platform.release()
        host = replace(host, kernel=kernel, driver="; ".join(drivers) or None)
    return replace(host, findings=host_findings(host, cache))


def free_disk(folder: Path) -> int | None:
    """The free bytes where `folder` is, or will be."""
    for place in (folder.absolute(), *folder.absolute().parents):
        with contextlib.suppress(OSError):
            return shutil.disk_usage(place).free
    return None


def _windows_driver(gpu: Gpu) -> str:
    return " / ".join(filter(None, (gpu.driver_release, gpu.driver_package, gpu.driver_store)))


def _with_linux_facts(host: Host, root: Path) -> Host:
    real = system.snapshot() is None
    kernel = system.read(root / "proc/sys/kernel/osrelease") or system.read(root / "proc/version")
    kernel = kernel.removeprefix("Linux version ").partition(" ")[0][:128]
    kfd = system.access(root / "dev/kfd")
    wsl = kfd == "missing" and bool(system.status(root / "dev/dxg") or "microsoft" in kernel.lower())
    module = root / "sys/module/amdgpu"
    rocm_path, system_rocm = _system_rocm(root, host.env.get("ROCM_PATH") if real else None)
    folders = [*([f"{rocm_path}/lib"] if rocm_path else []), *library_path(host.env)]
    return replace(
        host,
        kernel=kernel or None,
        driver=system.read(module / "version")[:64] or ("in-tree" if system.status(module) else None),
        system_rocm=system_rocm,
        rocm_path=rocm_path,
        wsl=wsl,
        container=_in_container(root) or (real and "KUBERNETES_SERVICE_HOST" in os.environ),
        kfd=None if wsl else kfd,
        missing_group=_missing_group(root, host.gpus),
        glibc=(platform.libc_ver()[1] or None) if real else None,
        library_folders={folder: found for folder in folders if (found := _rocm_libraries(root / folder.lstrip("/")))},
        loader_libraries=_loader_libraries() if real else (),
    )


def _system_rocm(root: Path, chosen: str | None) -> tuple[str | None, str | None]:
    """The folder and its version. The folder's name can mislead: 7.9.0 has been seen in rocm-7.0."""
    versioned = [f"/opt/{path.name}" for path in system.children(root / "opt") if path.name.startswith("rocm-")]
    versioned.sort(key=lambda name: [int(number) for number in re.findall(r"[0-9]+", name)], reverse=True)
    for folder in filter(None, (chosen, "/opt/rocm", *versioned)):
        for name in (".info/version", "core/.info/version"):
            text = system.read(root / folder.lstrip("/") / name)
            if found := re.match(r"[0-9]{1,3}\.[0-9]{1,3}(?:\.[0-9]{1,3})?", text):
                return folder, found[0]
    return None, None


def _in_container(root: Path) -> bool:
    marked = any(system.status(root / name) for name in _CONTAINER_FILES)
    return marked or bool(re.search(r"docker|kubepods|libpod|/lxc", system.read(root / "proc/1/cgroup")))


def _missing_group(root: Path, gpus: tuple[Gpu, ...]) -> str | None:
    """The group that owns the first device that is closed to this user."""
    for device in ("/dev/kfd", *(gpu.render_node for gpu in gpus if gpu.render_node)):
        path = root / device.lstrip("/")
        found = system.status(path)
        if sys.platform != "win32" and found and system.access(path) == "denied" and not system.in_group(found.st_gid):
            import grp

            with contextlib.suppress(KeyError):
                return grp.getgrgid(found.st_gid).gr_name
            return str(found.st_gid)  # In a container the host's groups have no names.
    return None


def _rocm_libraries(folder: Path) -> tuple[str, ...]:
    names = [path.name for path in system.children(folder)]
    return tuple(library for library in host_facts().rocm_libraries if any(name.startswith(library) for name in names))


def _loader_libraries() -> tuple[str, ...]:
    """The loader's cache holds its libraries' names as plain text."""
    try:
        cache = Path("/etc/ld.so.cache").read_bytes()
    except OSError:
        return ()
    return tuple(library for library in host_facts().rocm_libraries if library.encode() in cache)
