"""Running one command of the user's in the cell's venv, in place of the checks. `bisect` judges a nightly so."""

from __future__ import annotations

from pathlib import Path

from rocm_matrix.cell.project import command
from rocm_matrix.cell.project.install import INSTALL, install_requirements
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise import devices
from rocm_matrix.cell.supervise.supervisor import supervising
from rocm_matrix.cell.supervise.visibility import showing_only
from rocm_matrix.cell.variables import CellPython

NAME = "command"


def run_command(run: CellRun, python: CellPython) -> None:
    """Install the project's requirements, run the job's command in the current folder, and record how it ended."""
    job = run.job
    if job.matrix.file.project.requirements:
        # Nothing is imported to verify this: whether torch still imports is for the command to judge.
        with run.step(INSTALL):
            installed = run.add(install_requirements(run, python.interpreter))
        if installed.status != "passed":
            return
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
