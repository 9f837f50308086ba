"""What the results of one wheel set show together: whether it passed, and which uses it serves.

Whether a single result counts at all is defined in `records.evidence`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from rocm_matrix.analysis.settings import same_settings
from rocm_matrix.probe.uses import USES, Use
from rocm_matrix.records.evidence import owner, passed, ran
from rocm_matrix.records.results import CellResult, Check, Results, UseStatus

#: Where results of one set disagree, the earlier status in this list holds.
_PRECEDENCE: tuple[UseStatus, ...] = ("broken", "slow", "works", "untested")
_WHOLE_SUITES = (None, "default", "full")


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of one wheel set, under one choice of settings, on one host."""

    result: CellResult
    #: Whether the set passed, and never failed.
    passed: bool
    uses: dict[Use, UseStatus]
    #: The checks that failed, in any of the set's results.
    failures: tuple[Check, ...]

    def served(self, uses: Iterable[Use] = USES) -> list[Use]:
        """Pick those of `uses` that give right results, however slowly."""
        return [use for use in uses if self.uses[use] in ("works", "slow")]

    def with_status(self, status: UseStatus, uses: Iterable[Use] = USES) -> list[Use]:
        """Pick those of `uses` that have this status."""
        return [use for use in uses if self.uses[use] == status]

    def serves(self, uses: Sequence[Use]) -> bool:
        """Say whether every one of `uses` works. Naming none asks for a set that failed nothing."""
        if not uses:
            return self.passed
        return len(self.served(uses)) == len(uses)


def standing(result: CellResult, others: Iterable[CellResult] = ()) -> Standing:
    """Judge a result's set. A failure of the same set among `others` counts, even if it passed another time."""
    together = [result]
    together += [other for other in others if other is not result and ran(other) and is_same_trial(other, result)]
    statuses = [use_statuses(each) for each in together]
    uses = {use: min((each[use] for each in statuses), key=_PRECEDENCE.index) for use in USES}
    failures = {check.name: check for each in together for check in each.checks if check.status == "failed"}
    return Standing(result=result, passed=all(map(passed, together)), uses=uses, failures=tuple(failures.values()))


def all_standings(results: Iterable[CellResult], earlier_failures: Sequence[CellResult] = ()) -> list[Standing]:
    """Judge each result that ran a wheel set, beside the other results and earlier failures of the same files."""
    with_digests = [(result, result.lock.digest) for result in results if result.lock and ran(result)]
    by_digest: dict[str, list[CellResult]] = {}
    for result, digest in with_digests:
        by_digest.setdefault(digest, []).append(result)
    return [
        standing(result, [*by_digest[digest], *standing_failures(result, earlier_failures)])
        for result, digest in with_digests
    ]


def standing_failures(result: CellResult, earlier_failures: Iterable[CellResult]) -> list[CellResult]:
    """Pick the earlier failures of a result's set that it has not tested again."""
    return [failure for failure in earlier_failures if failure.id == result.id and _failure_stands(failure, result)]


def serves(result: CellResult, uses: Sequence[Use] = (), others: Iterable[CellResult] = ()) -> bool:
    """Say whether a result shows that its set does these kinds of work. With no uses, the result must have passed."""
    return standing(result, others).serves(uses)


def use_statuses(result: CellResult) -> dict[Use, UseStatus]:
    """Give the status of every use. An older result recorded none, and is judged by its own status."""
    if not ran(result):
        return dict.fromkeys(USES, "untested")
    if result.uses:
        return {use: result.uses.get(use, "untested") for use in USES}
    if result.status == "failed":
        return dict.fromkeys(USES, "broken")
    if result.suite in _WHOLE_SUITES:
        return dict.fromkeys(USES, "works")
    return dict.fromkeys(USES, "untested")


def same_wheels(one: CellResult, other: CellResult) -> bool:
    """Say whether two results installed the same files."""
    if one.lock is None or other.lock is None:
        return False
    return one.lock.digest == other.lock.digest


def is_same_trial(one: CellResult, other: CellResult) -> bool:
    """Say whether two results tried the same files with the same settings, on the same target of the same host."""
    same_place = owner(one) == owner(other) and one.gfx_label == other.gfx_label
    return same_place and same_wheels(one, other) and same_settings(one, other)


def latest_results(runs: Iterable[Results]) -> Results:
    """Give each cell as it last ran, with the earlier failures that still stand. `runs` come newest first.

    An error says nothing of the wheels, so the result before it is given too. So is a failed `check` of a set's torch.
    """
    runs = list(runs)
    tried = [run for run in runs if run.action in ("run", "report")]
    if not tried:  # A `check` has no set to install, and a `lock` has tested none, so these are the last resort.
        return runs[0]
    newest: dict[str, CellResult] = {}
    also_counted = []
    for run in tried:
        for result in run.cells:
            if result.status == "skipped":
                continue
            latest = newest.setdefault(result.id, result)
            if latest.status == "error" and ran(result):
                also_counted.append(latest)
                newest[result.id] = result
            elif _failure_stands(result, latest):
                also_counted.append(result)
    for checked in _failed_environments(runs):
        if any(has_torch_of(checked, result) for result in newest.values()):
            also_counted.append(checked)
    return replace(tried[0], cells=(*also_counted, *newest.values()), earlier_failures=())


def has_torch_of(checked: CellResult, result: CellResult) -> bool:
    """Say whether a `check` of the user's environment tried the torch that a result ran, on the same GPU."""
    same_place = owner(checked) == owner(result) and checked.gfx_label == result.gfx_label
    return same_place and ran(result) and checked.packages.get("torch") == result.packages.get("torch")


def _failed_environments(runs: Iterable[Results]) -> Iterator[CellResult]:
    """Yield the results of `check` with a failure that no later `check` of the same torch has passed."""
    passed_later: set[tuple[str, str | None, str]] = set()
    for run in runs:
        for result in run.cells if run.action == "check" else ():
            statuses = {(result.gfx, result.packages.get("torch"), check.name): check.status for check in result.checks}
            if any(status == "failed" and key not in passed_later for key, status in statuses.items()):
                yield result
            passed_later.update(key for key, status in statuses.items() if status == "passed")


def _failure_stands(earlier: CellResult, latest: CellResult) -> bool:
    """A later run of fewer checks does not undo a failure of the same wheels."""
    if earlier.status != "failed" or not ran(latest) or not is_same_trial(earlier, latest):
        return False
    judged_again = {check.name for check in latest.checks if check.status in ("passed", "failed")}
    return any(check.status == "failed" and check.name not in judged_again for check in earlier.checks)
