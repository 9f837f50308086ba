"""The `install` stage: a venv that holds exactly the cell's lock."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from rocm_matrix.cell import venvs
from rocm_matrix.cell.stages.download import fetch_files
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.variables import CellPython, in_venv
from rocm_matrix.errors import BadWheels, NoVerdict
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.stages import INSTALL
from rocm_matrix.wheels.install import Fetched, install

# ROCm's wheels inflate to two or three times their size.
_INFLATION = 2.5
# What uv prints when the host, not a wheel, is at fault.
_HOST_TROUBLE = re.compile(r"os error \d+|No space left|Hash mismatch|Failed to (?:acquire|inspect|query)")


@contextlib.contextmanager
def installed(run: CellRun, lock: Lock) -> Iterator[CellPython]:
    """Yield the Python of a venv with the lock in it. The venv is removed afterwards, unless the job keeps it."""
    job = run.job
    with venvs.claimed(job.cache, run.cell.id) as venv:
        try:
            with run.stage(INSTALL) as passed:
                passed(_fill(run, lock, venv))
            bytecode = job.cache / "bytecode" / run.lock.digest[:8]
            bytecode.mkdir(parents=True, exist_ok=True)
            bytecode.touch()  # `clean` goes by this time.
            yield in_venv(venv.interpreter, run.cell.env, bytecode)
        finally:
            if not (job.keep_venvs or job.reuse_venvs):
                venv.remove()
            elif venv.folder.exists():
                run.note(f"The venv is kept at {venv.folder}")


def _fill(run: CellRun, lock: Lock, venv: venvs.Venv) -> str:
    """Bring the venv to hold the lock, and say what was done."""
    uv = run.clients.uv
    may_reuse = run.job.reuse_venvs and venv.interpreter.exists()
    if not may_reuse:
        venv.create(run.cell.python, uv)  # Before the download, which a missing Python would waste.
    fetched = fetch_files(run, lock, extra_space=_INFLATION)
    contents = f"{fetched.lock.digest} {run.job.matrix.file.project.requirements}"
    if may_reuse:
        if venv.holds(contents):
            return "the venv already holds this lock"
        venv.create(run.cell.python, uv)
    _install(run, fetched, venv)
    venv.stamp(contents)
    return f"{len(lock.installed)} packages"


def _install(run: CellRun, fetched: Fetched, venv: venvs.Venv) -> None:
    completed = install(fetched, run.clients.uv, venv.interpreter)
    if completed.status == 0:
        run.progress.log(completed.output)
        return
    last_words = " ".join(completed.output.split())[-300:]
    message = f"uv could not install the lock: {last_words}\n{completed.output}"
    if completed.status is None or _HOST_TROUBLE.search(completed.output):
        raise NoVerdict(message)
    raise BadWheels(message)
