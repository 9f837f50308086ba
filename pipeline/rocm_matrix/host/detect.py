"""Which AMD GPUs this host has. A GPU is present, absent, or unknown: `Gpu(gfx=None)`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from rocm_matrix.host import listings, system, windows
from rocm_matrix.host.catalog import identified
from rocm_matrix.host.sysfs import kfd_gpus, pci_gpus, target_name
from rocm_matrix.records.host import Gpu
from rocm_matrix.versions.platforms import host_os


def detect_gpus() -> tuple[Gpu, ...]:
    """On native Linux this only reads files, since `nox -l` waits for it."""
    if host_os() == "windows" and system.snapshot() is None:
        return tuple(_windows_gpus())
    root = system.root()
    gpus = kfd_gpus(root) or (_wsl_gpus() if system.status(root / "dev/dxg") else pci_gpus(root))
    return tuple(map(identified, gpus))


def host_targets(gpus: Iterable[Gpu]) -> tuple[str, ...]:
    """The targets that `host` stands for. A machine has one kind of integrated GPU, so any other is discrete."""
    known = [gpu for gpu in gpus if gpu.gfx]
    chosen = [gpu for gpu in known if not gpu.integrated] or known
    return tuple(dict.fromkeys(gpu.gfx for gpu in chosen if gpu.gfx))


def override_target(env: Mapping[str, str]) -> str | None:
    """The target that HSA_OVERRIDE_GFX_VERSION makes every GPU pose as. Windows ignores the variable."""
    found = re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", env.get(system.OVERRIDE, "").strip())
    return target_name(*map(int, found.groups())) if found and host_os() != "windows" else None


def _windows_gpus() -> list[Gpu]:
    sdk = [Path(os.environ[name], "bin") for name in ("HIP_PATH", "ROCM_PATH") if os.environ.get(name)]
    listed = listings.read_hipinfo(system.ask(system.find_program("hipInfo", *sdk)))
    adapters = windows.adapter_gpus()
    if adapters is None and not listed:
        return [Gpu(gfx=None, source="adapter")]
    return windows.merged([identified(gpu) for gpu in listed], adapters or [])


def _wsl_gpus() -> list[Gpu]:
    """/dev/dxg stands for a GPU of any vendor, so it is unknown until a program or Windows says more."""
    real = system.snapshot() is None
    folders = [Path("/opt/rocm/bin"), Path("/opt/rocm/llvm/bin")] if real else []
    listed = listings.read_rocminfo(system.ask(system.find_program("rocminfo", *folders)))
    if real and not listed:
        listed = listings.read_amd_smi(system.ask(system.find_program("amd-smi", *folders), "static", "--asic"))
        listed = listed or listings.read_arch_list(system.ask(system.find_program("amdgpu-arch", *folders)))
    adapters = windows.adapter_gpus() if real else None
    if adapters is None and not listed:
        return [Gpu(gfx=None, source="dxg")]
    return windows.merged([identified(gpu) for gpu in listed], adapters or [])
