"""The environment variables of the processes that run inside a cell."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec


class Target(msgspec.Struct, frozen=True, kw_only=True):
    """An environment that is ready for checks."""

    interpreter: Path
    inherited: dict[str, str]
    #: These overrule both the host's variables and the private kernel caches.
    own: dict[str, str]

    @property
    def env(self) -> dict[str, str]:
        return self.inherited | self.own


def _inherited(*dropped: str) -> dict[str, str]:
    # A command that starts rocm-matrix again must not take this run for its own.
    ours = ("ROCM_MATRIX_", "_ROCM_MATRIX_", "PYTHONHOME", *dropped)
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


def _activated(interpreter: Path, env: Mapping[str, str]) -> dict[str, str]:
    path = os.pathsep.join([str(interpreter.parent), env.get("PATH") or os.environ.get("PATH", "")])
    return {**env, "PATH": path, "PYTHONIOENCODING": "utf-8:backslashreplace"}


def in_venv(interpreter: Path, env: Mapping[str, str], bytecode: Path) -> Target:
    """uv writes no bytecode, and compiling all of torch takes longer than a cell. So it is kept between venvs."""
    own = {"VIRTUAL_ENV": str(interpreter.parents[1]), "PYTHONPYCACHEPREFIX": str(bytecode), **env}
    inherited = _inherited("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    return Target(interpreter=interpreter, inherited=inherited, own=_activated(interpreter, own))


def in_existing(interpreter: Path, bytecode: Path | None) -> Target:
    """Nothing is written into the environment. `bytecode` is for one that has none of its own."""
    own = {"PYTHONPYCACHEPREFIX": str(bytecode)} if bytecode else {"PYTHONDONTWRITEBYTECODE": "1"}
    inherited = _inherited("PYTHONDONTWRITEBYTECODE")
    if paths := inherited.get("PYTHONPATH"):  # The worker runs in another folder.
        inherited["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths.split(os.pathsep))
    return Target(interpreter=interpreter, inherited=inherited, own=_activated(interpreter, own))
