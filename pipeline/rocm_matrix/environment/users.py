"""Keeping a change of an environment apart from the commands that run on it, such as `check` and `tune`.

Those must leave the environment untouched, so the marks are among the temporary files, as the locks on GPUs are.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.util.files import private_temporary_folder, short_digest
from rocm_matrix.util.interrupt import in_use, is_in_use
from rocm_matrix.wheels.installed import Environment


@contextlib.contextmanager
def running_on(environment: Environment) -> Iterator[None]:
    """Keep changes away for the length of the block. Several commands may run on one environment."""
    with in_use(_marks(environment, "running")):
        if is_in_use(_marks(environment, "changing")):
            raise NoVerdict(f"another rocm-matrix is changing {environment.top}. Wait until it has ended.")
        yield


@contextlib.contextmanager
def changing(environment: Environment) -> Iterator[None]:
    """Keep other commands away for the length of the block."""
    with in_use(_marks(environment, "changing")):
        if is_in_use(_marks(environment, "running")):
            raise UsageError(f"--env: another rocm-matrix is running on {environment.top}. Wait until it has ended.")
        yield


def _marks(environment: Environment, kind: str) -> Path:
    name = short_digest(os.path.normcase(environment.top.resolve()))
    return private_temporary_folder("rocm-matrix-environments") / name / kind
