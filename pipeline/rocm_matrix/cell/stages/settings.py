"""Recording the settings that a cell runs under."""

from __future__ import annotations

from collections.abc import Mapping

from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.cell.variables import CellPython
from rocm_matrix.records.settings import settings_in


def record_passed_on(run: CellRun, python: CellPython) -> None:
    """Record the settings that the cell's processes are started with. This holds even if torch does not import."""
    run.recorder.update(settings=_settings(run, python.env))


def record_in_effect(run: CellRun, supervisor: Supervisor) -> None:
    """Record the settings as the worker has them, since the environment's start-up files may have added some."""
    reply = supervisor.ask("settings")
    if reply.outcome != "passed":
        return
    private_folder = str(supervisor.cwd)
    # The kernel caches are this tool's doing, and have a new place in each run.
    variables = {name: value for name, value in reply.values["variables"].items() if private_folder not in value}
    run.recorder.update(settings=_settings(run, variables) | reply.values["switches"])


def _settings(run: CellRun, variables: Mapping[str, str]) -> dict[str, str]:
    return settings_in(variables, named=run.cell.env.keys() - {"PATH"})
