"""An environment's file of workarounds, and its copy of the code that applies them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import msgspec

from rocm_matrix.environment import edits
from rocm_matrix.environment.journal import Files
from rocm_matrix.environment.startup_hook import WORKAROUNDS_FILE
from rocm_matrix.probe.workarounds.loading import RUNTIME, RUNTIME_FOLDER
from rocm_matrix.results.types import CellResult
from rocm_matrix.results.workarounds import Workaround, WorkaroundFile
from rocm_matrix.wheels.installed import Environment


def workarounds_path(environment: Environment) -> Path:
    return environment.top / WORKAROUNDS_FILE


def can_have_workarounds(environment: Environment) -> bool:
    """Tell whether the environment's torch lets a kernel in Python pass a call on, which old ones do not."""
    return any(
        b"with_keyset" in (edits.read(folder / "torch" / "library.py") or b"") for folder in environment.search_path
    )


def workarounds_in_effect(environment: Environment, checked: CellResult) -> WorkaroundFile:
    """Return the environment's workarounds if a check of it found them active. Stale or damaged ones count as none."""
    if not checked.workarounds:
        return WorkaroundFile()
    try:
        return msgspec.json.decode(edits.read(workarounds_path(environment)) or b"", type=WorkaroundFile)
    except msgspec.DecodeError:
        return WorkaroundFile()


def has_unusable_workarounds(environment: Environment, active: Sequence[Workaround]) -> bool:
    """Tell whether there is a file although a check found none `active`: it is damaged, or for another build or GPU."""
    return workarounds_path(environment).exists() and not active


def workaround_files(environment: Environment, workarounds: WorkaroundFile) -> Files:
    """Return the files that must change for an environment to have just these workarounds. The hook must be there."""
    files: dict[Path, bytes | None] = {}
    if workarounds.workarounds:
        runtime = Path(environment.scheme["purelib"], RUNTIME)
        files = {runtime / source.name: source.read_bytes() for source in sorted(RUNTIME_FOLDER.glob("*.py"))}
    files[workarounds_path(environment)] = workarounds.encode() if workarounds.workarounds else None
    return {path: content for path, content in files.items() if content != edits.read(path)}
