"""What the catalog knows about hosts, and naming a GPU from it."""

from __future__ import annotations

import functools
import re

from msgspec.structs import replace

from rocm_matrix.matrix.catalog import Table, load_catalog, read_facts
from rocm_matrix.records.host import Gpu


class PciDevice(Table, frozen=True):
    gfx: str
    name: str
    integrated: bool | None = None


class WindowsDriver(Table, frozen=True):
    releases: str
    package: str | None = None
    store: str | None = None
    release: str | None = None


class Pythons(Table, frozen=True):
    releases: str
    versions: str
    os: str | None = None


class HostFacts(Table, frozen=True):
    rocm_libraries: tuple[str, ...]
    windows_drivers: tuple[WindowsDriver, ...]
    pythons: tuple[Pythons, ...]
    devices: dict[str, PciDevice]


@functools.cache
def host_facts() -> HostFacts:
    return read_facts("hosts", HostFacts)


def identified(gpu: Gpu) -> Gpu:
    """Fill in what the host left unsaid. What it did say always wins."""
    device = host_facts().devices.get(gpu.device_id or "")
    gfx = gpu.gfx or (device.gfx if device else _target_by_name(gpu.name or ""))
    if device and device.gfx != gfx:
        device = None
    opinions = (gpu.integrated, device and device.integrated, gfx and load_catalog().target(gfx).integrated)
    integrated = next((opinion for opinion in opinions if isinstance(opinion, bool)), None)
    return replace(gpu, gfx=gfx, name=gpu.name or (device.name if device else None), integrated=integrated)


def _target_by_name(name: str) -> str | None:
    """Whole words only: the RX 6800, 6800M and 6800S are three different chips."""
    spaced = " ".join(name.split())
    targets = {
        gfx
        for gfx, target in load_catalog().targets.items()
        if any(re.search(rf"\b{re.escape(product)}\b", spaced, re.IGNORECASE) for product in target.products)
    }
    return targets.pop() if len(targets) == 1 else None
