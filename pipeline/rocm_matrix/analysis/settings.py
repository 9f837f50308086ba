"""How two results differ in the settings that they ran under."""

from __future__ import annotations

from rocm_matrix.records.results import CellResult
from rocm_matrix.records.settings import differences


def setting_changes(before: CellResult, now: CellResult) -> list[str]:
    """Describe each setting that differs. Older results recorded none, so they show no change."""
    return differences(before.settings, now.settings)


def same_settings(one: CellResult, other: CellResult) -> bool:
    """Say whether no setting is known to differ."""
    return not setting_changes(one, other)
