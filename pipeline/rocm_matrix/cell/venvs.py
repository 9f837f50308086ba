"""A cell's uv venv."""

from __future__ import annotations

import re
import shutil
import sys
from pathlib import Path

import filelock

from rocm_matrix.errors import NoVerdict
from rocm_matrix.files import file_digest, fit_for_search_path, remove_tree, short_digest
from rocm_matrix.interrupt import try_lock
from rocm_matrix.text import decode, shorten
from rocm_matrix.versions.platforms import running_python
from rocm_matrix.wheels.uv import DISK_FULL, Uv

_STAMP = "rocm-matrix.txt"
_MOST_FOLDERS = 1000
_NO_PYTHON = re.compile(r"(?i)no interpreter found|no download found|failed to (?:download|install) |python downloads")


class Venv:
    """A folder for one cell's venv, which no other run uses until `release`.

    A cell gets the same folder each time, so that its bytecode stays valid. It gets the next one while another run
    has that, or if it cannot be emptied.
    """

    def __init__(self, cache: Path, cell_id: str) -> None:
        stem = short_digest(cell_id)[:8]
        self._folders = (cache / "venvs" / f"{stem}-{number}" for number in range(_MOST_FOLDERS))
        #: Old venvs of this cell with files that cannot be deleted.
        self.stuck: list[Path] = []
        self.folder, self._lock = self._claim_next_folder()

    @property
    def interpreter(self) -> Path:
        if sys.platform == "win32":
            return self.folder / "Scripts" / "python.exe"
        return fit_for_search_path(self.folder.parent) / self.folder.name / "bin" / "python"

    def is_stamped(self, contents: str) -> bool:
        """Return whether an earlier run filled the venv with these contents, and its set-up is as it was then."""
        try:
            return self.interpreter.exists() and decode((self.folder / _STAMP).read_bytes()) == self._stamp(contents)
        except OSError:
            return False

    def stamp(self, contents: str) -> None:
        """Record what the venv holds."""
        (self.folder / _STAMP).write_bytes(self._stamp(contents).encode("utf-8"))

    def create(self, python: str, uv: Uv, spare_interpreter: Path | None = None) -> None:
        """Make an empty venv, in place of any old one.

        The spare interpreter is the last resort, since it may be an embedded Python, which is not meant for venvs.
        """
        while not self.remove():
            self.stuck.append(self.folder)
            self.release()
            self.folder, self._lock = self._claim_next_folder()

        wanted = sys.executable if python == running_python() else f"cpython@{python}"
        command = ("venv", "--quiet", "--no-project", "--no-config", self.folder)
        completed = uv.run(*command, f"--python={wanted}")
        if completed.status and spare_interpreter:
            completed = uv.run(*command, f"--python={spare_interpreter}")
        if completed.status == 0:
            return
        output = shorten(completed.output, 2000)
        if DISK_FULL.search(output):
            raise NoVerdict(f"the venv cannot be made: No space left on device\n{output}")
        if _NO_PYTHON.search(output):
            advice = f"Install it, or use --python {running_python()}."
            raise NoVerdict(f"no Python {python} was found, and uv could not fetch one. {advice}\n{output}")
        cause = " ".join(output.split())[:300]
        raise NoVerdict(f"the venv cannot be made in {self.folder}: {cause}\n{output}")

    def remove(self) -> bool:
        """Delete the venv, and return whether all of it is gone."""
        shutil.rmtree(self.folder, ignore_errors=True)  # Quicker, and nearly always enough.
        return not remove_tree(self.folder)

    def release(self) -> None:
        """Let other runs use the folder."""
        self._lock.release()

    def _stamp(self, contents: str) -> str:
        """Add what decides, outside site-packages, which code gets loaded. Wheels look for libraries in `lib` too."""
        libraries = sorted(path.name for path in self.folder.glob("lib/*"))
        return f"{contents}\n{file_digest(self.folder / 'pyvenv.cfg')}\n{libraries}"

    def _claim_next_folder(self) -> tuple[Path, filelock.BaseFileLock]:
        for folder in self._folders:
            lock = try_lock(folder.with_suffix(".lock"))
            if lock is not None:
                return folder, lock
        raise NoVerdict("no folder is free for this cell's venv. Delete the cache's `venvs` folder.")
