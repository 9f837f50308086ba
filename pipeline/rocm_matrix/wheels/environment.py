"""An existing Python environment, read without importing anything that is installed in it."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from rocm_matrix.errors import UsageError
from rocm_matrix.text import decode

_DESCRIBE = (
    "import json,sys,sysconfig; print(); print(json.dumps([sys.version_info[:2], sys.path, sysconfig.get_paths()]))"
)
_PLACES = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


class Environment(msgspec.Struct, frozen=True, kw_only=True):
    #: Not resolved: a venv's interpreter is a link, and its target knows nothing of the venv.
    interpreter: Path
    python: str
    search_path: tuple[Path, ...]
    #: As `sysconfig.get_paths()`: `purelib`, `scripts`, `data` and so on.
    scheme: dict[str, str]

    def distributions(self) -> dict[str, metadata.Distribution]:
        """By canonical name. Of two with one name, the first on the path is the one that imports."""
        return {name: distribution for name, _, distribution in reversed(list(self._installed()))}

    def packages(self) -> dict[str, str]:
        return dict(sorted({name: version for name, version, _ in reversed(list(self._installed()))}.items()))

    def _installed(self) -> Iterator[tuple[str, str, metadata.Distribution]]:
        for distribution in metadata.distributions(path=list(map(str, self.search_path))):
            # Only the first lines are parsed: the rest of the file may be a whole README and licence.
            head = (distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or "").partition("\n\n")[0]
            name, version = (re.search(rf"^{key}:[ \t]*(\S+)", head, re.MULTILINE) for key in ("Name", "Version"))
            if name and version:
                yield canonicalize_name(name[1]), version[1], distribution


def find_interpreter(path: Path) -> Path:
    """The interpreter of a venv or conda folder, or the interpreter itself."""
    path = path.expanduser()
    for candidate in (path, *(path / place for place in _PLACES)):
        if candidate.is_file():
            return candidate.absolute()
    if not path.exists() and (on_path := shutil.which(str(path))):
        return Path(on_path).absolute()
    raise UsageError(f"--env: no Python at {path}. Name the folder of a venv or conda environment, or its interpreter.")


def read_environment(path: Path, *, isolated: bool = False) -> Environment:
    """`isolated` ignores PYTHONPATH and the user's own site-packages."""
    interpreter = find_interpreter(path)
    command = [str(interpreter), "-B", *(["-I"] if isolated else []), "-c", _DESCRIBE]
    env = {key: value for key, value in os.environ.items() if key != "PYTHONHOME"}
    try:
        ended = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=False)
        line = next(line for line in reversed(decode(ended.stdout).splitlines()) if line.startswith("[["))
        (major, minor), search_path, scheme = json.loads(line)
    except (OSError, subprocess.TimeoutExpired, ValueError, StopIteration) as error:
        detail = f" ({error})" if str(error) else ""
        raise UsageError(f"--env: {interpreter} does not run as Python{detail}. Name a working environment.") from None
    folders = tuple(Path(entry) for entry in search_path if entry)
    return Environment(interpreter=interpreter, python=f"{major}.{minor}", search_path=folders, scheme=scheme)
