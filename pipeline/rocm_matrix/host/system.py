"""Reading the host's files, and the GPUs that Linux shows in sysfs: KFD's topology, or else the PCI bus.

Nothing here changes the host, or fails on a file that is missing or unreadable.
"""

from __future__ import annotations

import os
import re
import stat
import sys
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.results.host import Access, Gpu
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.text import decode, printable

SYSROOT = "ROCM_MATRIX_SYSROOT"
_MOST_BYTES = 1 << 20
NODES = "sys/class/kfd/kfd/topology/nodes"
_AMD_VENDOR = "0x1002"
_VRAM_HEAPS = (1, 2)
_DISPLAY_CLASS = "0x03"
#: Processing accelerators, such as the MI300.
_ACCELERATOR_CLASS = "0x12"
_PROPERTY = re.compile(r"^(\w{1,64})[ \t]+([0-9]{1,20})[ \t\r]*$", re.MULTILINE)
Properties = dict[str, int]


def snapshot() -> Path | None:
    """Give the folder that stands in for `/`, if one is set. A mistyped one must not pass for a host without GPUs."""
    folder = os.environ.get(SYSROOT)
    if not folder:
        return None
    if not Path(folder).is_dir():
        raise UsageError(f"{SYSROOT}: {folder} is not a folder. Point it at a snapshot of a host, or unset it.")
    return Path(folder)


def root() -> Path:
    """Give the folder under which the host's files are read."""
    return snapshot() or Path("/")


def read(path: Path) -> str:
    """Read a small text file. The text is empty if it cannot be read."""
    try:
        if not path.is_file():  # Opening a pipe would wait for a writer.
            return ""
        with path.open("rb") as stream:
            content = stream.read(_MOST_BYTES)
    except OSError:
        return ""
    return printable(decode(content)).strip()


def read_number(path: Path) -> int | None:
    """Read a file that holds one whole number."""
    text = read(path)
    if text.isascii() and text.isdecimal() and len(text) <= 20:
        return int(text)
    return None


def children(folder: Path) -> list[Path]:
    """List a folder's entries, with numbers in numeric order."""
    try:
        return sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name))
    except OSError:
        return []


def status(path: Path) -> os.stat_result | None:
    """Give a file's status, or None if it cannot be had."""
    try:
        return path.stat()
    except (OSError, ValueError):
        return None


def exists(path: Path) -> bool:
    """Say whether a file is there. Unlike `Path.exists`, this does not raise for a closed folder."""
    return status(path) is not None


def access(path: Path) -> Access:
    """Say whether this user can read and write a device."""
    device = status(path)
    if device is None:
        return "missing"
    if snapshot():  # Root may open any file of a snapshot, which says nothing about the host that it shows.
        return "ok" if _mode_allows(device) else "denied"
    return "ok" if os.access(path, os.R_OK | os.W_OK) else "denied"


def in_group(gid: int) -> bool:
    """Say whether this process belongs to a group."""
    return sys.platform != "win32" and gid in (os.getegid(), *os.getgroups())


def _mode_allows(device: os.stat_result) -> bool:
    if sys.platform != "win32" and device.st_uid == os.geteuid():
        needed = stat.S_IRUSR | stat.S_IWUSR
    elif in_group(device.st_gid):
        needed = stat.S_IRGRP | stat.S_IWGRP
    else:
        needed = stat.S_IROTH | stat.S_IWOTH
    return device.st_mode & needed == needed


def target_name(major: int, minor: int, stepping: int) -> str | None:
    """Name the target of a version. Minor and stepping are one hex digit each: 9.0.10 is gfx90a."""
    name = f"gfx{major}{minor:x}{stepping:x}"
    if major >= 6 and minor < 16 and stepping < 16 and is_amd(name):
        return name
    return None


