"""How `setup` puts a result, a comparison of speeds and a search without success into words."""

from __future__ import annotations

from collections.abc import Sequence

from rocm_matrix.analysis.evidence import serves, standing
from rocm_matrix.analysis.rates import hardware_difference, measured_rates, rate_change
from rocm_matrix.probe.uses import USES, Use
from rocm_matrix.records.results import CellResult, first_problem
from rocm_matrix.report import wording
from rocm_matrix.tasks.handover.messages import Dialog

_LONGEST_REASON = 150
_MOST_RATES = 4


def describe_outcome(result: CellResult, uses: Sequence[Use]) -> str:
    """Say in a line or two whether a result serves the uses, and if not, why."""
    if not serves(result, uses):
        problem = first_problem(result.checks)
        if problem:
            return f"{problem.name} {problem.status}: {wording.one_line(problem.message, _LONGEST_REASON)}"
        if result.status == "passed":
            return f"passed, but its checks do not show that {', '.join(uses)} works"
        return f"{result.status}: {wording.one_line(result.reason, _LONGEST_REASON)}"
    passed = [check for check in result.checks if check.status == "passed"]
    text = f"{len(passed)} checks passed"
    for status, verb in (("failed", "failed, for other uses"), ("warning", "warned")):
        names = [check.name for check in result.checks if check.status == status]
        if names:
            text += f"; {wording.some(names)} {verb}"
    return text


def describe_uses(result: CellResult, uses: Sequence[Use]) -> str:
    """Say which of the uses work, and which are slow or untested."""
    statuses = standing(result).uses
    return wording.uses_sentence({use: statuses[use] for use in uses or USES})


def compare_speed(before: CellResult | None, after: CellResult) -> str:
    """Say how the new environment's rates stand to the old one's."""
    new_rates = measured_rates(after)
    if not new_rates:
        return "Speed: not measured, as these checks include no benchmark."
    if before is None:
        return "Speed: there was no torch before to compare with."
    old_rates = measured_rates(before)
    if not old_rates or hardware_difference(before, after):
        return "Speed: the torch that was there ran no benchmark on this device."
    changes = {name: rate_change(old_rates[name], rate) for name, rate in new_rates.items() if name in old_rates}
    parts = []
    for kind in ("faster", "slower"):
        ratios = [
            f"{name} {new_rates[name].median / old_rates[name].median:.2f}x"
            for name, change in changes.items()
            if change == kind
        ]
        if ratios:
            parts.append(f"{kind} in {wording.some(ratios, _MOST_RATES)}")
    alike = [name for name, change in changes.items() if change in ("same", "noisy")]
    if alike:
        parts.append(f"within the noise in {wording.count(len(alike), 'benchmark')}")
    if not parts:
        return "Speed: the two torches have no benchmark in common."
    return f"Speed, against the torch that was there: {'; '.join(parts)}."


def closest(results: Sequence[CellResult], uses: Sequence[Use]) -> CellResult:
    """Pick the set that serves the most of the uses and, after that, passed the most checks."""

    def merit(result: CellResult) -> tuple[int, int]:
        passed = [check for check in result.checks if check.status == "passed"]
        return len(standing(result).served(uses or USES)), len(passed)

    return max((result for result in results if result.status != "skipped"), key=merit)


def tell_why(dialog: Dialog, result: CellResult, uses: Sequence[Use]) -> None:
    """Say why a result does not serve, with the cause and the fix where they are known."""
    dialog.say(describe_outcome(result, uses), indent=2)
    problem = first_problem(result.checks)
    if problem and problem.diagnosis:
        dialog.say(f"Cause: {problem.diagnosis.cause}", indent=2)
        dialog.say(f"Fix: {problem.diagnosis.fix}", indent=2)
