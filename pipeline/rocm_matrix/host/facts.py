"""All that is known of this host, gathered without changing it."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.host import headers, system, windows
from rocm_matrix.host.catalog import host_catalog
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.host.findings import host_findings
from rocm_matrix.host.system_rocm import with_system_rocm
from rocm_matrix.host.visibility import gpu_variables
from rocm_matrix.matrix.platforms import host_os, running_python
from rocm_matrix.results.host import IN_TREE, Gpu, Host
from rocm_matrix.util.text import printable

_LIBRARY_VARIABLES = ("LD_LIBRARY_PATH", "ROCM_PATH", "HIP_PATH")
_CONTAINER_FILES = (".dockerenv", "run/.containerenv", ".singularity.d")
_CONTAINER_CGROUP = re.compile(r"docker|kubepods|libpod|/lxc")


def describe_host(cache: Path, variables: Mapping[str, str]) -> Host:
    """Gather the host's facts, and what may be wrong with it. `cache` is where wheels and venvs will lie."""
    host = Host(
        name=printable(platform.node()),
        os=host_os(),
        gpus=detect_gpus(),
        python=running_python(),
        free_disk_bytes=free_disk(cache),
        env=_gpu_and_library_variables(variables),
        missing_paths=_missing_paths(variables),
    )
    if host.os == "linux" or system.snapshot():
        host = _with_linux_facts(host, system.root())
        host = headers.with_linux_headers(host, system.root(), variables)
    elif host.os == "windows":
        host = replace(_with_windows_facts(host), cxx_headers=headers.has_msvc_headers(variables))
    else:
        host = replace(host, kernel=platform.release())
    return replace(host, findings=host_findings(host, cache))


def free_disk(folder: Path) -> int | None:
    """Give the free bytes where `folder` is, or will be."""
    for place in (folder.absolute(), *folder.absolute().parents):
        with contextlib.suppress(OSError):
            return shutil.disk_usage(place).free
    return None


def _gpu_and_library_variables(variables: Mapping[str, str]) -> dict[str, str]:
    names = [*sorted(gpu_variables(variables)), *_LIBRARY_VARIABLES]
    return {name: printable(variables[name]) for name in names if name in variables}


def _missing_paths(variables: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Return, per variable that says where libraries are, the paths in it that do not exist."""
    missing = {}
    for name, variable in host_catalog().path_variables.items():
        value = variables.get(name, "")
        if not value or variable.os not in (None, host_os()):
            continue
        paths = value.split(os.pathsep) if variable.is_list else [value]
        absent = [printable(path) for path in dict.fromkeys(paths) if _is_absent(path)]
        if absent:
            missing[name] = tuple(absent)
    return missing


def _is_absent(path: str) -> bool:
    """Return whether a path surely leads nowhere. A relative one, or one with the loader's $LIB, may lead anywhere."""
    if not Path(path).is_absolute() or "$" in path:
        return False
    snapshot = system.snapshot()
    return not system.exists(snapshot / path.lstrip("/") if snapshot else Path(path))


def _with_windows_facts(host: Host) -> Host:
    drivers = []
    for gpu in host.gpus:
        numbers = " / ".join(filter(None, (gpu.driver_release, gpu.driver_package, gpu.driver_store)))
        if numbers and numbers not in drivers:
            drivers.append(numbers)
    return replace(
        host,
        kernel=platform.version(),
        driver="; ".join(drivers) or None,
        smart_app_control=windows.smart_app_control_is_on(),
    )


def _with_linux_facts(host: Host, root: Path) -> Host:
    kernel = _kernel_release(root)
    kfd = system.access(root / "dev/kfd")
    wsl = kfd == "missing" and (system.exists(root / "dev/dxg") or "microsoft" in kernel.lower())
    host = replace(
        host,
        kernel=kernel or None,
        driver=_amdgpu_version(root),
        wsl=wsl,
        container=_in_container(root),
        kfd=None if wsl else kfd,
        missing_group=_missing_group(root, host.gpus),
        memory_bytes=_memory_bytes(root),
        numa_balancing=bool(system.read_number(root / "proc/sys/kernel/numa_balancing")),
        iommu_translates=_iommu_translates(root, host.gpus),
    )
    if system.snapshot() is None:
        host = replace(host, glibc=platform.libc_ver()[1] or None)
    return with_system_rocm(host, root)


def _kernel_release(root: Path) -> str:
    text = system.read(root / "proc/sys/kernel/osrelease") or system.read(root / "proc/version")
    return text.removeprefix("Linux version ").partition(" ")[0][:128]


def _amdgpu_version(root: Path) -> str | None:
    module = root / "sys/module/amdgpu"
    if not system.exists(module):
        return None
    return system.read(module / "version")[:64] or IN_TREE


def _memory_bytes(root: Path) -> int | None:
    total = re.search(r"^MemTotal:\s*([0-9]{1,15}) kB", system.read(root / "proc/meminfo"), re.MULTILINE)
    if total is None:
        return None
    return int(total[1]) * 1024


def _iommu_translates(root: Path, gpus: tuple[Gpu, ...]) -> bool:
    """Say whether a GPU is in an IOMMU group of the type DMA or DMA-FQ. With `iommu=pt` the type is `identity`."""
    for gpu in gpus:
        device = root / "sys/class/drm" / Path(gpu.render_node or "").name / "device"
        if system.read(device / "iommu_group/type").startswith("DMA"):
            return True
    return False


def _in_container(root: Path) -> bool:
    if any(system.exists(root / name) for name in _CONTAINER_FILES):
        return True
    if system.snapshot() is None and "KUBERNETES_SERVICE_HOST" in os.environ:
        return True
    return _CONTAINER_CGROUP.search(system.read(root / "proc/1/cgroup")) is not None


def _missing_group(root: Path, gpus: tuple[Gpu, ...]) -> str | None:
    """Name the group that owns the first device that is closed to this user."""
    render_nodes = [gpu.render_node for gpu in gpus if gpu.render_node]
    for device in ("/dev/kfd", *render_nodes):
        path = root / device.lstrip("/")
        status = system.status(path)
        if status and system.access(path) == "denied" and not system.in_group(status.st_gid):
            return _group_name(status.st_gid)
    return None


def _group_name(gid: int) -> str:
    if sys.platform != "win32":
        import grp

        with contextlib.suppress(KeyError):  # In a container the host's groups have no names.
            return grp.getgrgid(gid).gr_name
    return str(gid)
