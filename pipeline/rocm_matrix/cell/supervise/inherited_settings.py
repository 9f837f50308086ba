"""Finding out whether a variable from the user's shell, and not the wheels, keeps torch from importing."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection

from msgspec.structs import replace

from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.records.results import Check, Diagnosis
from rocm_matrix.records.settings import describe, is_setting, settings_in


def blame_inherited_settings(failed_import: Check, supervisor: Supervisor, named: Collection[str]) -> Check:
    """Turn a failed import into an error if torch imports without the shell's settings.

    The `named` variables are the cell's own, and so are part of what is tested.
    """
    inherited = [name for name in supervisor.env if name in os.environ and is_setting(name) and name not in named]
    if not inherited or not _imports_without(inherited, supervisor):
        return failed_import
    if _imports_without([], supervisor):  # The import fails only at times, whatever the settings are.
        return failed_import

    culprits = inherited
    for name in inherited:
        others = [other for other in culprits if other != name]
        if others and _imports_without(others, supervisor):
            culprits = others
    values = describe(settings_in({name: supervisor.env[name] for name in culprits}))
    diagnosis = Diagnosis(
        kind="bad-setting",
        cause=f"torch imports in a shell without {values}.",
        fix=f"Correct or unset {', '.join(culprits)}, and run again.",
    )
    return replace(failed_import, status="error", diagnosis=diagnosis)


def _imports_without(names: Collection[str], supervisor: Supervisor) -> bool:
    env = {name: value for name, value in supervisor.env.items() if name not in names}
    with contextlib.closing(Supervisor(supervisor.interpreter, env, supervisor.cwd, supervisor.timeout)) as other:
        return other.ask("import", name="torch").outcome == "passed"
