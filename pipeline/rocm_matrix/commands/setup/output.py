"""How `setup` puts a result, a comparison of speeds and a search without success into words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from rocm_matrix.cli.dialog import Dialog
from rocm_matrix.commands.setup import merit
from rocm_matrix.environment.startup_hook import CUDNN_SWITCH
from rocm_matrix.matrix.schema import RunTable
from rocm_matrix.probe.registry import USES, Use
from rocm_matrix.report import wording
from rocm_matrix.report.verdict import describe_doubt
from rocm_matrix.report.wording import known_bug
from rocm_matrix.results.check_id import STAGES
from rocm_matrix.results.evidence import bears_on, ran
from rocm_matrix.results.rates import measured_rates, rate_change, same_hardware
from rocm_matrix.results.settings import settings_in
from rocm_matrix.results.standing import Standing
from rocm_matrix.results.types import CellResult, Check, first_problem
from rocm_matrix.util.shells import command_line, usual_shell
from rocm_matrix.util.text import assignments, count, one_line, some

_LONGEST_REASON = 150
_MOST_RATES = 4


def describe_outcome(standing: Standing, asked: RunTable) -> str:
    """Say in a line or two whether a set will do, and if not, why."""
    result = standing.result
    doubt = describe_doubt(standing)
    if not merit.will_do(standing, asked):
        own = {check.name for check in merit.obstacles(standing, asked)}
        problem = first_problem(check for check in result.checks if check.name in own)
        if problem:
            text = f"{problem.name} {problem.status}: {one_line(problem.message, _LONGEST_REASON)}"
            return f"{text}; also, {doubt}" if doubt else text
        if ran(result):
            unproven = f"its checks do not show that {_listed(asked.uses)} works"
            return f"{result.status}, but {doubt or unproven}"
        return f"{result.status}: {one_line(result.reason, _LONGEST_REASON)}"

    parts = [f"{sum(check.status == 'passed' for check in result.checks)} checks passed"]
    for status, verb in (("failed", "failed"), ("error", "could not run"), ("warning", "warned")):
        names = [check.name for check in result.checks if check.status == status]
        if names:
            parts.append(f"{some(names)} {verb}")
    return "; ".join(filter(None, [*parts, doubt]))


def _listed(uses: Iterable[Use]) -> str:
    return ", ".join(uses)


def describe_retest(standing: Standing) -> str:
    """Say why the same files are tested again with MIOpen off."""
    cured = some([check.name for check in standing.checks if check.passes_without_miopen])
    return f"Without MIOpen, {cured} passed. Testing the same files with MIOpen off:"


def describe_needed(needed: Mapping[str, str]) -> str:
    """Say why the same files are tested again with some variables."""
    return f"What went wrong passes with {assignments(settings_in(needed))}. Testing the same files with that:"


def describe_set_aside(names: Iterable[str]) -> str:
    return f"The checks run without this shell's {some(names, 12)}. Such a variable is stored only if a check needs it."


def has_miopen_off(result: CellResult) -> bool:
    return (result.settings or {}).get(CUDNN_SWITCH) == "False"


def tell_fitness(dialog: Dialog, standing: Standing, asked: RunTable) -> None:
    """Say what the environment is good for, what to avoid in it, and why a use is broken, untested or slow."""
    dialog.say(wording.uses_sentence({use: standing.uses[use] for use in asked.uses or USES}))
    for sentence in wording.reservations(standing.result, standing.checks):
        dialog.say(sentence)
    lacking = [check.avoid for check in standing.checks if check.avoid and check.skip_reason == "not-claimed"]
    if lacking:
        dialog.say(f"Not available with this build and GPU: {'; '.join(dict.fromkeys(lacking))}.")
    ordinary = [check for check in standing.checks if not check.is_limit]
    reasons = {
        "Broken": [check for check in ordinary if check.status == "failed"],
        "Not tested": [check for check in ordinary if check.status == "error"],
        "Slow": [check for check in ordinary if check.warning_reason == "slow" and not check.settings],
    }
    for label, checks in reasons.items():
        spoiled = [use for use in USES if any(bears_on(check, use) for check in checks)]
        if spoiled:
            reason = one_line(checks[0].message, _LONGEST_REASON)
            dialog.say(f"{label} for {_listed(spoiled)}: {some([check.name for check in checks])}: {reason}")
            _tell_diagnosis(dialog, checks[0])
    limits = [check for check in standing.checks if check.is_limit]
    for bug in dict.fromkeys(check.diagnosis.known_bug for check in limits if check.diagnosis):
        if bug:
            dialog.say(f"Known bug: {known_bug(bug)}")
    if has_miopen_off(standing.result):
        dialog.say(
            "MIOpen is off, as it was in these checks. Convolutions may be slower without it. "
            f"Once its fault is mended, delete the line {CUDNN_SWITCH} from the settings."
        )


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

    def nearness(standing: Standing) -> tuple[int, int]:
        return len(standing.served(uses or USES)), sum(check.status == "passed" for check in standing.result.checks)

    return max((standing for standing in standings if standing.result.status != "skipped"), key=nearness)


def tell_why(dialog: Dialog, standing: Standing, asked: RunTable) -> None:
    """Say why a result will not do, with the cause and the fix where they are known."""
    dialog.say(describe_outcome(standing, asked), indent=2)
    problem = first_problem(check for check in merit.obstacles(standing, asked) if check in standing.result.checks)
    if problem:
        _tell_diagnosis(dialog, problem)
    for earlier in standing.counted_runs[-1:]:
        failure = earlier.checks[0]
        day = (earlier.started or "an earlier day")[:10]
        dialog.say(f"On {day}, {failure.name} failed: {one_line(failure.message, _LONGEST_REASON)}", indent=2)
        dialog.say("If the host was at fault then, `rocm-matrix clean --history` forgets the earlier runs.", indent=2)


def _tell_diagnosis(dialog: Dialog, check: Check) -> None:
    if check.diagnosis is None:
        return
    dialog.say(f"Cause: {check.diagnosis.cause}", indent=2)
    dialog.say(f"Fix: {check.diagnosis.fix}", indent=2)
    if check.diagnosis.known_bug:
        dialog.say(f"Known bug: {known_bug(check.diagnosis.known_bug)}", indent=2)


def tell_ways_on(dialog: Dialog, closest: Standing, asked: RunTable) -> None:
    """Say what the user can do next, after no set would do."""
    served = closest.served()
    if served:
        dialog.say(f"It does work for {_listed(served)}. To install it for those, add --for {','.join(served)}.")
    if asked.uses and merit.will_do(closest, replace(asked, uses=())):
        dialog.say("It passes the basic checks. To install the best set in spite of its faults, leave out --for.")
    hung = [check.name for check in closest.failures if check.failure == "hung" and check.id.name not in STAGES]
    if hung:
        dialog.say(f"To go on without the check that hung, add --skip {command_line(hung[:1], usual_shell())}.")
    if closest.failures:
        dialog.say("To try other releases, add --rocm all. To report the fault, run `rocm-matrix bug-report`.")
