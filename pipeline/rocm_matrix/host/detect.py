"""Which AMD GPUs this host has. A GPU is present, absent, or unknown: `Gpu(gfx=None)`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from rocm_matrix.host import programs, system, windows
from rocm_matrix.host.catalog import identified
from rocm_matrix.host.programs import read_amd_smi, read_arch_list, read_hipinfo, read_rocminfo
from rocm_matrix.host.system import kfd_gpus, pci_gpus
from rocm_matrix.matrix.platforms import host_os
from rocm_matrix.results.host import Gpu

_ROCM_PROGRAM_FOLDERS = (Path("/opt/rocm/bin"), Path("/opt/rocm/llvm/bin"))


def detect_gpus() -> tuple[Gpu, ...]:
    """List the host's AMD GPUs. On native Linux this only reads files, since `nox -l` waits for it."""
    if host_os() == "windows" and system.snapshot() is None:
        return tuple(_windows_gpus())
    root = system.root()
    gpus = kfd_gpus(root)
    if not gpus and system.exists(root / "dev/dxg"):
        return tuple(_wsl_gpus())
    return tuple(identified(gpu) for gpu in gpus or pci_gpus(root))


def host_targets(gpus: Iterable[Gpu]) -> tuple[str, ...]:
    """Give the targets that `host` stands for: the discrete GPUs', or else the integrated one's."""
    known = [gpu for gpu in gpus if gpu.gfx]
    discrete = [gpu for gpu in known if not gpu.integrated]
    return tuple(dict.fromkeys(gpu.gfx for gpu in discrete or known if gpu.gfx))


def _windows_gpus() -> list[Gpu]:
    sdk_folders = [Path(os.environ[name], "bin") for name in ("HIP_PATH", "ROCM_PATH") if os.environ.get(name)]
    listed = read_hipinfo(programs.ask("hipInfo", folders=sdk_folders))
    return _with_adapters(listed, windows.adapter_gpus(), "adapter")


def _wsl_gpus() -> list[Gpu]:
    """List the GPUs behind /dev/dxg, which may be any maker's until a program or Windows says more."""
    if system.snapshot():  # This machine's own ROCm and Windows say nothing about the host that it shows.
        return _with_adapters(read_rocminfo(programs.ask("rocminfo")), None, "dxg")
    folders = _ROCM_PROGRAM_FOLDERS
    listed = (
        read_rocminfo(programs.ask("rocminfo", folders=folders))
        or read_amd_smi(programs.ask("amd-smi", "static", "--asic", folders=folders))
        or read_arch_list(programs.ask("amdgpu-arch", folders=folders))
    )
    return _with_adapters(listed, windows.adapter_gpus(), "dxg")


def _with_adapters(listed: list[Gpu], adapters: list[Gpu] | None, source: str) -> list[Gpu]:
    """Join a program's list with Windows'. If neither answered, there may be a GPU, which is put down to `source`."""
    if adapters is None and not listed:
        return [Gpu(gfx=None, source=source)]
    return windows.merged([identified(gpu) for gpu in listed], adapters or [])
