"""What the catalog knows about hosts, and naming a GPU from it."""

from __future__ import annotations

import functools
import re

from msgspec.structs import replace

from rocm_matrix.matrix.catalog import Table, load_catalog, read_facts
from rocm_matrix.results.host import Gpu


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


class PathVariable(Table, frozen=True):
    is_list: bool = False
    os: str | None = None
    explains: str | None = None


class HostCatalog(Table, frozen=True):
    """The contents of hosts.toml, which explains them."""

    rocm_libraries: tuple[str, ...]
    system_rocm_releases: str
    system_rocm_library: str
    windows_drivers: tuple[WindowsDriver, ...]
    path_variables: dict[str, PathVariable]
    pythons: tuple[Pythons, ...]
    devices: dict[str, PciDevice]


@functools.cache
def host_catalog() -> HostCatalog:
    return read_facts("hosts", HostCatalog)


def identified(gpu: Gpu) -> Gpu:
    """Fill in what the host left unsaid about a GPU. What it did say always wins."""
    device = host_catalog().devices.get(gpu.device_id or "")
    if device and gpu.gfx in (None, device.gfx):
        gpu = replace(gpu, gfx=device.gfx, name=gpu.name or device.name)
        if gpu.integrated is None:
            gpu = replace(gpu, integrated=device.integrated)
    if gpu.gfx is None:
        gpu = replace(gpu, gfx=target_by_name(gpu.name or ""))
    if gpu.gfx and gpu.integrated is None:
        gpu = replace(gpu, integrated=load_catalog().target(gpu.gfx).integrated)
    return gpu


def target_by_name(name: str) -> str | None:
    """Find the one target that has this product, by whole words: the RX 6800, 6800M and 6800S are three chips."""
    words = " ".join(name.split())
    targets = set()
    for gfx, target in load_catalog().targets.items():
        for product in target.products:
            if re.search(rf"\b{re.escape(product)}\b", words, re.IGNORECASE):
                targets.add(gfx)
    if len(targets) != 1:
        return None
    return targets.pop()
