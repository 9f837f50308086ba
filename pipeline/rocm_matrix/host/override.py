"""HSA_OVERRIDE_GFX_VERSION, which makes GPUs pose as another target, read as the ROCm runtime reads it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from rocm_matrix.host.sysfs import target_name
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.records.host import Gpu
from rocm_matrix.versions.platforms import host_os

#: With `_NODE` appended, it applies to one GPU, and overrules the plain variable.
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_NAME = re.compile(rf"{OVERRIDE}(?:_[0-9]+)?")
# The runtime reads "%u.%u.%u" and nothing after it: white space may lead a number, but not follow the last.
_NUMBER = r"\s*\+?0*([0-9]{1,3})"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}")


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
