"""Giving this process, for the length of a trial, the variables that a user would have after a change."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from rocm_matrix.analysis.tuning import SettingsChange
from rocm_matrix.cell.project.command import with_guard
from rocm_matrix.tasks.tune.candidates import files_written_by
from rocm_matrix.wheels import startup_hook
from rocm_matrix.wheels.startup_hook import CUDNN_SWITCH, SKIP


def changed(environ: Mapping[str, str], change: SettingsChange, folder: Path) -> dict[str, str]:
    """Apply a change to some variables. The files that its settings write go to `folder`."""
    variables = {name: value for name, value in environ.items() if name not in change.remove}
    variables |= change.settings
    for name in files_written_by(change):
        variables.setdefault(name, str(folder / name.lower()))

    # The environment's own settings file must not put back what the change removes or replaces.
    skipped = variables.get(SKIP, "")
    if change.names and skipped != "all":
        variables[SKIP] = ",".join(filter(None, [skipped, *sorted(change.names)]))

    # No variable sets this switch, so each Python gets the hook that the settings file would install.
    switch = variables.pop(CUDNN_SWITCH, None)
    if switch:
        variables = with_guard(variables)
        variables["_TRIAL_STARTUP_HOOK"] = startup_hook.__file__
        variables["_TRIAL_CUDNN_ENABLED"] = switch
    return variables


@contextlib.contextmanager
def applied(change: SettingsChange, folder: Path) -> Iterator[None]:
    """Change `os.environ` within the block. A cell reads it in many places, which must all see the same."""
    before = dict(os.environ)
    _set_environ(changed(before, change, folder))
    try:
        yield
    finally:
        _set_environ(before)


def _set_environ(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
