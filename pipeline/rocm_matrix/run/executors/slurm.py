"""Running cells as Slurm jobs, through submitit. The nodes share this Python, the output folder and the cache."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.pipeline import run_cell
from rocm_matrix.cell.state import CellRun, RunContext
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.host.visibility import VISIBILITY
from rocm_matrix.matrix.cell import CPU, Cell, is_amd
from rocm_matrix.matrix.schema import Placement, Slurm
from rocm_matrix.results import storage
from rocm_matrix.results.storage import cell_folder
from rocm_matrix.results.types import CellResult, Check, Diagnosis
from rocm_matrix.run.output import Run
from rocm_matrix.run.plan import Plan, planned_result, why_not_here
from rocm_matrix.util import process
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.text import decode

_POLL_SECONDS = 3
# How long the controller may stay silent before its jobs count as lost.
_SILENCE_SECONDS = 900
# A shared file system may show a node's last write a little late.
_SETTLE_SECONDS = 10
_ANSWER_SECONDS = 60
_LOG_CHARACTERS = 8000
# A job is also still alive in every state that ends in ING, such as PENDING and RUNNING.
_PAUSED_STATES = ("SUSPENDED", "STOPPED", "REQUEUED", "STAGE_OUT")
# The state of a job that squeue no longer lists.
_LOST = "lost"
_WRONG_NODE = Diagnosis(
    kind="gpu-not-found",
    cause="The job's node, or its allocation, has no GPU of the cell's target.",
    fix="Correct `constraint` and `gres` under [slurm.gfx] in the matrix file, or run `rocm-matrix doctor` there.",
)


def plan(job: Job, cells: Sequence[Cell]) -> Plan:
    """Skip the cells that the matrix file gives no place on the cluster."""
    _require_slurm()
    planned = [planned_result(cell, job, _why_not_on_slurm(cell, job.matrix.file.slurm)) for cell in cells]
    on_amd = [cell for cell in planned if is_amd(cell.gfx)]
    placed = [cell for cell in on_amd if not cell.finished]
    wanted = [*job.named, *(cell.gfx for cell in placed or on_amd)]
    return Plan(planned, list(dict.fromkeys(wanted)))


def _require_slurm() -> None:
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise UsageError('--executor slurm needs submitit. Install it with: pip install ".[slurm]"') from None
    if not shutil.which("sbatch"):
        raise UsageError("--executor slurm: there is no sbatch on PATH. Run this on a cluster's login node.")


def _why_not_on_slurm(cell: Cell, settings: Slurm) -> str | None:
    if cell.os != "linux":
        return f"Slurm's nodes run linux, not {cell.os}"
    if cell.gfx in settings.gfx or cell.gfx == CPU:
        return None
    return f"the matrix file has no [slurm.gfx.{cell.gfx}]"


def run_on_node(cell: Cell, planned: CellResult, job: Job) -> None:
    """Run one cell. This is what a Slurm job does."""
    # submitit ignores SIGTERM, and requeues at the time limit. Here both end the worker and keep the results so far.
    for name in ("SIGTERM", "SIGUSR2"):
        signal.signal(getattr(signal, name), signal.default_int_handler)
    job = replace(job, variables=dict(os.environ))
    reason = why_not_here(cell, [cell.gfx], detect_gpus())
    if reason:
        message = f"Slurm job {os.environ.get('SLURM_JOB_ID')} got a node without {cell.gfx}: {reason}"
        _fail(cell, planned, job, _error(message, cause=_WRONG_NODE))
        return
    with contextlib.closing(RunContext(job)) as context, contextlib.suppress(KeyboardInterrupt):
        run_cell(cell, planned, context)


def execute(run: Run, cells: Mapping[str, Cell], at_once: int) -> None:
    """Submit each pending cell, and wait for its result. Slurm decides how many run at once."""
    job = run.job
    active: dict[str, CellResult] = {}
    try:
        for planned in run.pending:
            job_id = _submit(cells[planned.id], planned, job)
            if job_id:
                active[job_id] = planned
                print(f"Slurm job {job_id}: {planned.id}", file=sys.stderr, flush=True)
        for job_id, state in _ended(active):
            planned = active.pop(job_id)
            _settle(cells[planned.id], planned, job, job_id, state)
    except KeyboardInterrupt:
        if active:
            _ask("scancel", *active)
        for job_id, planned in active.items():
            _settle(cells[planned.id], planned, job, job_id, "CANCELLED by Ctrl-C")


def _logs(job: Job, planned: CellResult) -> Path:
    return cell_folder(job.out, planned.id) / "slurm"


def _submit(cell: Cell, planned: CellResult, job: Job) -> str | None:
    """Submit a cell, and give its Slurm job's id. A cell that Slurm refuses gets its error here."""
    import submitit

    settings = job.matrix.file.slurm
    place = settings.gfx.get(cell.gfx, Placement())
    parameters: dict[str, Any] = {
        "job_name": cell.id,
        "time": settings.minutes,
        "signal_delay_s": 20,
        "partition": place.partition or settings.partition,
        "account": settings.account,
        "cpus_per_task": settings.cpus,
        "mem": settings.memory,
        "constraint": place.constraint,
        "gres": place.gres,
        "stderr_to_stdout": True,
        "additional_parameters": {"no-requeue": True},
    }
    # The allocation says which GPUs a job may see; the login shell's lists would stack on top of that.
    hidden = {name: os.environ.pop(name) for name in VISIBILITY if name in os.environ}
    try:
        executor = submitit.SlurmExecutor(_logs(job, planned), max_num_timeout=0)
        executor.update_parameters(**{key: value for key, value in parameters.items() if value is not None})
        # The job is written to a file, and the variables may hold secrets. On the node it gets the node's own.
        return str(executor.submit(run_on_node, cell, planned, replace(job, variables={})).job_id)
    except (RuntimeError, OSError) as error:
        _fail(cell, planned, job, _error(f"Slurm job was refused: {' '.join(str(error).split())}"))
        return None
    finally:
        os.environ.update(hidden)


