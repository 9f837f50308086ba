"""The GPUs that Linux shows in sysfs: KFD's topology, or else the PCI bus."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from rocm_matrix.host.system import access, children, read
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.records.host import Gpu

NODES = "sys/class/kfd/kfd/topology/nodes"
_AMD = 0x1002
_VRAM_HEAPS = (1, 2)
# Display controllers, and processing accelerators such as the MI300.
_GPU_CLASSES = ("0x03", "0x12")
_PROPERTY = re.compile(r"^(\w{1,64})[ \t]+([0-9]{1,20})[ \t\r]*$", re.MULTILINE)


def read_properties(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in _PROPERTY.findall(text)}


def target_name(major: int, minor: int, stepping: int) -> str | None:
    """Minor and stepping are one hex digit each: 9.0.10 is gfx90a."""
    name = f"gfx{major}{minor:x}{stepping:x}"
    return name if major >= 6 and minor < 16 and stepping < 16 and is_amd(name) else None


def kfd_gpus(root: Path) -> list[Gpu]:
    """One entry per GPU node. The nodes of GPUs that a container or a job was not given cannot be read."""
    nodes = [(folder, read_properties(read(folder / "properties"))) for folder in children(root / NODES)]
    gpus = [(folder, node) for folder, node in nodes if _is_gpu(node)]
    packages = Counter(_package(node) for _, node in gpus)
    found = [_gpu(root, folder, node, packages[_package(node)] if _package(node) else 1) for folder, node in gpus]
    # Node 0 is the CPU. If it is all that can be read, the other nodes still show that there is a GPU.
    closed = [folder for folder, node in nodes if not node and folder.name.isdecimal() and folder.name != "0"]
    return found or [Gpu(gfx=None, source="kfd") for _ in closed]


def _is_gpu(node: dict[str, int]) -> bool:
    return bool(node.get("simd_count", node.get("gfx_target_version")))


def _package(node: dict[str, int]) -> tuple[int, int] | None:
    """Partitions have their GPU's PCI address, up to its last three bits."""
    return (node.get("domain", 0), node["location_id"] >> 3) if node.get("location_id") else None


def _gpu(root: Path, folder: Path, node: dict[str, int], partitions: int) -> Gpu:
    version = node.get("gfx_target_version", 0)
    render = f"renderD{node['drm_render_minor']}" if node.get("drm_render_minor") else None
    device = root / f"sys/class/drm/{render}/device"
    banks = [read_properties(read(bank / "properties")) for bank in children(folder / "mem_banks")]
    memory = sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in _VRAM_HEAPS)
    firmware = {
        "mec": node.get("fw_version"),
        "sdma": node.get("sdma_fw_version"),
        "mes": read(device / "fw_version/mes_fw_version")[:32],
        "vbios": read(device / "vbios_version")[:64],
    }
    return Gpu(
        gfx=target_name(version // 10000, version // 100 % 100, version % 100),
        name=read(device / "product_name")[:128] or None,
        integrated=True if node.get("cpu_cores_count") else None,
        memory_bytes=memory or node.get("local_mem_size") or None,
        source="kfd",
        device_id=f"{node['device_id']:04x}" if node.get("device_id") else None,
        pci=f"{place[0]:02x}:{place[1] >> 5:02x}:{place[1] & 31:02x}" if (place := _package(node)) else None,
        partitions=partitions,
        render_node=render and f"/dev/dri/{render}",
        render_access=access(root / "dev/dri" / render) if render else None,
        firmware=", ".join(f"{part} {value}" for part, value in firmware.items() if value) or None,
    )


def pci_gpus(root: Path) -> list[Gpu]:
    """AMD's GPUs on the bus, whether or not a driver has taken them."""
    buses = children(root / "sys/bus/pci/devices") or [
        card / "device" for card in children(root / "sys/class/drm") if re.fullmatch(r"card\d+", card.name)
    ]
    return [
        Gpu(gfx=None, source="pci", device_id=read(device / "device").removeprefix("0x")[:4].lower() or None)
        for device in buses
        if read(device / "vendor") == hex(_AMD) and (read(device / "class") or "0x03").startswith(_GPU_CLASSES)
    ]
