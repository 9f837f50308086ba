"""The environment variables of the processes that run inside a cell."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from rocm_matrix.environment.settings import with_variables_applied
from rocm_matrix.environment.startup_hook import SKIP
from rocm_matrix.util.files import fit_for_search_path
from rocm_matrix.wheels.installed import Environment

# A command that starts rocm-matrix again must not take this run's options for its own.
_NEVER_INHERITED = ("ROCM_MATRIX_", "_ROCM_MATRIX_", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "PYTHONINSPECT")
# These would make a cell load other packages than its own, or the ROCm libraries of another family, or skip
# every `assert` of torch and of the project's scripts.
_NOT_FOR_OWN_VENVS = ("PYTHONPATH", "ROCM_SDK_TARGET_FAMILY", "PYTHONOPTIMIZE")


class CellPython(msgspec.Struct, frozen=True, kw_only=True):
    """An interpreter with the wheels under test, and the variables to start it with."""

    interpreter: Path
    inherited: dict[str, str]
    #: These overrule both the host's variables and the private kernel caches.
    own: dict[str, str]

    @property
    def env(self) -> dict[str, str]:
        return self.inherited | self.own


def in_venv(interpreter: Path, variables: Mapping[str, str], env: Mapping[str, str], bytecode: Path) -> CellPython:
    """Describe the Python of a cell's own venv, with the job's `variables` and the cell's own `env`.

    uv writes no bytecode, and compiling all of torch takes longer than a cell, so `bytecode` is kept between venvs.
    """
    inherited = _inherited(variables)
    for name in _NOT_FOR_OWN_VENVS:
        inherited.pop(name, None)
    own = {"VIRTUAL_ENV": str(interpreter.parents[1]), "PYTHONPYCACHEPREFIX": str(bytecode), **env}
    return CellPython(interpreter=interpreter, inherited=inherited, own=_activated(interpreter, own, variables))


def in_existing(environment: Environment, variables: Mapping[str, str], bytecode: Path | None) -> CellPython:
    """Describe the Python of a user's environment. It writes bytecode to `bytecode`, or nowhere.

    The variables of its settings file count as inherited, so that a caller can change or remove them.
    """
    interpreter = environment.interpreter
    at_start = _inherited(variables)
    if SKIP in variables:  # This one is no option of ours: it tells the environment's Python what to leave out.
        at_start[SKIP] = variables[SKIP]
    inherited = with_variables_applied(environment, at_start)
    if inherited.get("PYTHONPATH"):  # The worker runs in another folder.
        entries = inherited["PYTHONPATH"].split(os.pathsep)
        folders = [fit_for_search_path(Path(entry).absolute()) for entry in entries]
        inherited["PYTHONPATH"] = os.pathsep.join(map(str, folders))
    own = {"PYTHONDONTWRITEBYTECODE": "1"}
    if bytecode:
        own = {"PYTHONPYCACHEPREFIX": str(bytecode)}
    return CellPython(interpreter=interpreter, inherited=inherited, own=_activated(interpreter, own, variables))


def activated_path(interpreter: Path, path: str) -> str:
    """Put the folders of an environment's programs before a PATH, as activating it does."""
    # Python finds its venv by the folder above its own, so any link must stand for that one.
    folder = fit_for_search_path(interpreter.parent.parent) / interpreter.parent.name
    entries = [str(folder)]
    # On Windows, a conda environment and an embedded Python keep their programs below the interpreter's folder.
    if (folder / "Scripts").is_dir():
        entries.append(str(folder / "Scripts"))
    return os.pathsep.join([*entries, path])


def _inherited(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not name.startswith(_NEVER_INHERITED)}


def _activated(interpreter: Path, env: Mapping[str, str], inherited: Mapping[str, str]) -> dict[str, str]:
    """Add the variables that activate the interpreter's environment."""
    path = env.get("PATH") or inherited.get("PATH", "")
    return {**env, "PATH": activated_path(interpreter, path), "PYTHONIOENCODING": "utf-8:backslashreplace"}
