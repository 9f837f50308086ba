"""The `install` stage: a venv that holds exactly the cell's lock."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from rocm_matrix.cell.checksums import guarded_bytecode
from rocm_matrix.cell.stages.download import fetch_files
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.variables import CellPython, in_venv
from rocm_matrix.cell.venvs import Venv
from rocm_matrix.errors import BadWheels, NoVerdict
from rocm_matrix.files import short_digest
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.stages import INSTALL
from rocm_matrix.wheels.fetch import Fetched
from rocm_matrix.wheels.install import install, install_folders
from rocm_matrix.wheels.verify import find_differences, wheel_contents

# ROCm's wheels inflate to two or three times their size.
_INFLATION = 2.5
# What uv prints when the host, not a wheel, is at fault. Its exit status does not tell.
_HOST_TROUBLE = re.compile(r"os error \d+|No space left|Hash mismatch|build PATH|Failed to (?:acquire|inspect|query)")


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
            yield in_venv(venv.interpreter, run.cell.env, bytecode)
    finally:
        if not (job.keep_venvs or job.reuse_venvs):
            venv.remove()
        elif venv.folder.exists():
            run.note(f"The venv is kept at {venv.folder}")
        venv.release()


def _fill(run: CellRun, lock: Lock, venv: Venv) -> str:
    """Bring the venv to hold the lock, and say what was done."""
    may_reuse = run.job.reuse_venvs and venv.interpreter.exists()
    if not may_reuse:
        _create(run, venv)  # Before the download, which a missing Python would waste.
    fetched = fetch_files(run, lock, extra_space=_INFLATION)
    contents = f"{fetched.lock.digest} {run.job.matrix.file.project.requirements}"
    if may_reuse:
        if venv.is_stamped(contents) and _is_unchanged(run, fetched, venv):
            return "the venv already holds this lock"
        _create(run, venv)
    _install(run, fetched, venv)
    venv.stamp(contents)
    return f"{len(lock.installed)} packages"


def _create(run: CellRun, venv: Venv) -> None:
    venv.create(run.cell.python, run.clients.uv, run.job.spare_interpreter)
    for folder in venv.stuck:
        run.note(f"The old venv {folder} cannot be deleted, so another folder is used. Delete it when you can.")


def _is_unchanged(run: CellRun, fetched: Fetched, venv: Venv) -> bool:
    """Return whether a kept venv still has the wheels' files, and no others unless a project added them."""
    other_files: set[str] | None = None if run.job.matrix.file.project.requirements else set()
    folders = install_folders(venv.interpreter)
    if find_differences(wheel_contents(fetched, folders), folders, other_files):
        run.progress.say("the kept venv was changed, so it is made again")
        return False
    return True


def _install(run: CellRun, fetched: Fetched, venv: Venv) -> None:
    completed = install(fetched, run.clients.uv, venv.interpreter, say=run.note)
    if completed.status == 0:
        run.progress.log(completed.output)
        return
    last_words = " ".join(completed.output.split())[-300:]
    message = f"uv could not install the lock: {last_words}\n{completed.output}"
    was_killed = completed.status is None or completed.status < 0
    if was_killed or _HOST_TROUBLE.search(completed.output):
        raise NoVerdict(message)
    raise BadWheels(message)
