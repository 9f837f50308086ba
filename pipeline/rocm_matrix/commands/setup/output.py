"""How `setup` puts a result, a comparison of speeds and a search without success into words."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rocm_matrix.cli.dialog import Dialog
from rocm_matrix.probe.registry import USES, Use
from rocm_matrix.report import wording
from rocm_matrix.report.verdict import describe_doubt
from rocm_matrix.report.wording import known_bug
from rocm_matrix.results.rates import measured_rates, rate_change, same_hardware
from rocm_matrix.results.standing import Standing
from rocm_matrix.results.types import CellResult, first_problem
from rocm_matrix.util.text import count, one_line, some

_LONGEST_REASON = 150
_MOST_RATES = 4


def describe_outcome(standing: Standing, uses: Sequence[Use]) -> str:
    """Say in a line or two whether a set serves the uses, and if not, why."""
    result = standing.result
    doubt = describe_doubt(standing)
    if not standing.serves(uses):
        problem = first_problem(result.checks)
        if problem:
            text = f"{problem.name} {problem.status}: {one_line(problem.message, _LONGEST_REASON)}"
            return f"{text}; also, {doubt}" if doubt else text
        if result.status == "passed":
            return (
                f"passed, but {doubt}" if doubt else f"passed, but its checks do not show that {', '.join(uses)} works"
            )
        return f"{result.status}: {one_line(result.reason, _LONGEST_REASON)}"

    parts = [f"{sum(check.status == 'passed' for check in result.checks)} checks passed"]
    for status, verb in (("failed", "failed, for other uses"), ("warning", "warned")):
        names = [check.name for check in result.checks if check.status == status]
        if names:
            parts.append(f"{some(names)} {verb}")
    return "; ".join(filter(None, [*parts, doubt]))


def describe_uses(standing: Standing, uses: Sequence[Use]) -> str:
    """Say which of the uses work, and which are slow or untested."""
    return wording.uses_sentence({use: standing.uses[use] for use in uses or USES})


def compare_speed(before: CellResult | None, after: CellResult) -> str:
    """Say how the new environment's rates stand to the old one's."""
    new_rates = measured_rates(after)
    if not new_rates:
        return "Speed: not measured, as these checks include no benchmark."
    if before is None:
        return "Speed: there was no torch before to compare with."
    old_rates = measured_rates(before)
    if not old_rates or not same_hardware(before, after):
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
            parts.append(f"{kind} in {some(ratios, _MOST_RATES)}")
    alike = [name for name, change in changes.items() if change in ("same", "noisy")]
    if alike:
        parts.append(f"within the noise in {count(len(alike), 'benchmark')}")
    if not parts:
        return "Speed: the two torches have no benchmark in common."
    return f"Speed, against the torch that was there: {'; '.join(parts)}."


def closest(standings: Iterable[Standing], uses: Sequence[Use]) -> Standing:
    """Pick the set that serves the most of the uses and, after that, passed the most checks."""

    def merit(standing: Standing) -> tuple[int, int]:
        return len(standing.served(uses or USES)), sum(check.status == "passed" for check in standing.result.checks)

    return max((standing for standing in standings if standing.result.status != "skipped"), key=merit)


def tell_why(dialog: Dialog, standing: Standing, uses: Sequence[Use]) -> None:
    """Say why a result does not serve, with the cause and the fix where they are known."""
    dialog.say(describe_outcome(standing, uses), indent=2)
    problem = first_problem(standing.result.checks)
    if problem and problem.diagnosis:
        dialog.say(f"Cause: {problem.diagnosis.cause}", indent=2)
        dialog.say(f"Fix: {problem.diagnosis.fix}", indent=2)
        if problem.diagnosis.known_bug:
            dialog.say(f"Known bug: {known_bug(problem.diagnosis.known_bug)}", indent=2)
    for earlier in standing.counted_runs[-1:]:
        failure = earlier.checks[0]
        day = (earlier.started or "an earlier day")[:10]
        dialog.say(f"On {day}, {failure.name} failed: {one_line(failure.message, _LONGEST_REASON)}", indent=2)
        dialog.say("If the host was at fault then, `rocm-matrix clean --history` forgets the earlier runs.", indent=2)
