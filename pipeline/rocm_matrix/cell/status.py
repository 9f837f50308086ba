"""Deciding a cell's status, capabilities and uses from its checks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from rocm_matrix.cell.suite import select_checks
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.probe.checks import CHECKS
from rocm_matrix.probe.registry import USES, Use
from rocm_matrix.results import check_id
from rocm_matrix.results.evidence import bears_on, without_gpu
from rocm_matrix.results.types import CellResult, CellStatus, Check, Fitness, first_problem, is_run
from rocm_matrix.util.text import sanitize

_LONGEST_REASON = 2000
_LONGEST_SKIP_MESSAGE = 160
_HIPBLASLT_BY_BACKEND = {"hipBLAS": "no", "hipBLASLt": "yes"}


def status_after_last_stage(result: CellResult) -> tuple[CellStatus, str]:
    """Give the status and reason of a cell that got through its stages, supposing that no check failed or erred."""
    if not is_run(result):
        return "resolved", "not run on a GPU" if is_amd(result.gfx) else "not run"
    device_answered = any(check.id.name == check_id.DEVICE and check.status == "passed" for check in result.checks)
    if not device_answered or result.device is None:
        return "error", "the device was never confirmed"
    later = [check for check in result.checks if check.id.name not in check_id.STAGES]
    if later and all(check.status == "skipped" for check in later):
        return "skipped", f"none of the selected checks could run: {later[0].message}"
    return "passed", ""


def conclude(result: CellResult, planned: Sequence[Check], status: CellStatus, reason: str) -> CellResult:
    """Return the final result. A check that failed or erred overrules `status` and `reason`.

    Each of the `planned` checks that the cell did not get to is recorded as cut off.
    """
    problem = first_problem(result.checks)
    if problem is not None:
        status = "failed" if problem.status == "failed" else "error"
        first_line = problem.message.partition("\n")[0]
        reason = f"{problem.name}: {first_line}"
    reason = sanitize(reason, _LONGEST_REASON)

    recorded = {check.name for check in result.checks}
    message = f"not run: {reason[:_LONGEST_SKIP_MESSAGE]}"
    cut_off = [replace(check, message=message) for check in planned if check.name not in recorded]
    checks = (*result.checks, *cut_off)
    uses = judge_uses(checks) if is_run(result) else {}
    return replace(result, status=status, reason=reason, checks=checks, capabilities=capabilities(checks), uses=uses)


def capabilities(checks: Iterable[Check]) -> dict[str, str]:
    """Say, per optional feature, whether the build has it (`yes`), does not claim it (`no`) or has it `broken`."""
    states: dict[str, str] = {}
    for check in checks:
        if check.benchmark and check.benchmark.backend in _HIPBLASLT_BY_BACKEND:
            states["hipblaslt"] = _HIPBLASLT_BY_BACKEND[check.benchmark.backend]
        spec = CHECKS.get(without_gpu(check.name))
        if spec is None or spec.capability is None:
            continue
        state = _capability_state(check)
        if state is not None and states.get(spec.capability) != "broken":
            states[spec.capability] = state
    return states


def _capability_state(check: Check) -> str | None:
    """Return None where the check says nothing about the build."""
    if not check.was_tried or check.status == "error" or check.warning_reason == "host-fault":
        return None
    if check.status == "skipped":
        return "no"
    if check.status == "passed" or check.warning_reason == "slow":
        return "yes"
    return "broken"


def judge_uses(checks: Sequence[Check]) -> dict[Use, Fitness]:
    """Say of each kind of work whether it works, is slow, is limited, is broken, or was not tested."""
    return {use: _judge_use(use, checks) for use in USES}


def _judge_use(use: Use, checks: Sequence[Check]) -> Fitness:
    """A use works only if the default suite's checks for it all had their turn, and one of its own showed something."""
    relevant = [check for check in checks if bears_on(check, use)]
    ordinary = [check for check in relevant if not check.is_limit]
    if any(check.status == "failed" for check in ordinary):
        return "broken"
    if any(check.status == "error" or check.skip_reason in ("cut-off", "left-out") for check in ordinary):
        return "untested"

    needed = {spec.name for spec in select_checks("default", (), uses=(use,))}
    recorded = {without_gpu(check.name) for check in checks}
    one_of_its_own_passed = any(use in check.uses and check.status == "passed" for check in ordinary)
    if not (needed <= recorded and one_of_its_own_passed):
        return "untested"
    if any(check.is_limit for check in relevant):
        return "limited"
    if any(check.warning_reason == "slow" for check in relevant):
        return "slow"
    return "works"
