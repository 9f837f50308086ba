"""Whether a tested set will do for `setup`, and whether anything better is to be expected."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from rocm_matrix.cell.status import judge_uses
from rocm_matrix.cell.suite import select_checks
from rocm_matrix.diagnosis.known_bugs import BuildFacts, KnownBug, bugs_of
from rocm_matrix.matrix.schema import RunTable
from rocm_matrix.probe.registry import USES, Use
from rocm_matrix.results.best import rank
from rocm_matrix.results.check_id import STAGES
from rocm_matrix.results.evidence import CheckIndex, bears_on, got_through, same_wheels, torch_version
from rocm_matrix.results.standing import Standing
from rocm_matrix.results.types import CellResult, Check

#: A check that so many builds fail on one GPU will probably fail with the next one too.
_BUILDS_OF_A_COMMON_FAULT = 2


def obstacles(standing: Standing, asked: RunTable) -> list[Check]:
    """Return the checks that keep a set from being installed.

    Each check that `--checks` names must pass. Otherwise, only the ordinary work of the named uses must be right or,
    if none is named, the basic checks.
    """
    problems = [check for check in standing.checks if _went_wrong(check) or check.skip_reason == "cut-off"]
    if asked.checks:
        return problems
    ordinary = [check for check in problems if not check.is_limit]
    if asked.uses:
        return [check for check in ordinary if any(bears_on(check, use) for use in asked.uses)]
    return [check for check in ordinary if not check.uses]


def will_do(standing: Standing, asked: RunTable) -> bool:
    """Say whether a set may be installed. The checks that the user left out are not held against it."""
    if not got_through(standing.result) or obstacles(standing, asked):
        return False
    excused = [
        replace(check, skip_reason="not-claimed") if check.skip_reason == "left-out" else check
        for check in standing.checks
    ]
    uses = judge_uses(excused)
    return standing.serves(asked.uses) or all(uses[use] != "untested" for use in asked.uses)


def best_of(standings: Iterable[Standing], asked: RunTable) -> Standing | None:
    """Return the best of the sets that will do. Of equal ones, that is the first."""
    candidates = [standing for standing in standings if will_do(standing, asked)]
    return max(candidates, key=lambda standing: rank(standing, asked.uses), default=None)


def losses(new: Standing, old: Standing, asked: RunTable) -> list[str]:
    """Name what is worse in a set than in the present one, for the wanted uses: checks that it fails, and slow uses."""
    passed = {check.name for check in old.checks if check.status == "passed"}
    checks = [check for check in new.checks if _went_wrong(check) and check.name in passed]
    names = [check.name for check in checks if not asked.uses or _spoiled_by([check], asked)]
    slow = new.with_fitness("slow", old.with_fitness("works", asked.uses or USES))
    return [*names, *(f"the speed of {use}" for use in slow)]


def shortcomings(standing: Standing, asked: RunTable) -> list[Check]:
    """Return the failures for which a set that will do is still worth bettering: those that break a wanted use."""
    failures = [check for check in standing.failures if not check.is_limit]
    return [check for check in failures if _spoiled_by([check], asked)]


def is_better_without_miopen(standing: Standing, asked: RunTable) -> bool:
    """Say whether turning MIOpen off would probably give back a wanted use."""
    problems = [check for check in standing.checks if _went_wrong(check) and not check.is_limit]
    remaining = [check for check in problems if not check.passes_without_miopen]
    return _spoiled_by(remaining, asked) < _spoiled_by(problems, asked)


def may_pass(name: str, locked: CellResult, known: Sequence[CellResult]) -> bool:
    """Say whether a locked set has a fair chance at a check that another set has failed.

    `known` are this GPU's results so far, oldest first.
    """
    for result in reversed(known):
        if same_wheels(result, locked):
            index = CheckIndex(result)
            if index.failed(name) or index.passed(name):
                return index.passed(name)
    failing_builds = {torch_version(result) for result in known if CheckIndex(result).failed(name)}
    is_reported = any(bug.affects(name) for bug in _bugs_of(locked))
    return len(failing_builds) < _BUILDS_OF_A_COMMON_FAULT and not is_reported


def bugs_in_the_way(locked: CellResult, asked: RunTable) -> list[KnownBug]:
    """Return the reported bugs of a locked set that would spoil ordinary work of a wanted kind."""
    names = [*STAGES, *(spec.name for spec in select_checks(asked.suite, asked.checks, uses=asked.uses))]
    return [bug for bug in _bugs_of(locked) if bug.spoils == "ordinary" and any(map(bug.affects, names))]


def _bugs_of(locked: CellResult) -> list[KnownBug]:
    return bugs_of(BuildFacts(locked.runs_as or locked.gfx, locked.os, locked.release, torch_version(locked)))


def _went_wrong(check: Check) -> bool:
    return check.status in ("failed", "error")


def _spoiled_by(checks: Sequence[Check], asked: RunTable) -> set[Use]:
    return {use for use in asked.uses or USES if any(bears_on(check, use) for check in checks)}
