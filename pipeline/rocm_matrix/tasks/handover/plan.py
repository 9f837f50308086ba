"""What a switch to a cell's wheel set will change in an environment."""

from __future__ import annotations

import re
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from rocm_matrix.cell.stages.tag import lock_problems
from rocm_matrix.errors import BadWheels, UsageError
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.records.lock import Lock, LockedFile
from rocm_matrix.records.results import CellResult
from rocm_matrix.tasks.handover.history import History
from rocm_matrix.tasks.handover.inventory import Distribution, Inventory
from rocm_matrix.versions.markers import applicable_requirements, marker_environment
from rocm_matrix.versions.pins import satisfies
from rocm_matrix.versions.platforms import host_os
from rocm_matrix.wheels.environment import Environment
from rocm_matrix.wheels.journal import STATE_FOLDER
from rocm_matrix.wheels.settings_file import top_folder

_EMBEDDED_FOLDERS = ("python_embeded", "python_embedded")


class SwitchPlan(msgspec.Struct, frozen=True, kw_only=True):
    """The packages that go and come. Both are empty where the environment already holds the set."""

    cell: CellResult
    lock: Lock
    #: Versions by name.
    remove: dict[str, str]
    add: tuple[LockedFile, ...]


def require_changeable(environment: Environment) -> None:
    """Refuse any Python but a venv, a conda environment or an embedded one. The others belong to the system."""
    top = top_folder(environment)
    is_embedded = bool(_path_files(environment)) or top.name.lower() in _EMBEDDED_FOLDERS
    if not is_embedded and not any((top / mark).exists() for mark in ("pyvenv.cfg", "conda-meta", STATE_FOLDER)):
        raise UsageError(
            f"--env: {environment.interpreter} is no venv, conda environment or embedded Python. "
            "Name one of those, or make one with `rocm-matrix setup --env NEW_FOLDER`."
        )


def embedded_python_files(environment: Environment) -> dict[Path, bytes]:
    """Give the `._pth` file of an embedded Python its `import site`, without which no settings would be applied."""
    files = {}
    for path in _path_files(environment):
        content = path.read_bytes()
        if not re.search(rb"^import site\s*$", content, re.MULTILINE):
            files[path] = content.rstrip() + b"\nimport site\n"
    return files


def _path_files(environment: Environment) -> list[Path]:
    return sorted(top_folder(environment).glob("python*._pth"))


def plan_switch(cell: CellResult, history: History, catalog: Catalog) -> SwitchPlan:
    """Plan to replace the wheel set. A dependency stays unless it is damaged, or the new set needs another version."""
    environment = history.environment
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
    if holds_these_versions and _was_installed_last(lock, history) and all(map(inventory.is_whole, remove)):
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


def _was_installed_last(lock: Lock, history: History) -> bool:
    """Say whether these very files are what this tool last installed. Equal versions alone do not prove that."""
    digests = [change.lock_digest for change in history.changes() if change.lock_digest]
    return bool(digests) and digests[-1] == lock.digest
