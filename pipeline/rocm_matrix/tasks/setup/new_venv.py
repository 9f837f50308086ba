"""Finding the environment that `--env` names, or making a venv there."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from rocm_matrix import process
from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.files import remove_tree
from rocm_matrix.interrupt import undisturbed
from rocm_matrix.report import live
from rocm_matrix.tasks.handover.messages import Dialog
from rocm_matrix.text import shorten
from rocm_matrix.versions.platforms import running_python
from rocm_matrix.wheels.environment import Environment, find_interpreter, read_environment
from rocm_matrix.wheels.uv import Uv

_ENSUREPIP_SECONDS = 300


def existing_environment(path: Path) -> Environment | None:
    """Read the environment at a path. None where a venv can be made: at a new path, or in an empty folder."""
    if path.is_dir() and not any(path.iterdir()):
        return None
    if not path.exists():
        if path.stem not in ("python", "python3"):
            return None
        find_interpreter(path)  # This refuses a mistyped interpreter, which should not become a folder.
    try:
        return read_environment(path, isolated=True)
    except UsageError as error:
        raise UsageError(f"{error} To make a new venv, name a new or empty folder.") from None


@contextlib.contextmanager
def new_venv(path: Path, python: str, uv: Uv, dialog: Dialog) -> Iterator[Environment]:
    """Make a venv with pip in it. If the block raises, the path is left as it was."""
    was_there = path.exists()
    if was_there and any(path.iterdir()):
        raise UsageError(f"--env: {path} is no longer empty. Repeat the command, or name another folder.")
    try:
        yield _create(path, python, uv, dialog)
    except BaseException:
        with undisturbed():
            for made in list(path.iterdir()) if was_there else [path]:
                remove_tree(made)
        raise


def _create(path: Path, python: str, uv: Uv, dialog: Dialog) -> Environment:
    wanted = sys.executable if python == running_python() else f"cpython@{python}"
    made = uv.run("venv", "--quiet", "--no-project", "--no-config", "--allow-existing", f"--python={wanted}", path)
    if made.status != 0:
        raise NoVerdict(f"no venv can be made at {path}. Check the path.\n{shorten(made.output, 2000)}")
    interpreter = find_interpreter(path)
    # Without a pip of its own, `pip install` in the activated venv would reach the system's.
    ensurepip = [str(interpreter), "-I", "-m", "ensurepip", "--default-pip"]
    with live.spinner_if_live("installing pip"):
        seeded = process.capture(ensurepip, timeout=_ENSUREPIP_SECONDS)
    if seeded.status != 0:
        dialog.say("Warning: this Python has no ensurepip, so the venv has no pip. Install with `uv pip`.")
    return read_environment(path, isolated=True)
