"""The `build` stage: the user's own command that builds a local source's wheels."""

from __future__ import annotations

import os
import shlex
import shutil
import time
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix import process
from rocm_matrix.cell.state import CellRun
from rocm_matrix.files import short_digest, write_atomically
from rocm_matrix.interrupt import locked
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.local import torch_versions
from rocm_matrix.matrix.schema import LocalSource
from rocm_matrix.records.results import Check
from rocm_matrix.records.stages import BUILD


def build_if_needed(run: CellRun) -> None:
    """Run the source's build command if its wheels are missing or `--rebuild` asks. Cells share one build."""
    job = run.job
    source = job.local_source(run.cell)
    if source is None or not source.build or job.no_build or job.wheelhouse:
        return
    key = short_digest(f"{source.wheels} {source.build}")
    # A build that failed half-way may have left a torch behind, without the rest.
    unfinished = job.cache / "builds" / key
    built_in_this_run = job.scratch / "built" / key
    with locked(unfinished.with_suffix(".lock"), lambda: run.progress.say("waiting for another cell's build")):
        missing = unfinished.exists() or not _has_torch(source, run.cell)
        asked = job.rebuild and not built_in_this_run.exists()
        if not (missing or asked):
            return
        write_atomically(unfinished, source.wheels)
        check = _build(run, source)
        if check.status == "passed":
            unfinished.unlink()
            write_atomically(built_in_this_run, "")
    run.require(check)


def _has_torch(source: LocalSource, cell: Cell) -> bool:
    return bool(torch_versions(Path(source.wheels), cell.os, cell.python, cell.torch))


def _build(run: CellRun, source: LocalSource) -> Check:
    cell = run.cell
    Path(source.wheels).mkdir(parents=True, exist_ok=True)
    run.progress.say(f"building: {shlex.join(source.build)}")
    with run.step(BUILD):
        check = _run_command(source, run.job.matrix.folder)
    if check.status == "passed" and not _has_torch(source, cell):
        wanted = f"a torch wheel for {cell.os} and Python {cell.python} in {source.wheels}"
        return replace(check, status="failed", message=f"build command failed to leave {wanted}")
    return check


def _run_command(source: LocalSource, cwd: Path) -> Check:
    began = time.monotonic()
    shown = shlex.join(source.build)
    program, *arguments = source.build
    is_bare_name = Path(program).name == program
    found = shutil.which(program if is_bare_name else str(cwd / program))
    env = {**os.environ, **source.env}
    try:
        completed = process.run([found or program, *arguments], env, timeout=source.build_timeout, cwd=cwd)
    except OSError as error:
        return Check(name=BUILD, status="error", message=f"build command failed to start: {shown}: {error}")
    check = Check(name=BUILD, status="passed", message=shown, output=completed.output, seconds=time.monotonic() - began)
    if completed.status == 0:
        return check
    how = process.describe_end(completed.status, source.build_timeout)
    return replace(check, status="failed", message=f"build command failed: {shown}: {how}")
