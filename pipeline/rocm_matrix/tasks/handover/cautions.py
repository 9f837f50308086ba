"""What the user should know before a switch: packages that it breaks or leaves over, and a GPU that it does not fit."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from rocm_matrix.audit.package import is_cuda_package
from rocm_matrix.audit.results import list_first
from rocm_matrix.matrix.cell import CPU, is_amd
from rocm_matrix.records.host import Gpu
from rocm_matrix.records.results import CellResult
from rocm_matrix.tasks.handover.inventory import Distribution, Inventory
from rocm_matrix.tasks.handover.plan import SwitchPlan, provides_triton
from rocm_matrix.versions.markers import applicable_requirements, marker_environment
from rocm_matrix.versions.pairing import COMPANIONS
from rocm_matrix.versions.pins import satisfies
from rocm_matrix.wheels.environment import Environment
from rocm_matrix.wheels.settings_file import top_folder
from rocm_matrix.wheels.startup_hook import CONSTRAINTS_FILE


def other_gpu_caution(cell: CellResult, gpus: Sequence[Gpu]) -> str | None:
    """Warn of a set whose kernels none of this host's GPUs can run."""
    targets = list(dict.fromkeys(gpu.gfx for gpu in gpus if gpu.gfx))
    if cell.gfx == CPU and targets:
        return f"this set is for the CPU. torch will not use this host's {' or '.join(targets)}."
    if not is_amd(cell.gfx) or cell.gfx in targets:
        return None
    if targets:
        return f"this set has kernels for {cell.gfx}, but this host has {', '.join(targets)}. It may not run here."
    return f"this set has kernels for {cell.gfx}, and no such GPU was found on this host."


def package_cautions(plan: SwitchPlan, environment: Environment) -> list[str]:
    """Warn of the packages that stay, and that will no longer work or are no longer needed."""
    inventory = Inventory(environment)
    staying = [each for each in inventory.distributions if each.name not in plan.remove]
    others = [each for each in staying if each.name not in plan.lock.packages]
    cautions: list[str] = []
    for distribution in staying:
        cautions += _why_it_breaks(distribution, plan)
    for distribution in inventory.distributions:
        if distribution.name in plan.remove and distribution.name not in plan.lock.packages:
            cautions += _why_it_goes(distribution, inventory)
    cuda_packages = [each.name for each in others if is_cuda_package(each.name)]
    if cuda_packages and is_amd(plan.cell.gfx):
        names = list_first(cuda_packages, 6)
        cautions.append(f"these are left over from a CUDA torch, and can be uninstalled: {names}.")
    for distribution in others:
        if provides_triton(distribution, inventory):
            cautions.append(
                f"{distribution.name} {distribution.version} is a Triton that was not tested with this set."
            )
    return cautions


def _why_it_goes(distribution: Distribution, inventory: Inventory) -> Iterator[str]:
    label = f"{distribution.name} {distribution.version}"
    if distribution.name in COMPANIONS:
        yield f"{label} will be removed: it was made for the old torch, and this set has none."
    elif provides_triton(distribution, inventory):
        yield f"{label} will be removed: it is not this set's Triton."


def _why_it_breaks(distribution: Distribution, plan: SwitchPlan) -> Iterator[str]:
    label = f"{distribution.name} {distribution.version}"
    new_versions = {file.name: file.version for file in plan.add}
    markers = marker_environment(plan.cell.os, plan.cell.python)
    is_compiled = any(path.endswith((".so", ".pyd", ".dll")) for path in distribution.paths)
    for requirement in applicable_requirements(distribution.requires, markers):
        name = canonicalize_name(requirement.name)
        version = new_versions.get(name)
        if version and not satisfies(version, requirement.specifier):
            yield f"{label} will break: it requires {name}{requirement.specifier}, not {version}."
        elif not version and name in plan.remove and not _is_replaced_triton(name, plan):
            yield f"{label} will break: it requires {name}, which this set does not have."
        elif name == "torch" and is_compiled and plan.remove.get(name) not in (None, version):
            yield f"{label} has compiled code, and was installed for torch {plan.remove[name]}. It may need a rebuild."


def _is_replaced_triton(name: str, plan: SwitchPlan) -> bool:
    return "triton" in name and any("triton" in file.name for file in plan.add)


def uv_variable_caution(environment: Environment) -> str | None:
    """Warn if this shell tells uv to go by other constraints than those that the environment now has."""
    value = os.environ.get("UV_CONSTRAINT", "")
    constraints = top_folder(environment) / CONSTRAINTS_FILE
    is_ours = constraints.as_uri() in value.split()
    if is_ours and not constraints.exists():
        return "UV_CONSTRAINT in this shell still names the pins that were removed. Unset it."
    if value and not is_ours and constraints.exists():
        return f"UV_CONSTRAINT is set in this shell, so uv uses {value}. Unset it, and activate the venv again."
    return None
