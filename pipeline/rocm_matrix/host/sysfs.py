"""The GPUs that Linux shows in sysfs: KFD's topology, or else the PCI bus."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.host.system import access, children, read, read_number
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.records.host import Gpu

NODES = "sys/class/kfd/kfd/topology/nodes"
_AMD_VENDOR = "0x1002"
_VRAM_HEAPS = (1, 2)
_DISPLAY_CLASS = "0x03"
#: Processing accelerators, such as the MI300.
_ACCELERATOR_CLASS = "0x12"
_PROPERTY = re.compile(r"^(\w{1,64})[ \t]+([0-9]{1,20})[ \t\r]*$", re.MULTILINE)

Properties = dict[str, int]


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
