"""What a switch to a cell's wheel set will change in an environment, and what the user should know before it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from rocm_matrix.audit.package import is_cuda_package
from rocm_matrix.environment.inventory import Distribution, Inventory
from rocm_matrix.environment.journal import Journal
from rocm_matrix.environment.startup_hook import CONSTRAINTS_FILE
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import CPU, is_amd
from rocm_matrix.matrix.pairing import COMPANIONS
from rocm_matrix.matrix.platforms import applicable_requirements, host_os, marker_environment
from rocm_matrix.matrix.versions import satisfies
from rocm_matrix.results.host import Gpu
from rocm_matrix.results.lock import Lock, LockedFile
from rocm_matrix.results.types import CellResult
from rocm_matrix.util.errors import BadWheels, UsageError
from rocm_matrix.util.text import some
from rocm_matrix.wheels.installed import Environment
from rocm_matrix.wheels.verify import lock_problems


class SwitchPlan(msgspec.Struct, frozen=True, kw_only=True):
    """The packages that go and come. Both are empty where the environment already holds the set."""

    cell: CellResult
    lock: Lock
    #: Versions by name.
    remove: dict[str, str]
    add: tuple[LockedFile, ...]
    #: The targets whose kernels the lock holds besides the cell's.
    other_targets: tuple[str, ...] = ()
    #: The folder in which the cell's result is, if it is not among this host's recent runs.
    results: Path | None = None

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.cell.gfx, *self.other_targets)


def plan_switch(cell: CellResult, journal: Journal, catalog: Catalog) -> SwitchPlan:
    """Plan to replace the wheel set. A dependency stays unless it is damaged, or the new set needs another version."""
    environment = journal.environment
    lock = cell.lock
    assert lock
    if cell.os != host_os() or cell.python != environment.python:
        raise UsageError(
            f"--env: {environment.interpreter} is Python {environment.python} on {host_os()}, and {cell.id} is not. "
            f"Run or lock a cell with --python {environment.python}, and use that one."
        )
    problems = list(lock_problems(cell, lock))
    if problems:
        raise BadWheels("; ".join(problems))

    inventory = Inventory(environment)
    dependencies = _dependencies_to_install(lock, environment, inventory)
    add = tuple(file for file in lock.installed if file.role == "set" or file.name in dependencies)
    incoming = {file.name for file in add}
    brings_triton = any("triton" in name for name in incoming)
    remove = {}
    for distribution in inventory.distributions:
        name = distribution.name
        # Two Tritons share one folder, and a mix of their files was never tested.
        is_second_triton = brings_triton and provides_triton(distribution, inventory)
        if name in incoming or catalog.is_channel_package(name) or is_second_triton:
            remove[name] = distribution.version

    holds_these_versions = not dependencies and remove == {file.name: file.version for file in add}
    if holds_these_versions and _was_installed_last(lock, journal) and all(map(inventory.is_whole, remove)):
        return SwitchPlan(cell=cell, lock=lock, remove={}, add=())
    return SwitchPlan(cell=cell, lock=lock, remove=remove, add=add)


def provides_triton(distribution: Distribution, inventory: Inventory) -> bool:
    return any(f"{site}/triton/__init__.py" in distribution.paths for site in inventory.sites)


def _dependencies_to_install(lock: Lock, environment: Environment, inventory: Inventory) -> set[str]:
    importable = environment.packages()
    own = inventory.versions()
    names = set()
    for file in lock.installed:
        is_damaged = file.name in own and not inventory.is_whole(file.name)
        if file.role == "dependency" and (file.name not in importable or is_damaged):
            names.add(file.name)
    markers = marker_environment(host_os(), environment.python)
    for requirement in applicable_requirements(lock.requirements, markers):
        name = canonicalize_name(requirement.name)
        if name in importable and not satisfies(importable[name], requirement.specifier):
            names.add(name)
    return names & {file.name for file in lock.installed if file.role == "dependency"}


def _was_installed_last(lock: Lock, journal: Journal) -> bool:
    """Say whether these very files are what this tool last installed. Equal versions alone do not prove that."""
    digests = [change.lock_digest for change in journal.changes() if change.lock_digest]
    return bool(digests) and digests[-1] == lock.digest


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
        names = some(cuda_packages, 6)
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
    constraints = environment.top / CONSTRAINTS_FILE
    is_ours = constraints.as_uri() in value.split()
    if is_ours and not constraints.exists():
        return "UV_CONSTRAINT in this shell still names the pins that were removed. Unset it."
    if value and not is_ours and constraints.exists():
        return f"UV_CONSTRAINT is set in this shell, so uv uses {value}. Unset it, and activate the venv again."
    return None