def kfd_gpus(root: Path) -> list[Gpu]:
    """List one GPU per GPU node. The nodes of GPUs that a container or a job was not given cannot be read."""
    gpus = []
    unreadable = []
    next_node = 0
    for folder in children(root / NODES):
        properties = _read_properties(folder)
        if not properties:
            if folder.name.isdecimal() and folder.name != "0":  # Node 0 is a CPU.
                unreadable.append(Gpu(gfx=None, source="kfd"))
            continue
        if _is_gpu(properties):
            gpu = _read_gpu(root, folder, properties)
            if gpu.render_access in ("missing", "denied"):  # The runtime gives such a node no number.
                gpus.append(gpu)
                continue
            gpus.append(replace(gpu, node=next_node))
        next_node += 1
    return _with_partitions(gpus) or unreadable


def pci_gpus(root: Path) -> list[Gpu]:
    """List AMD's GPUs on the bus, whether or not a driver has taken them."""
    devices = children(root / "sys/bus/pci/devices")
    if not devices:
        devices = [card / "device" for card in children(root / "sys/class/drm") if re.fullmatch(r"card\d+", card.name)]
    gpus = []
    for device in devices:
        device_class = read(device / "class") or _DISPLAY_CLASS
        if read(device / "vendor") == _AMD_VENDOR and device_class.startswith((_DISPLAY_CLASS, _ACCELERATOR_CLASS)):
            device_id = read(device / "device").removeprefix("0x")[:4].lower()
            gpus.append(Gpu(gfx=None, source="pci", device_id=device_id or None))
    return gpus


def _read_properties(folder: Path) -> Properties:
    return {name: int(value) for name, value in _PROPERTY.findall(read(folder / "properties"))}


def _is_gpu(node: Properties) -> bool:
    return bool(node.get("simd_count", node.get("gfx_target_version")))


def _read_gpu(root: Path, folder: Path, node: Properties) -> Gpu:
    version = node.get("gfx_target_version", 0)
    render_name = f"renderD{node.get('drm_render_minor', 0)}"
    device = root / "sys/class/drm" / render_name / "device"
    gpu = Gpu(
        gfx=target_name(version // 10000, version // 100 % 100, version % 100),
        name=read(device / "product_name")[:128] or None,
        integrated=bool(node.get("cpu_cores_count")) or None,
        memory_bytes=_memory_bytes(folder, node),
        dedicated_bytes=read_number(device / "mem_info_vram_total"),
        shared_bytes=read_number(device / "mem_info_gtt_total"),
        source="kfd",
        pci=_pci_address(node),
        firmware=_firmware(device, node),
        exports_cwsr_size="cwsr_size" in node,
    )
    if node.get("device_id"):
        gpu = replace(gpu, device_id=f"{node['device_id']:04x}")
    if node.get("unique_id"):
        gpu = replace(gpu, uuid=f"GPU-{node['unique_id']:016x}")
    if node.get("drm_render_minor"):
        gpu = replace(gpu, render_node=f"/dev/dri/{render_name}", render_access=access(root / "dev/dri" / render_name))
    return gpu


def _memory_bytes(folder: Path, node: Properties) -> int | None:
    banks = [_read_properties(bank) for bank in children(folder / "mem_banks")]
    in_banks = sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in _VRAM_HEAPS)
    return in_banks or node.get("local_mem_size") or None


def _pci_address(node: Properties) -> str | None:
    """Give domain, bus and device. The function is left out, since it tells a GPU's partitions apart."""
    location = node.get("location_id")
    if not location:
        return None
    bus = location >> 8
    device = (location >> 3) & 0x1F
    return f"{node.get('domain', 0):02x}:{bus:02x}:{device:02x}"


def _firmware(device: Path, node: Properties) -> str | None:
    versions = {
        "mec": node.get("fw_version"),
        "sdma": node.get("sdma_fw_version"),
        "mes": read(device / "fw_version/mes_fw_version")[:32],
        "vbios": read(device / "vbios_version")[:64],
    }
    return ", ".join(f"{part} {version}" for part, version in versions.items() if version) or None


def _with_partitions(gpus: list[Gpu]) -> list[Gpu]:
    nodes_at = Counter(gpu.pci for gpu in gpus if gpu.pci)
    return [replace(gpu, partitions=nodes_at.get(gpu.pci or "", 1)) for gpu in gpus]
