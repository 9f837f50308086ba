"""Hiding all GPUs but the chosen ones from a process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rocm_matrix.host.visibility import (
    CUDA_VISIBLE,
    DEVICE_ORDINAL,
    HIP_LEVEL,
    HIP_VISIBLE,
    VISIBILITY,
    hip_variable,
    usable_gpus,
)
from rocm_matrix.matrix.cell import CUDA
from rocm_matrix.records.host import Gpu
from rocm_matrix.records.results import Device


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
