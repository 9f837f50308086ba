"""A cell's uv venv."""

from __future__ import annotations

import contextlib
import itertools
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rocm_matrix.errors import NoVerdict
from rocm_matrix.files import short_digest
from rocm_matrix.interrupt import try_lock
from rocm_matrix.text import shorten
from rocm_matrix.versions.platforms import running_python
from rocm_matrix.wheels.uv import Uv


class Venv(msgspec.Struct, frozen=True):
    folder: Path

    @property
    def interpreter(self) -> Path:
        return self.folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    def holds(self, contents: str) -> bool:
        stamp = self.folder / "rocm-matrix.txt"
        return self.interpreter.exists() and stamp.exists() and stamp.read_text(encoding="utf-8") == contents

    def stamp(self, contents: str) -> None:
        (self.folder / "rocm-matrix.txt").write_text(contents, encoding="utf-8")

    def create(self, python: str, uv: Uv) -> None:
        self.remove()
        wanted = sys.executable if python == running_python() else f"cpython@{python}"
        ended = uv.run("venv", "--quiet", "--no-project", "--no-config", "--clear", f"--python={wanted}", self.folder)
        if ended.status != 0 and "os error 28" not in ended.output:
            raise NoVerdict(
                f"no Python {python} was found, and uv could not fetch one. Install it, or use --python "
                f"{running_python()}.\n{shorten(ended.output, 2000)}"
            )
        if ended.status != 0:
            raise NoVerdict(f"the venv cannot be made: No space left on device\n{ended.output}")

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


@contextlib.contextmanager
def claimed(cache: Path, cell_id: str) -> Iterator[Venv]:
    """The cell's usual folder, so that its bytecode stays valid, or the next one while another run has that."""
    for number in itertools.count():
        folder = cache / "venvs" / f"{short_digest(cell_id)[:8]}-{number}"
        if lock := try_lock(folder.with_suffix(".lock")):
            try:
                yield Venv(folder)
                return
            finally:
                lock.release()
