"""Hiding all GPUs but the chosen ones from a process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rocm_matrix.host.system import CUDA_VISIBLE, HIP_VISIBLE
from rocm_matrix.matrix.cell import CUDA
from rocm_matrix.records.results import Device


def visibility_entry(device: Device, env: Mapping[str, str]) -> str:
    """Find what stands for a device in the visibility list that `env` has, or else give its index."""
    # HIP prefers its own list to CUDA's. Both count within ROCR_VISIBLE_DEVICES.
    variables = [CUDA_VISIBLE] if device.gfx == CUDA else [HIP_VISIBLE, CUDA_VISIBLE]
    entries: list[str] = []
    for variable in variables:
        if env.get(variable):
            entries = env[variable].split(",")
            break
    index = device.index or 0
    if index < len(entries):
        return entries[index].strip()
    return str(index)


def showing_only(devices: Sequence[Device], env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` with only these devices visible. Both lists are set, since HIP aborts if they differ."""
    entries = ",".join(visibility_entry(device, env) for device in devices)
    return {**env, HIP_VISIBLE: entries, CUDA_VISIBLE: entries}