def _ask(*command: str) -> str | None:
    """Run one of Slurm's tools, and give its output if it succeeded."""
    with contextlib.suppress(OSError):
        answer = process.capture(command, timeout=_ANSWER_SECONDS)
        if answer.exit_code == 0:
            return decode(answer.stdout)
    return None


def _ended(active: Mapping[str, CellResult]) -> Iterator[tuple[str, str]]:
    """Yield each job's id and state as it ends, until the caller has removed them all from `active`.

    This asks squeue, as submitit's own watcher needs an accounting database that not every cluster has.
    """
    last_answer = time.monotonic()
    while active:
        time.sleep(_POLL_SECONDS)
        listing = _ask("squeue", "--me", "--all", "--noheader", "--states=all", "--format=%i %T")
        if listing is not None:
            last_answer = time.monotonic()
        elif time.monotonic() - last_answer < _SILENCE_SECONDS:
            continue
        rows = [line.split() for line in (listing or "").splitlines()]
        states = {row[0]: row[1] for row in rows if len(row) > 1}
        for job_id in list(active):
            state = states.get(job_id, _LOST)
            if not state.endswith("ING") and state not in _PAUSED_STATES:
                yield job_id, state


def _settle(cell: Cell, planned: CellResult, job: Job, job_id: str, state: str) -> None:
    """See that the cell of a Slurm job that has ended has a finished result."""
    result = storage.outcome(job.out, planned)
    if state in ("COMPLETED", _LOST):
        deadline = time.monotonic() + _SETTLE_SECONDS
        while not result.finished and time.monotonic() < deadline:
            time.sleep(1)
            result = storage.outcome(job.out, planned)
    if result.finished:
        print(f"Slurm job {job_id}: {planned.id} {result.status}", file=sys.stderr, flush=True)
        return
    output = "".join(decode(path.read_bytes())[-_LOG_CHARACTERS:] for path in _logs(job, planned).glob("*.out"))
    how = "it was stopped, as at its time limit" if state == "COMPLETED" else state
    _fail(cell, result, job, _error(f"Slurm job {job_id} ended before the cell did: {how}", output))


def _fail(cell: Cell, so_far: CellResult, job: Job, check: Check) -> None:
    """Finish the result of a cell that Slurm did not see to its end."""
    with contextlib.closing(RunContext(job, labelled=True)) as context:
        run = CellRun(cell, so_far, context)
        run.progress.log(so_far.log)
        run.add(check)
        run.finish("error")


def _error(message: str, output: str = "", cause: Diagnosis | None = None) -> Check:
    return Check(name="slurm", status="error", message=message, output=output, diagnosis=cause)
