"""Finding the environment that `--env` names, or making a venv there."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from rocm_matrix.environment.journal import STATE_FOLDER
from rocm_matrix.util import live, process
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import remove_tree, user_path
from rocm_matrix.util.interrupt import undisturbed
from rocm_matrix.util.live import Say
from rocm_matrix.wheels.installed import Environment, describe_python
from rocm_matrix.wheels.uv import Uv

_ENSUREPIP_SECONDS = 300
_EMBEDDED_FOLDERS = ("python_embeded", "python_embedded")
_INTERPRETERS = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


def read_environment(path: Path, *, isolated: bool = False) -> Environment:
    """Read the environment that a path or a name stands for. `isolated` ignores PYTHONPATH and the user's own site."""
    return describe_python(find_interpreter(path), isolated=isolated)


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
def new_venv(path: Path, python: str, uv: Uv, say: Say) -> Iterator[Environment]:
    """Make a venv with pip in it. If the block raises, the path is left as it was."""
    was_there = path.exists()
    if was_there and any(path.iterdir()):
        raise UsageError(f"--env: {path} is no longer empty. Repeat the command, or name another folder.")
    try:
        uv.make_venv(path, python, relocatable=True)
        environment = read_environment(path, isolated=True)
        # Without a pip of its own, `pip install` in the activated venv would reach the system's.
        with live.spinner_if_live("installing pip"):
            if not _install_pip(environment, uv):
                say("Warning: this Python has no ensurepip, so the venv has no pip. Install with `uv pip`.")
        yield environment
    except BaseException:
        with undisturbed():
            for made in list(path.iterdir()) if was_there else [path]:
                remove_tree(made)
        raise


def _install_pip(environment: Environment, uv: Uv) -> bool:
    """Install the pip that came with Python. uv is quicker at it, and its `pip` command still works after a move."""
    wheels = sorted(Path(environment.scheme["stdlib"], "ensurepip", "_bundled").glob("*.whl"))
    options = (f"--python={environment.interpreter}", "--no-deps", "--link-mode=copy")
    if wheels and uv.pip("install", *options, *wheels, offline=True).exit_code == 0:
        return True
    ensurepip = [str(environment.interpreter), "-I", "-m", "ensurepip", "--default-pip"]
    return process.capture(ensurepip, timeout=_ENSUREPIP_SECONDS).exit_code == 0


def require_changeable(environment: Environment) -> None:
    """Refuse any Python but a venv, a conda environment or an embedded one. The others belong to the system."""
    top = environment.top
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
    return sorted(environment.top.glob("python*._pth"))


def find_interpreter(path: Path) -> Path:
    """Return the interpreter of a venv or conda folder, or the interpreter that a path or a name stands for."""
    path = user_path(path)
    for candidate in (path, *(path / name for name in _INTERPRETERS)):
        if candidate.is_file():
            return candidate.absolute()
    on_path = shutil.which(str(path))
    if on_path and not path.exists():
        return Path(on_path).absolute()
    raise UsageError(
        f"--env: no Python at {path}. Name the folder of a venv or conda environment, or its interpreter. "
        "`python -m venv PATH` makes a new one."
    )
