"""Whether a result tested so much less than an earlier one that "nothing broke" would mislead."""

from __future__ import annotations

from rocm_matrix.analysis.changes import without_gpu
from rocm_matrix.analysis.project_tests import commands_in, ran_no_test
from rocm_matrix.records.results import CellResult
from rocm_matrix.records.stages import STAGES

#: A run of less than this share of the earlier cells, or of a cell's earlier checks, cannot show that nothing broke.
LEAST_COVERAGE = 0.5


def shortfall(before: CellResult, now: CellResult) -> str | None:
    """Say what a result tested far less of than `before` did, in words that follow the cell's name."""
    return _lost_gpus(before, now) or _lost_tests(before, now) or _lost_checks(before, now)


def _lost_gpus(before: CellResult, now: CellResult) -> str | None:
    missed_before = before.gpu_count.unexplained if before.gpu_count else 0
    if now.gpu_count is None or now.gpu_count.unexplained <= missed_before:
        return None
    return f"saw only {now.gpu_count.seen} of its host's {now.gpu_count.expected} GPUs"


def _lost_tests(before: CellResult, now: CellResult) -> str | None:
    had_tests = {command.name for command in commands_in(before) if not ran_no_test(command, before)}
    for command in commands_in(now):
        if command.name in had_tests and ran_no_test(command, now):
            return f"ran no test of {command.name} this time"
    return None


def _lost_checks(before: CellResult, now: CellResult) -> str | None:
    if before.suite == "full" and now.suite == "default":
        return None
    checked_before = _count_checked(before)
    checked_now = _count_checked(now)
    if checked_now >= LEAST_COVERAGE * checked_before:
        return None
    return f"ran only {checked_now} of the {checked_before} checks that it ran before"


def _count_checked(result: CellResult) -> int:
    tried = [check for check in result.checks if check.was_tried and check.id.name not in STAGES]
    return len({without_gpu(check.name) for check in tried})
