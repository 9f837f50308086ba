"""Which of the host's GPUs a process gets, in which order, and as which target under HSA_OVERRIDE_GFX_VERSION.

The tests hold these rules against the real runtime.

ROCr lists the GPUs whose render nodes open, and narrows them by ROCR_VISIBLE_DEVICES. HIP narrows what is left
by HIP_VISIBLE_DEVICES or, without that, by CUDA_VISIBLE_DEVICES.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from rocm_matrix.host.system import target_name
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.platforms import host_os
from rocm_matrix.results.host import Gpu

ROCR_VISIBLE = "ROCR_VISIBLE_DEVICES"
HIP_VISIBLE = "HIP_VISIBLE_DEVICES"
CUDA_VISIBLE = "CUDA_VISIBLE_DEVICES"
#: HIP itself ignores this one, but its profiler library compares it with the other two.
DEVICE_ORDINAL = "GPU_DEVICE_ORDINAL"
#: These count within the GPUs that ROCR_VISIBLE_DEVICES leaves. Some builds abort if they differ.
HIP_LEVEL = (HIP_VISIBLE, CUDA_VISIBLE, DEVICE_ORDINAL)
VISIBILITY = (ROCR_VISIBLE, *HIP_LEVEL)
_ROCR_INDEX = re.compile(r"\+?(?:0x)?0*([0-9]{1,6})")
#: With `_NODE` appended, it applies to one GPU, and overrules the plain variable.
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_NAME = re.compile(rf"{OVERRIDE}(?:_[0-9]+)?")
# The runtime reads "%u.%u.%u" and nothing after it: white space may lead a number, but not follow the last.
_NUMBER = r"\s*\+?0*([0-9]{1,3})"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}")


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


def is_override(name: str) -> bool:
    """Say whether a variable's name is that of an override, for all GPUs or for one."""
    return _NAME.fullmatch(name) is not None


def parse_override(value: str) -> str | None:
    """Give the target that a value names, such as gfx1030 for 10.3.0. None means that the runtime refuses it."""
    version = _VERSION.fullmatch(value)
    if version is None:
        return None
    major, minor, stepping = map(int, version.groups())
    return target_name(major, minor, stepping)


def version_of(gfx: str) -> str:
    """Spell a target as an override's value."""
    return f"{gfx[3:-2]}.{int(gfx[-2], 16)}.{int(gfx[-1], 16)}"


def override_variable(gpu: Gpu | None, env: Mapping[str, str]) -> str | None:
    """Name the variable that applies to a GPU, or to any GPU for None. Windows ignores them all."""
    if host_os() == "windows":
        return None
    if gpu is not None and f"{OVERRIDE}_{gpu.node}" in env:
        return f"{OVERRIDE}_{gpu.node}"
    if OVERRIDE in env:
        return OVERRIDE
    return None


def override_target(env: Mapping[str, str], gpu: Gpu | None = None) -> str | None:
    """Give the target that a GPU is made to pose as. Without `gpu`, only the variable for all GPUs counts."""
    variable = override_variable(gpu, env)
    if variable is None:
        return None
    return parse_override(env[variable])


def is_malformed(gpu: Gpu, env: Mapping[str, str]) -> bool:
    """Say whether a GPU's override cannot be read. The runtime then lists no GPU at all."""
    return override_variable(gpu, env) is not None and override_target(env, gpu) is None


def names_no_gpu(gpu: Gpu, env: Mapping[str, str]) -> bool:
    """Say whether a GPU's override is a version that no GPU has, such as 11.0.9. The runtime then leaves it out."""
    target = override_target(env, gpu)
    return target not in (None, gpu.gfx) and target not in load_catalog().targets


def runs_as(gfx: str, gpus: Sequence[Gpu], env: Mapping[str, str]) -> str | None:
    """Give the other target that the first of the GPUs of target `gfx` poses as, if there is one."""
    gpu = next((gpu for gpu in gpus if gpu.gfx == gfx), None)
    target = override_target(env, gpu)
    if target == gfx:
        return None
    return target
