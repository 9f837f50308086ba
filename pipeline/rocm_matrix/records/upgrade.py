"""Filling in the typed fields that older files of format 1 lack. Only this module reads the wording of a message."""

from __future__ import annotations

from msgspec.structs import replace

from rocm_matrix.records import stages
from rocm_matrix.records.early_stop import with_early_stop
from rocm_matrix.records.results import CellResult, Check, Incomplete, SkipReason

# These are the texts that were stored, so they stay as they are when today's messages change.
_INCOMPLETE_BY_REASON: dict[str, Incomplete] = {
    "not reached": "not-reached",
    "interrupted before it finished": "interrupted",
    "missing: never reported": "never-reported",
}
_MISSING_HARDWARE = "not run: it needs "
_CUT_OFF = ("not run", "not reached")


def upgrade_cell(cell: CellResult) -> CellResult:
    """Return the result with `incomplete`, each skipped check's `skip_reason` and any early stop of pytest set."""
    incomplete = cell.incomplete or _INCOMPLETE_BY_REASON.get(cell.reason)
    checks = tuple(_upgrade_check(check) for check in cell.checks)
    return replace(cell, incomplete=incomplete, checks=checks)


def _upgrade_check(check: Check) -> Check:
    if check.status == "failed" and check.id.name == stages.PROJECT:
        return with_early_stop(check)
    if check.status != "skipped" or check.skip_reason is not None:
        return check
    return replace(check, skip_reason=_skip_reason(check))


def _skip_reason(check: Check) -> SkipReason:
    is_test_case = check.id.name == stages.PROJECT and ":" in (check.id.variant or "")
    if is_test_case:
        return "test-skipped"
    if check.message.startswith(_MISSING_HARDWARE):
        return "missing-hardware"
    if check.message.startswith(_CUT_OFF):
        return "cut-off"
    if check.id.name in stages.STAGES:
        return "unavailable"
    return "not-claimed"
