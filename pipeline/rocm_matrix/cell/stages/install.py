"""The `install` stage: a venv that holds exactly the cell's lock."""

from __future__ import annotations

import contextlib
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import filelock

from rocm_matrix.cell.checksums import guarded_bytecode
from rocm_matrix.cell.stages.download import fetch_files
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.variables import CellPython, in_venv
from rocm_matrix.results.check_id import INSTALL
from rocm_matrix.results.lock import Lock
from rocm_matrix.util import process
from rocm_matrix.util.errors import BadWheels, NoVerdict
from rocm_matrix.util.files import file_digest, fit_for_search_path, remove_tree, short_digest
from rocm_matrix.util.interrupt import try_lock
from rocm_matrix.util.text import decode
from rocm_matrix.wheels.fetch import Fetched
from rocm_matrix.wheels.install import install, install_folders
from rocm_matrix.wheels.verify import find_differences, wheel_contents

# ROCm's wheels inflate to two or three times their size.
_INFLATION = 2.5
# What uv prints when the host, not a wheel, is at fault. Its exit status does not tell.
_HOST_TROUBLE = re.compile(r"os error \d+|No space left|Hash mismatch|build PATH|Failed to (?:acquire|inspect|query)")
_STAMP = "rocm-matrix.txt"
_MOST_FOLDERS = 1000


@contextlib.contextmanager
def installed(run: CellRun, lock: Lock) -> Iterator[CellPython]:
    """Yield the Python of a venv with the lock in it. The venv is removed afterwards, unless the job keeps it."""
    job = run.job
    venv = Venv(job.cache, run.cell.id)
    try:
        with run.stage(INSTALL) as passed:
            passed(_fill(run, lock, venv))
        # Named after the venv too, so that only the run that holds the venv uses it.
        bytecode = job.cache / "bytecode" / short_digest(f"{venv.folder.name} {run.lock.digest}")[:8]
        with guarded_bytecode(bytecode):
            yield in_venv(venv.interpreter, job.variables, run.cell.env, bytecode)
    finally:
        if not (job.keep_venvs or job.reuse_venvs):
            venv.remove()
        elif venv.folder.exists():
            run.note(f"The venv is kept at {venv.folder}")
        venv.release()


def _fill(run: CellRun, lock: Lock, venv: Venv) -> str:
    """Bring the venv to hold the lock, and say what was done."""
    # What a project installed last time could stand in for a dependency that it has since dropped.
    may_reuse = run.job.reuse_venvs and venv.interpreter.exists() and not run.job.project.requirements
    if not may_reuse:
        _create(run, venv)  # Before the download, which a missing Python would waste.
    fetched = fetch_files(run, lock, extra_space=_INFLATION)
    contents = f"{fetched.lock.digest} {run.job.project.requirements}"
    if may_reuse:
        if venv.is_stamped(contents) and _is_unchanged(run, fetched, venv):
            return "the venv already holds this lock"
        _create(run, venv)
    _install(run, fetched, venv)
    venv.stamp(contents)
    return f"{len(lock.installed)} packages"


def _create(run: CellRun, venv: Venv) -> None:
    venv.empty()
    run.clients.uv.make_venv(venv.folder, run.cell.python, run.job.spare_interpreter)
    for folder in venv.stuck:
        run.note(f"The old venv {folder} cannot be deleted, so another folder is used. Delete it when you can.")


def _is_unchanged(run: CellRun, fetched: Fetched, venv: Venv) -> bool:
    """Return whether a kept venv still has the wheels' files, and no others."""
    folders = install_folders(venv.interpreter)
    if find_differences(wheel_contents(fetched, folders), folders, set()):
        run.progress.say("the kept venv was changed, so it is made again")
        return False
    return True


def _install(run: CellRun, fetched: Fetched, venv: Venv) -> None:
    completed = install(fetched, run.clients.uv, venv.interpreter, say=run.note)
    if completed.exit_code == 0:
        run.progress.log(completed.output)
        return
    last_words = " ".join(completed.output.split())[-300:]
    message = f"uv could not install the lock: {last_words}\n{completed.output}"
    if process.ending_of(completed.exit_code) != "exited" or _HOST_TROUBLE.search(completed.output):
        raise NoVerdict(message)
    raise BadWheels(message)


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

    def empty(self) -> None:
        """Delete any old venv, or move on to the next folder if that cannot be done."""
        while not self.remove():
            self.stuck.append(self.folder)
            self.release()
            self.folder, self._lock = self._claim_next_folder()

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
