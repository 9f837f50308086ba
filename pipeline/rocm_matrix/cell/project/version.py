"""Which state of the user's project a cell tests."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from rocm_matrix.cell.job import Job
from rocm_matrix.results.storage import PLAN
from rocm_matrix.results.types import ProjectVersion
from rocm_matrix.util import process
from rocm_matrix.util.files import file_digest, short_digest
from rocm_matrix.util.text import decode

_GIT_SECONDS = 60
_LARGEST_HASHED_BYTES = 1 << 20
# Installing and testing a project make these, so they must not count as a change to it.
_GENERATED = ("__pycache__", "build", "dist", "node_modules")


def project_version(job: Job) -> ProjectVersion | None:
    """Describe the project of the job's matrix file, or return None if the file has none."""
    project = job.project
    if project.is_empty:
        return None
    folder = job.matrix.folder
    commit = ask_git(folder, "rev-parse", "HEAD")
    return ProjectVersion(
        commit=commit,
        modified=bool(commit and ask_git(folder, "status", "--porcelain", "--untracked-files=no")),
        digest=_digest(folder, ignored={job.out, job.cache}),
        requirements=project.requirements,
        commands=tuple(command.run for command in project.all_commands),
        gpus=tuple(command.gpus for command in project.all_commands),
    )


def ask_git(folder: Path, *arguments: str) -> str | None:
    """Ask git about the folder. There is no answer where git is absent, or the folder is no repository."""
    try:
        answer = process.capture(["git", "-C", str(folder), *arguments], timeout=_GIT_SECONDS)
    except OSError:
        return None
    return decode(answer.stdout).strip() if answer.exit_code == 0 else None


def _digest(folder: Path, ignored: set[Path]) -> str:
    """Hash the project's files. A large file, such as a data set, counts by its size and time alone."""
    entries = []
    for path in _source_files(folder.resolve(), ignored):
        with contextlib.suppress(OSError):
            status = path.stat()
            if status.st_size > _LARGEST_HASHED_BYTES or not path.is_file():
                entries.append(f"{path} {status.st_size} {status.st_mtime_ns}")
            else:
                entries.append(f"{path} {file_digest(path)}")
    return short_digest("\n".join(sorted(entries)))


def _source_files(folder: Path, ignored: set[Path]) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if _holds_sources(Path(parent, name), ignored)]
        for name in files:
            if not name.startswith(".") and not name.endswith(".log"):
                yield Path(parent, name)


def _holds_sources(folder: Path, ignored: set[Path]) -> bool:
    name = folder.name
    if folder in ignored or name in _GENERATED or name.startswith(".") or name.endswith(".egg-info"):
        return False
    is_venv_or_output = any(os.path.lexists(folder / mark) for mark in ("pyvenv.cfg", PLAN))
    return not is_venv_or_output
