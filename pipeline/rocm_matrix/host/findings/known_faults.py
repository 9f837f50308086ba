"""Faults of firmware, kernels and systems that others have met, from host-faults.toml. All of them are warnings."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from rocm_matrix.host.system_rocm import ROCDXG
from rocm_matrix.matrix.catalog import Table, read_facts
from rocm_matrix.matrix.versions import within
from rocm_matrix.results.host import IN_TREE, Finding, Gpu, Host
from rocm_matrix.util.text import human_size

_PAGE_BYTES = 4096
#: The kernel lets a GPU use half of the memory unless it is told otherwise.
_ABOUT_HALF = 0.55
_SUGGESTED_SHARE = 0.875

Facts = dict[str, str | bool]


class KnownFault(Table, frozen=True):
    """One entry of host-faults.toml, which explains the keys."""

    kind: str
    message: str
    fix: str
    sources: tuple[str, ...]
    when: Facts
    targets: tuple[str, ...] = ()
    kernels: str = ""
    explains: str | None = None


class _File(Table, frozen=True):
    faults: tuple[KnownFault, ...]


@functools.cache
def load_known_faults() -> tuple[KnownFault, ...]:
    return read_facts("host-faults", _File).faults


def findings(host: Host, folder: Path) -> Iterator[Finding]:
    """Give each known fault that one of the host's GPUs has, once. `folder` is where the venv lies."""
    all_facts = [facts_of(host, gpu, folder) for gpu in host.gpus]
    if not all_facts:
        return
    for fault in load_known_faults():
        facts = next((facts for facts in all_facts if _applies(fault, facts)), None)
        if facts is not None:
            fix = f"{fault.fix.format_map(facts)} See {' and '.join(fault.sources)}"
            yield Finding(kind=fault.kind, message=fault.message.format_map(facts), fix=fix, explains=fault.explains)


def facts_of(host: Host, gpu: Gpu, folder: Path) -> Facts:
    """Give the facts that a known fault can ask for, and quote."""
    kernel = host.kernel or ""
    libraries = set(host.loader_libraries).union(*host.library_folders.values())
    return {
        "os": host.os,
        "gfx": gpu.gfx or "",
        "kernel": kernel,
        "driver": host.driver or "",
        "mes": _mes_version(gpu),
        "dkms": host.driver not in (None, IN_TREE),
        "oem-kernel": kernel.endswith("-oem"),
        "exports-cwsr-size": gpu.exports_cwsr_size is not False,
        "numa-balancing": host.numa_balancing,
        "iommu-translates": host.iommu_translates,
        "several-discrete-gpus": sum(not other.integrated for other in host.gpus) > 1,
        "wsl": host.wsl,
        "amd-gpu": gpu.gfx is not None or gpu.source != "dxg",
        "listed-by-rocm": gpu.source in ("kfd", "rocminfo", "hipInfo"),
        "rocdxg": ROCDXG in libraries,
        "smart-app-control": host.smart_app_control,
        "folder": str(folder),
        "space-in-folder": " " in str(folder),
        **_memory_facts(host, gpu),
    }


def _memory_facts(host: Host, gpu: Gpu) -> Facts:
    """Describe an integrated GPU's memory. What the firmware sets aside for it is not part of the host's."""
    dedicated = gpu.dedicated_bytes or 0
    total = (host.memory_bytes or 0) + dedicated
    usable = max(dedicated, gpu.shared_bytes or gpu.memory_bytes or 0)
    return {
        "dedicated": human_size(dedicated),
        "shared": human_size(gpu.shared_bytes or 0),
        "usable": human_size(usable),
        "total": human_size(total),
        "mostly-dedicated": gpu.shared_bytes is not None and dedicated > gpu.shared_bytes,
        "half-of-memory": host.memory_bytes is not None and 0 < usable <= _ABOUT_HALF * total,
        "suggested-pages": str(int(total * _SUGGESTED_SHARE) // _PAGE_BYTES),
        "suggested": human_size(total * _SUGGESTED_SHARE),
    }


def _mes_version(gpu: Gpu) -> str:
    """Give the version of the GPU's scheduler firmware, as in `0x83`. The bits above the twelfth hold other things."""
    version = re.search(r"\bmes (0x[0-9a-f]{1,8})\b", gpu.firmware or "")
    if version is None:
        return ""
    return hex(int(version[1], 16) & 0xFFF)


def _applies(fault: KnownFault, facts: Facts) -> bool:
    if fault.targets and facts["gfx"] not in fault.targets:
        return False
    if fault.kernels:
        number = re.match(r"[0-9]{1,3}\.[0-9]{1,3}(?:\.[0-9]{1,4})?", str(facts["kernel"]))
        if number is None or not within(number[0], fault.kernels):
            return False
    return all(facts[name] == value for name, value in fault.when.items())
