"""Installing and running one nightly, and remembering the result for an interrupted search."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import msgspec

from rocm_matrix.cell.context import RunContext
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.pipeline import run_cell
from rocm_matrix.cell.project.version import project_version
from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.files import file_digest, short_digest
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.results import CellResult
from rocm_matrix.records.settings import settings_in
from rocm_matrix.records.storage import read_json, write_json
from rocm_matrix.run.plan import planned_result
from rocm_matrix.tasks.bisect.judges import Judge, Trial
from rocm_matrix.tasks.bisect.nightlies import nightly_cell
from rocm_matrix.wheels.net.progress import Say


class _State(msgspec.Struct, frozen=True):
    """The results so far, by torch version. They count only for the same `question`."""

    question: str
    results: dict[str, CellResult] = {}
    schema: int = 1


class Trials:
    def __init__(self, cell: Cell, context: RunContext, say: Say) -> None:
        self._cell = cell
        self._context = context
        self._say = say
        self._path = context.job.out / "bisect-state.json"
        self._state = _State(_question(cell, context.job))
        with contextlib.suppress(UsageError):
            earlier = read_json(self._path, _State)
            if earlier.question == self._state.question:
                self._state = earlier

    def forget(self) -> None:
        self._state.results.clear()
        self._path.unlink(missing_ok=True)

    def judged(self, version: str, judge: Judge) -> Trial:
        """Judge a nightly. It is installed and run only if an interrupted search has not done that."""
        if version in self._state.results:
            trial = judge(version, self._state.results[version])
            self._say(f"torch {version}: {trial.judgement} (from the interrupted search)")
            return trial
        self._say(f"trying torch {version}")
        cell = nightly_cell(self._cell, version)
        result = run_cell(cell, planned_result(cell, self._context.job, None), self._context)
        if result.status == "error":
            raise NoVerdict(f"torch {version} got no verdict: {result.reason}. Fix that, and run the same command.")
        trial = judge(version, result)
        self._state.results[version] = result
        write_json(self._path, self._state)
        self._say(f"torch {version}: {trial.judgement}")
        return trial


def _question(cell: Cell, job: Job) -> str:
    """Hash all that a result depends on besides its wheels, the scripts that the command names included."""
    scripts = [file_digest(Path(word)) for word in job.command if os.path.isfile(word)]  # noqa: PTH113  (never raises)
    inputs = [cell, job.settings, job.command, scripts, settings_in(os.environ), project_version(job)]
    return short_digest(repr(inputs))
