"""The names of the journal that `use` keeps in an environment, and whether it shows an unfinished change."""

from __future__ import annotations

from rocm_matrix.wheels.environment import Environment
from rocm_matrix.wheels.settings_file import top_folder

STATE_FOLDER = ".rocm-matrix"
PENDING = "pending.json"
COMMITTED = "change.json"
UNDO = "undo.json"


def is_half_changed(environment: Environment) -> bool:
    """Say whether a change or an undo has begun to move the environment's files, and has not been committed."""
    state = top_folder(environment) / STATE_FOLDER
    if any(state.glob(f"*/{PENDING}")):
        return True
    return any(undo.with_name(COMMITTED).exists() for undo in state.glob(f"*/{UNDO}"))
