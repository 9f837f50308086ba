"""The known ways to let torch see the GPU under WSL, applied to a cell's own venv and recorded.

From ROCm 7.1 on, the runtime loads librocdxg if a variable tells it to (github.com/ROCm/librocdxg). Wheels that
bundle a runtime for native Linux must lose it, so that the system's runtime for WSL is loaded in its place. Some
builds' profiler library aborts without KFD's files (github.com/ROCm/rocm-systems/pull/4935), unless it is off.
"""

from __future__ import annotations

import itertools
from pathlib import Path

from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise import devices
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.cell.supervise.worker import Reply

DXG_DETECTION = "HSA_ENABLE_DXG_DETECTION"
_VARIABLES = {DXG_DETECTION: "1", "ROCPROFILER_REGISTER_ENABLED": "0"}
_BUNDLED_RUNTIME = "lib/python*/site-packages/torch/lib/libhsa-runtime64.so*"
#: Where removed files are kept, so that a venv that is used again starts as it was installed.
_SET_ASIDE = "set-aside"


def restore(run: CellRun, interpreter: Path) -> None:
    """Put back what an earlier run removed from the cell's venv."""
    if run.job.environment is None:
        _restore(interpreter.parents[1])


def try_remedies(run: CellRun, supervisor: Supervisor) -> Reply | None:
    """Try the remedies, as few at once as will do. Keep and record the first that show a GPU; return that listing."""
    if run.job.environment:  # The user's environment is tested as it is.
        return None
    venv = supervisor.interpreter.parents[1]
    original = dict(supervisor.env)
    unset = [name for name in _VARIABLES if name not in original]
    for settings, files in _attempts(unset, sorted(venv.glob(_BUNDLED_RUNTIME))):
        supervisor.close()
        supervisor.env = original | settings
        _set_aside(files)
        reply = supervisor.ask("devices")
        if devices.listed_in(reply):
            _record(run, settings, files)
            return reply
        _restore(venv)
    supervisor.close()
    supervisor.env = original
    return None


def _attempts(names: list[str], bundled: list[Path]) -> list[tuple[dict[str, str], list[Path]]]:
    """List each combination of variables to set and files to remove, smallest first."""
    attempts: list[tuple[dict[str, str], list[Path]]] = []
    for count in range(len(names) + 1):
        choices = [{name: _VARIABLES[name] for name in chosen} for chosen in itertools.combinations(names, count)]
        attempts += [(settings, []) for settings in choices if settings]
        attempts += [(settings, bundled) for settings in choices if bundled]
    return attempts


def _set_aside(files: list[Path]) -> None:
    for path in files:
        (path.parent / _SET_ASIDE).mkdir(exist_ok=True)
        path.rename(path.parent / _SET_ASIDE / path.name)


def _restore(venv: Path) -> None:
    for folder in venv.glob(str(Path(_BUNDLED_RUNTIME).with_name(_SET_ASIDE))):
        for path in sorted(folder.iterdir()):
            path.replace(folder.parent / path.name)
        folder.rmdir()


def _record(run: CellRun, settings: dict[str, str], files: list[Path]) -> None:
    removed = tuple(f"torch/lib/{path.name}" for path in files)
    run.draft.settings = (run.draft.settings or {}) | settings
    run.draft.removed_files = removed
    steps = [f"{name}={value} is set" for name, value in settings.items()]
    steps += [f"{name} is removed" for name in removed]
    run.note(f"Under WSL, this set sees the GPU only if {' and '.join(steps)}. The checks ran so.")
