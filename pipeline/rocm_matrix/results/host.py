"""What a result records about the machine that it ran on."""

from __future__ import annotations

from typing import Literal

import msgspec

Access = Literal["ok", "denied", "missing"]
#: The `driver` of a host whose amdgpu module is the kernel's own, and so has no version.
IN_TREE = "in-tree"


class Gpu(msgspec.Struct, frozen=True, kw_only=True):
    """An AMD GPU as the host shows it, before any wheel is installed."""

    #: The hardware's own target; None if the host does not tell.
    gfx: str | None
    name: str | None = None
    integrated: bool | None = None
    memory_bytes: int | None = None
    #: The memory that belongs to the GPU alone (VRAM), and the host's memory that it may use (GTT).
    dedicated_bytes: int | None = None
    shared_bytes: int | None = None
    #: What told of it: kfd, pci, dxg, adapter (Windows' list), or a program's name.
    source: str | None = None
    #: The PCI device id, as four hex digits.
    device_id: str | None = None
    #: The PCI address, as domain:bus:device in hex.
    pci: str | None = None
    #: As the visibility variables take it: GPU- and 16 hex digits.
    uuid: str | None = None
    #: The runtime's number of its KFD node, as in HSA_OVERRIDE_GFX_VERSION_<node>. Nodes that do not open have none.
    node: int | None = None
    #: How many KFD nodes share this GPU's package. Each is listed.
    partitions: int = 1
    render_node: str | None = None
    render_access: Access | None = None
    firmware: str | None = None
    #: Whether the kernel tells ROCm the size of the area in which the GPU saves its waves.
    exports_cwsr_size: bool | None = None
    #: The three numbers of a Windows driver: 32.0.22001.17002, 25.20.01.17 and 26.10.1 are one of each.
    driver_store: str | None = None
    driver_package: str | None = None
    driver_release: str | None = None


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """Something about the host that may explain a failure. An `error` stops a cell before its download."""

    kind: str
    severity: Literal["warning", "error"] = "warning"
    message: str
    fix: str
    #: The kind of failure that it makes likelier, where that is not `kind`.
    explains: str | None = None


class Host(msgspec.Struct, frozen=True, kw_only=True):
    """The facts of one machine."""

    name: str
    os: str
    gpus: tuple[Gpu, ...] = ()
    findings: tuple[Finding, ...] = ()
    #: The kernel's release, or the version of Windows.
    kernel: str | None = None
    #: The amdgpu module's version (`in-tree` if it has none), or the Windows drivers.
    driver: str | None = None
    #: The version of the system's ROCm, and its folder. Wheels from 7.9 on need none.
    system_rocm: str | None = None
    rocm_path: str | None = None
    wsl: bool = False
    container: bool = False
    #: Read and write access to /dev/kfd; None where the GPU is not reached through it.
    kfd: Access | None = None
    #: The group that owns /dev/kfd, if this user is not in it.
    missing_group: str | None = None
    python: str | None = None
    glibc: str | None = None
    free_disk_bytes: int | None = None
    memory_bytes: int | None = None
    numa_balancing: bool = False
    #: Whether the IOMMU translates a GPU's addresses, as it does without `iommu=pt`.
    iommu_translates: bool = False
    smart_app_control: bool = False
    #: The variables that decide which GPU and which libraries a process gets.
    env: dict[str, str] = {}
    #: The folders that hold ROCm's main libraries, of the system ROCm's and those in LD_LIBRARY_PATH.
    library_folders: dict[str, tuple[str, ...]] = {}
    #: Those of ROCm's main libraries that the loader finds with no LD_LIBRARY_PATH.
    loader_libraries: tuple[str, ...] = ()
    #: Whether the C++ standard headers are where MIOpen's compiler looks for them. None if that is not known.
    cxx_headers: bool | None = None
    #: The major version of the newest GCC on Linux, whose headers that compiler takes.
    gcc: int | None = None
    #: Per variable that says where libraries are, the paths in it that do not exist.
    missing_paths: dict[str, tuple[str, ...]] = {}
