"""The user's own command that builds a local source's wheels."""

from __future__ import annotations

import os
import shlex
import shutil
import time
from pathlib import Path

from rocm_matrix import process
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.recorder import Journal
from rocm_matrix.files import short_digest, write_atomically
from rocm_matrix.interrupt import locked
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.local import torch_versions
from rocm_matrix.matrix.schema import LocalSource
from rocm_matrix.records.results import Check


def build_if_needed(cell: Cell, source: LocalSource, job: Job, journal: Journal) -> Check | None:
    """None if the wheels are there. Cells that share a folder build it once."""
    folder, key = Path(source.wheels), short_digest(f"{source.wheels} {source.build}")
    # A build that failed half-way may have left a torch behind, without the rest.
    unfinished, done = job.cache / "builds" / key, job.scratch / "built" / key
    with locked(unfinished.with_suffix(".lock"), lambda: journal.say("waiting for another cell's build")):
        missing = unfinished.exists() or not torch_versions(folder, cell.os, cell.python, cell.torch)
        if not missing and (done.exists() or not job.rebuild):
            return None
        write_atomically(unfinished, source.wheels)
        folder.mkdir(parents=True, exist_ok=True)
        journal.say(f"building: {shlex.join(source.build)}")
        with journal.busy("build"):
            check = _run(source, job.matrix.folder)
        if check.status == "passed" and not torch_versions(folder, cell.os, cell.python, cell.torch):
            message = f"build command failed to leave a torch wheel for {cell.os} and Python {cell.python} in {folder}"
            return Check(name="build", status="failed", message=message, output=check.output, seconds=check.seconds)
        if check.status == "passed":
            unfinished.unlink()
            write_atomically(done, "")
        return check


def _run(source: LocalSource, cwd: Path) -> Check:
    began, shown, (program, *arguments) = time.monotonic(), shlex.join(source.build), source.build
    found = shutil.which(program if Path(program).name == program else str(cwd / program))
    try:
        command = [found or program, *arguments]
        ended = process.run(command, {**os.environ, **source.env}, timeout=source.build_timeout, cwd=cwd)
    except OSError as error:
        return Check(name="build", status="error", message=f"build command failed to start: {shown}: {error}")
    end = process.describe_end(ended.status, source.build_timeout)
    return Check(
        name="build",
        status="passed" if ended.status == 0 else "failed",
        message=shown if ended.status == 0 else f"build command failed: {shown}: {end}",
        output=ended.output,
        seconds=time.monotonic() - began,
    )
