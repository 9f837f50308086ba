"""Running one command of the user's in the cell's venv, in place of the checks. `bisect` judges a nightly so."""

from __future__ import annotations

from pathlib import Path

from rocm_matrix.cell.project import command
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise import devices
from rocm_matrix.cell.supervise.supervisor import supervising
from rocm_matrix.cell.supervise.visibility import showing_only
from rocm_matrix.cell.variables import CellPython

NAME = "command"


def run_command(run: CellRun, python: CellPython) -> None:
    """Run the job's command in the current folder, and record how it ended."""
    job = run.job
    with run.step(NAME):
        result = command.run_command(NAME, job.command, _on_its_gpu(run, python), job.settings.timeout, Path.cwd())
    run.add(result.check)


def _on_its_gpu(run: CellRun, python: CellPython) -> dict[str, str]:
    """Give variables that hide the other GPUs. A command may need no GPU, so one that is absent is no error."""
    host = run.result.host
    if host is None or len(host.gpus) < 2:
        return python.env
    with supervising(python, run.job.settings.timeout) as supervisor:
        listed = devices.listed_in(supervisor.ask("devices"))
    matching = devices.matching(listed, run.cell.gfx, run.result.runs_as, host)
    if not matching:
        return python.env
    return showing_only([matching[0]], python.env)
