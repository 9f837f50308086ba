"""Which of the devices that torch lists are the cell's, and hiding the others from a process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import msgspec

from rocm_matrix.cell.supervise.worker import Reply
from rocm_matrix.host.visibility import (
    CUDA_VISIBLE,
    DEVICE_ORDINAL,
    HIP_LEVEL,
    HIP_VISIBLE,
    VISIBILITY,
    hip_variable,
    override_target,
    usable_gpus,
    visible_gpus,
)
from rocm_matrix.matrix.cell import CUDA
from rocm_matrix.results.host import Gpu, Host
from rocm_matrix.results.types import Device, GpuCount

#: The `gfx` of an existing environment's result until torch has named its device.
ANY = "any"
#: These list the GPUs that are there now. Windows' list of adapters and the PCI bus may hold others.
_RELIABLE_SOURCES = ("kfd", "rocminfo", "hipInfo")


def listed_in(reply: Reply) -> list[Device]:
    """Read the worker's answer to `devices`."""
    return msgspec.convert(reply.values.get("devices", []), list[Device])


def describe(listed: Sequence[Device]) -> str:
    return ", ".join(f"{device.name} ({device.gfx})" for device in listed)


def matching(listed: Sequence[Device], gfx: str, runs_as: str | None, host: Host) -> list[Device]:
    """Pick the devices of the target `gfx`, which an override may make pose as `runs_as`."""
    if gfx == ANY:
        return _preferring_discrete(listed, host)
    shown_target = runs_as or gfx
    candidates = [device for device in listed if device.gfx == shown_target]
    others = [gpu for gpu in host.gpus if gpu.gfx and gpu.gfx != gfx]
    if not any(_shown_target(gpu, host) == shown_target for gpu in others):
        return candidates
    # A GPU of another target looks the same to torch, so only the host can tell them apart.
    of_target = [gpu for gpu in host.gpus if gpu.gfx == gfx]
    return [device for device in candidates if host_gpu(device, listed, host) in of_target]


def host_gpu(device: Device, listed: Sequence[Device], host: Host) -> Gpu | None:
    """Find the host's GPU that a device is: by its PCI address or, where torch gives none, by its place."""
    address = (device.identity or "").partition(" ")[0]
    for gpu in host.gpus:
        if gpu.pci == address:
            return gpu
    expected = visible_gpus(host.gpus, host.env) or []
    if [_shown_target(gpu, host) for gpu in expected] == [each.gfx for each in listed]:
        return expected[listed.index(device)]
    return None


def is_integrated(device: Device, listed: Sequence[Device], host: Host) -> bool:
    """Say whether a device is an integrated GPU, whichever target it poses as."""
    gpu = host_gpu(device, listed, host)
    if gpu is not None:
        return bool(gpu.integrated)
    return any(gpu.integrated and gpu.gfx == device.gfx for gpu in host.gpus)


def count(seen: Sequence[Device], gfx: str, host: Host) -> GpuCount | None:
    """Compare the devices of a target that torch sees with the host's GPUs. None means that the host cannot tell."""
    of_target = [gpu for gpu in host.gpus if gpu.gfx == gfx]
    visible = visible_gpus(host.gpus, host.env)
    if visible is None or not of_target or any(gpu.source not in _RELIABLE_SOURCES for gpu in of_target):
        return None
    expected = [gpu for gpu in visible if gpu.gfx == gfx]
    return GpuCount(on_host=len(of_target), expected=len(expected), seen=len(seen))


def _shown_target(gpu: Gpu, host: Host) -> str | None:
    return override_target(host.env, gpu) or gpu.gfx


def _preferring_discrete(listed: Sequence[Device], host: Host) -> list[Device]:
    discrete = [device for device in listed if not is_integrated(device, listed, host)]
    candidates = discrete or list(listed)
    return [device for device in candidates if device.gfx == candidates[0].gfx]


def visibility_entry(device: Device, env: Mapping[str, str]) -> str:
    """Find what stands for a device in the visibility list that `env` has, or else give its index."""
    variable = CUDA_VISIBLE if device.gfx == CUDA else hip_variable(env)
    index = device.index or 0
    if variable is None or variable not in env:
        return str(index)
    entries = list(dict.fromkeys(entry.strip() for entry in env[variable].split(",")))  # HIP passes over repeats.
    if index < len(entries):
        return entries[index]
    return str(index)


def showing_only(devices: Sequence[Device], env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` with only these devices visible. All of HIP's lists are set alike, or some builds would abort."""
    entries = _entries(devices, env)
    narrowed = {**env, HIP_VISIBLE: entries, CUDA_VISIBLE: entries}
    if DEVICE_ORDINAL in env:
        narrowed[DEVICE_ORDINAL] = entries
    return narrowed


def gpu_choice(matching: Sequence[Device], env: Mapping[str, str], gpus: Sequence[Gpu], gfx: str) -> dict[str, str]:
    """Give the variables with which device 0 is one of `matching`, the devices of target `gfx` as listed under `env`.

    Those that `env` has are included where they are needed, since the user's next shell may not have them.
    """
    choice = {name: env[name] for name in VISIBILITY if name in env}
    if matching[0].index:
        names = [name for name in HIP_LEVEL if name in env]
        if hip_variable(env) is None:
            names.append(HIP_VISIBLE)
        return choice | dict.fromkeys(names, _entries(matching, env))
    usable = usable_gpus(gpus)
    is_only_target = all(gpu.gfx == gfx for gpu in usable)
    if is_only_target or (usable[0].gfx == gfx and usable[0].source != "adapter"):
        return {}
    return choice


def _entries(devices: Sequence[Device], env: Mapping[str, str]) -> str:
    return ",".join(visibility_entry(device, env) for device in devices)
