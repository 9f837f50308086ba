"""Which of the host's GPUs a process gets, and in which order. The tests hold these rules against the real runtime.

ROCr lists the GPUs whose render nodes open, and narrows them by ROCR_VISIBLE_DEVICES. HIP narrows what is left
by HIP_VISIBLE_DEVICES or, without that, by CUDA_VISIBLE_DEVICES.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from rocm_matrix.host.override import is_malformed, is_override, names_no_gpu
from rocm_matrix.records.host import Gpu

ROCR_VISIBLE = "ROCR_VISIBLE_DEVICES"
HIP_VISIBLE = "HIP_VISIBLE_DEVICES"
CUDA_VISIBLE = "CUDA_VISIBLE_DEVICES"
#: HIP itself ignores this one, but its profiler library compares it with the other two.
DEVICE_ORDINAL = "GPU_DEVICE_ORDINAL"
#: These count within the GPUs that ROCR_VISIBLE_DEVICES leaves. Some builds abort if they differ.
HIP_LEVEL = (HIP_VISIBLE, CUDA_VISIBLE, DEVICE_ORDINAL)
VISIBILITY = (ROCR_VISIBLE, *HIP_LEVEL)

_ROCR_INDEX = re.compile(r"\+?(?:0x)?0*([0-9]{1,6})")


def gpu_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Pick the variables that hide GPUs or make them pose as another target."""
    return {name: value for name, value in env.items() if name in VISIBILITY or is_override(name)}


def describe_variables(env: Mapping[str, str]) -> str:
    """Write out the visibility variables that are set, for a message."""
    return " and ".join(f"{name}={env[name]}" for name in VISIBILITY if name in env)


def hip_variable(env: Mapping[str, str]) -> str | None:
    """Name the variable that HIP goes by. One that is set to nothing counts, and hides every GPU."""
    return next((name for name in (HIP_VISIBLE, CUDA_VISIBLE) if name in env), None)


def usable_gpus(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Leave out the GPUs whose render nodes do not open, as in a container that was given only some."""
    return [gpu for gpu in gpus if gpu.render_access in (None, "ok")]


def rocr_gpus(gpus: Sequence[Gpu], env: Mapping[str, str]) -> list[Gpu]:
    """List the GPUs that HIP's indexes count."""
    listed = usable_gpus(gpus)
    if any(is_malformed(gpu, env) for gpu in listed):
        return []
    if ROCR_VISIBLE in env:
        listed = [listed[index] for index in _rocr_indexes(env[ROCR_VISIBLE], listed)]
    return [gpu for gpu in listed if not names_no_gpu(gpu, env)]


def visible_gpus(gpus: Sequence[Gpu], env: Mapping[str, str]) -> list[Gpu] | None:
    """List the GPUs that torch should see, in its order. None means that `env` names UUIDs that `gpus` lack."""
    names_a_uuid = any("GPU-" in env.get(name, "").upper() for name in VISIBILITY)
    if names_a_uuid and not any(gpu.uuid for gpu in gpus):
        return None
    listed = rocr_gpus(gpus, env)
    variable = hip_variable(env)
    if variable is None:
        return listed
    return [listed[index] for index in _hip_indexes(env[variable], listed)]


def _rocr_indexes(value: str, gpus: Sequence[Gpu]) -> list[int]:
    """Read ROCr's list. It ignores case and spaces, and ends at an entry that is wrong or repeated."""
    entries = [entry.strip().lower() for entry in value.split(",")[: len(gpus)]]
    if "" in entries and any(entries[entries.index("") :]):  # A gap in the list makes the runtime fail to start.
        return []
    indexes: list[int] = []
    for entry in entries:
        number = _ROCR_INDEX.fullmatch(entry)
        named = [int(number[1])] if number else _with_uuid(entry.replace("gpu-", "GPU-"), gpus)
        if len(named) != 1 or named[0] >= len(gpus) or named[0] in indexes:
            break
        indexes.append(named[0])
    return indexes


def _hip_indexes(value: str, gpus: Sequence[Gpu]) -> list[int]:
    """Read HIP's list. It passes over a repeated entry, and ends at one that is wrong, if only by a space."""
    plain_indexes = [str(index) for index in range(len(gpus))]
    indexes: list[int] = []
    for entry in value.split(","):
        named = [int(entry)] if entry in plain_indexes else _with_uuid(entry, gpus)
        if not named:
            break
        if named[0] not in indexes:
            indexes.append(named[0])
    return indexes


def _with_uuid(prefix: str, gpus: Sequence[Gpu]) -> list[int]:
    if not prefix.startswith("GPU-"):
        return []
    return [index for index, gpu in enumerate(gpus) if gpu.uuid and gpu.uuid.startswith(prefix)]
