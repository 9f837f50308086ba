"""An existing Python environment, read without importing anything that is installed in it."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import msgspec
from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

from rocm_matrix import process
from rocm_matrix.errors import UsageError
from rocm_matrix.files import user_path
from rocm_matrix.text import decode

# The empty line ends whatever a .pth file may have printed.
_DESCRIBE = (
    "import json,sys,sysconfig; print(); print(json.dumps([sys.version_info[:2], sys.path, sysconfig.get_paths()]))"
)
_INTERPRETERS = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
_TIMEOUT_SECONDS = 60


class _Installed(NamedTuple):
    name: str
    version: str
    distribution: metadata.Distribution


class Environment(msgspec.Struct, frozen=True, kw_only=True):
    #: Not resolved: a venv's interpreter is a link, and its target knows nothing of the venv.
    interpreter: Path
    python: str
    search_path: tuple[Path, ...]
    #: As `sysconfig.get_paths()`: `purelib`, `scripts`, `data` and so on.
    scheme: dict[str, str]

    def distributions(self) -> dict[str, metadata.Distribution]:
        """Return the installed distributions by canonical name."""
        return {installed.name: installed.distribution for installed in self._installed()}

    def packages(self) -> dict[str, str]:
        """Return the installed versions by canonical name, in alphabetical order."""
        return dict(sorted((installed.name, installed.version) for installed in self._installed()))

    def _installed(self) -> Iterator[_Installed]:
        """Yield each package once. Of two with one name, the first on the path is the one that imports."""
        seen = set()
        for distribution in metadata.distributions(path=[str(folder) for folder in self.search_path]):
            text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
            headers = text.partition("\n\n")[0]  # The rest may be a whole README.
            fields, _ = parse_email(headers)
            name = canonicalize_name(fields.get("name", "").strip())
            if name and "version" in fields and name not in seen:
                seen.add(name)
                yield _Installed(name, fields["version"].strip(), distribution)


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


def read_environment(path: Path, *, isolated: bool = False) -> Environment:
    """Ask an environment's Python about itself. `isolated` ignores PYTHONPATH and the user's own site-packages."""
    interpreter = find_interpreter(path)
    flags = ["-B", "-I"] if isolated else ["-B"]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    try:
        captured = process.capture([str(interpreter), *flags, "-c", _DESCRIBE], env=env, timeout=_TIMEOUT_SECONDS)
        answers = [line for line in decode(captured.stdout).splitlines() if line.startswith("[[")]
        if not answers:
            raise ValueError(process.describe_end(captured.status, _TIMEOUT_SECONDS))
        (major, minor), search_path, scheme = json.loads(answers[-1])
    except (OSError, ValueError) as error:
        raise UsageError(
            f"--env: {interpreter} does not run as Python ({error}). Name a working environment."
        ) from None
    return Environment(
        interpreter=interpreter,
        python=f"{major}.{minor}",
        search_path=tuple(Path(_in_our_locale(entry)) for entry in search_path if entry),
        scheme={key: _in_our_locale(folder) for key, folder in scheme.items()},
    )


def _in_our_locale(path: str) -> str:
    """Respell a path from another Python, which may decode file names otherwise than this one does."""
    return os.fsdecode(path.encode("utf-8", errors="surrogateescape"))
