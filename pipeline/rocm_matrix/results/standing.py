"""Which results count for a wheel set, and what they show together. Every command that names a set asks here.

The current results of a set all count, so one failure among them outweighs any pass. A failure of an earlier run
counts too, until a later run has passed that check. Even that does not undo a wrong value if nothing had changed in
between: then the fault comes and goes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from rocm_matrix.probe.registry import USES, Use
from rocm_matrix.results.check_id import PROJECT, SHADOW
from rocm_matrix.results.evidence import (
    CheckIndex,
    Retest,
    bears_on,
    got_through,
    owner,
    passed,
    ran,
    retest,
    same_host_software,
    same_wheels,
    torch_version,
    wheels_digest,
    without_gpu,
)
from rocm_matrix.results.settings import same_settings
from rocm_matrix.results.types import CellResult, Check, Fitness, Results

#: Where results of one set disagree, the earlier entry of this list holds.
_PRECEDENCE: tuple[Fitness, ...] = ("broken", "limited", "slow", "works", "untested")


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of one wheel set, under one choice of settings, on one host."""

    result: CellResult
    #: Whether the set passed, and no failure counts against it.
    passed: bool
    uses: dict[Use, Fitness]
    #: The failed checks that count, from any of the set's results.
    failures: tuple[Check, ...]
    #: The checks that both failed and passed under the same conditions. Those with wrong values are among `failures`.
    intermittent: tuple[Check, ...]
    #: The other runs whose failures count, each with just those checks.
    counted_runs: tuple[CellResult, ...] = ()

    def served(self, uses: Iterable[Use] = USES) -> list[Use]:
        """Pick those of `uses` whose ordinary work gives right results, however slowly."""
        return [use for use in uses if self.uses[use] in ("works", "slow", "limited")]

    def with_fitness(self, fitness: Fitness, uses: Iterable[Use] = USES) -> list[Use]:
        return [use for use in uses if self.uses[use] == fitness]

    def serves(self, uses: Sequence[Use]) -> bool:
        """Say whether every one of `uses` is served. Naming none asks for a set that at most has limits."""
        if uses:
            return len(self.served(uses)) == len(uses)
        has_only_limits = ran(self.result) and all(check.is_limit for check in self.failures)
        return self.passed or (has_only_limits and self.serves(USES))

    @property
    def checks(self) -> list[Check]:
        """The result's checks, with the failures that count in place of those of the same name."""
        return list({check.name: check for check in (*self.result.checks, *self.failures)}.values())

    @property
    def failed_elsewhere(self) -> list[Check]:
        """The failures that count, and that `result` itself does not show."""
        own = {check.name for check in self.result.failures}
        return [check for check in self.failures if check.name not in own]


class Standings:
    """Judges wheel sets by some results and their earlier runs."""

    def __init__(self, results: Results, *, across_hosts: bool = False) -> None:
        """A host's answer goes by its own results. `across_hosts` is for a verdict on the wheels, wherever they ran."""
        self._current = _ByWheels(results.cells, across_hosts)
        self._earlier = _ByWheels((*results.earlier_failures, *results.earlier_passes), across_hosts)

    def of(self, result: CellResult) -> Standing:
        """Judge the set of one result, which need not be among those that were given."""
        current = [other for other in self._current.like(result) if other != result]
        peers = [other for other in current if same_settings(other, result)]
        with_other_settings = [other for other in current if not same_settings(other, result)]
        return _judge(result, peers, [*self._earlier.like(result), *with_other_settings])


def standing(result: CellResult) -> Standing:
    """Judge a set by one result alone."""
    return _judge(result, [], [])


class _ByWheels:
    """Finds the results that ran the same wheels in the same place, without going through them all."""

    def __init__(self, results: Iterable[CellResult], across_hosts: bool = False) -> None:
        self._across_hosts = across_hosts
        self._by_digest: dict[tuple[str, ...], list[CellResult]] = {}
        for result in filter(ran, results):
            for key in self._keys(result):
                self._by_digest.setdefault(key, []).append(result)

    def like(self, result: CellResult) -> list[CellResult]:
        found = {id(other): other for key in self._keys(result) for other in self._by_digest.get(key, ())}
        # A user's environment holds more than the set, so its failure does not count against the set in a fresh venv.
        return [other for other in found.values() if same_wheels(other, result) and (other.lock or not result.lock)]

    def _keys(self, result: CellResult) -> list[tuple[str, ...]]:
        digests = {wheels_digest(result), result.installed}
        host = "" if self._across_hosts else owner(result)
        return [(host, result.gfx_label, digest) for digest in digests if digest]


def _judge(result: CellResult, peers: Sequence[CellResult], others: Sequence[CellResult]) -> Standing:
    """`peers` are the current results with the same settings. `others` are earlier, or have other settings."""
    current = [result, *peers]
    retries = [*current, *(other for other in others if same_settings(other, result))]
    newest_first = sorted(retries, key=lambda each: each.run, reverse=True)
    failed_earlier = [other for other in others if other.failures]
    indexed = [(each, CheckIndex(each)) for each in newest_first] if peers or failed_earlier else []

    failures: dict[str, Check] = {}
    intermittent: dict[str, Check] = {}
    counted_runs = []
    fitness = [each.uses for each in current if got_through(each)]
    by_name = _by_right_check(indexed)
    # A check that leaves no record when it passes is cleared only by a result that says what it set out to check.
    with_scope = [(other, index) for other, index in indexed if other.scope]
    for failed in current:
        for check in failed.failures:
            failures.setdefault(check.name, check)
            rivals = [*by_name.get(without_gpu(check.name), ()), *(() if check.failure == "wrong" else with_scope)]
            if any(retest(check, failed, other, index) == "intermittent" for other, index in rivals):
                intermittent[check.name] = check
    for failed in failed_earlier:
        counted = []
        for check in failed.failures:
            outcome = _latest_retest(check, failed, indexed)
            if outcome == "fixed" and _comes_and_goes(check, failed, result, others):
                outcome = "intermittent"
            if outcome == "intermittent":
                intermittent[check.name] = check
            if _still_counts(check, outcome, result):
                counted.append(failures.setdefault(check.name, check))
        if counted:
            counted_runs.append(replace(failed, checks=tuple(counted)))
            fitness.append({use: _fitness_given(counted, failed, use) for use in USES})

    return Standing(
        result=result,
        passed=all(map(passed, current)) and not failures,
        uses={use: _combined(use, fitness, failures.values()) for use in USES},
        failures=tuple(failures.values()),
        intermittent=tuple(intermittent.values()),
        counted_runs=tuple(counted_runs),
    )


def _by_right_check(indexed: Iterable[tuple[CellResult, CheckIndex]]) -> dict[str, list[tuple[CellResult, CheckIndex]]]:
    """Group results by the checks that they got right, so that a failure is not held against each result in turn."""
    groups: dict[str, list[tuple[CellResult, CheckIndex]]] = {}
    for result, index in indexed:
        for name in {without_gpu(check.name) for check in result.checks if check.is_right}:
            groups.setdefault(name, []).append((result, index))
    return groups


def _combined(use: Use, fitness: Iterable[Mapping[Use, Fitness]], failures: Iterable[Check]) -> Fitness:
    """Join what several results show of a use. A limit also counts if it was found by a run of a few checks."""
    shown = {each.get(use) for each in fitness}
    state: Fitness = next((each for each in _PRECEDENCE if each in shown), "untested")
    if state in ("works", "slow") and any(check.is_limit and bears_on(check, use) for check in failures):
        return "limited"
    return state


def _latest_retest(check: Check, failed: CellResult, newest_first: Iterable[tuple[CellResult, CheckIndex]]) -> Retest:
    for later, index in newest_first:
        if later is failed or (later.run < failed.run and same_settings(later, failed)):
            continue
        outcome = retest(check, failed, later, index)
        if outcome != "untested":
            return outcome
        if not same_settings(later, failed) and any(
            each.skip_reason == "not-claimed" for each in index.like(check.name)
        ):
            return "fixed"  # The settings turn the faulty feature off.
        if check.id.name == PROJECT and later.project and later.project != failed.project:
            return "fixed"  # The project no longer has that test.
    return "untested"


def _comes_and_goes(check: Check, failed: CellResult, result: CellResult, others: Iterable[CellResult]) -> bool:
    """Say whether a check has passed by chance before. Then one more pass, with other settings, shows no cure."""
    if not same_host_software(failed, result):
        return False
    return any(retest(check, failed, other, CheckIndex(other)) == "intermittent" for other in others)


def _still_counts(check: Check, outcome: Retest, result: CellResult) -> bool:
    if check.id.name == SHADOW:  # That was about one program of the user's, which no other run repeats.
        return False
    if check.id.name == PROJECT and result.project is None:  # It says nothing of the wheels without that project.
        return False
    if outcome == "intermittent":
        return check.failure == "wrong"
    return outcome != "fixed"


def _fitness_given(counted: Sequence[Check], failed: CellResult, use: Use) -> Fitness:
    """Say what an earlier result shows of a use, now that only some of its failures count."""
    if any(bears_on(check, use) and not check.is_limit for check in counted):
        return "broken"
    recorded = failed.uses.get(use, "untested")
    return "untested" if recorded in ("broken", "limited") else recorded


def with_earlier(latest: Results, replaced: Iterable[CellResult]) -> Results:
    """Add the results of the runs that `latest` has replaced, as far as they can count.

    A pass is kept only where it tried a failed set again. It must not stand in for a cell that the latest run lacks.
    """
    current = {_run_of(cell) for cell in latest.cells}
    earlier: dict[tuple[str, ...], CellResult] = {}
    for cell in (*latest.earlier_failures, *latest.earlier_passes, *replaced):
        if _run_of(cell) not in current:
            earlier.setdefault(_run_of(cell), without_waivers(cell))
    ordered = [earlier[key] for key in sorted(earlier)]

    failures = [cell for cell in ordered if cell.status == "failed"]
    by_wheels = _ByWheels(failures)
    failed_environments = {torch_version(cell) for cell in failures if cell.lock is None}
    passes = []
    for cell in filter(passed, ordered):
        is_checked_again = cell.lock is None and torch_version(cell) in failed_environments
        if is_checked_again or any(failure.run < cell.run for failure in by_wheels.like(cell)):
            passes.append(cell)
    return replace(latest, earlier_failures=tuple(failures), earlier_passes=tuple(passes))


def _run_of(cell: CellResult) -> tuple[str, ...]:
    """Tell the runs of one cell apart. A resumed run may have run it twice."""
    return cell.id, cell.run, owner(cell), cell.action, cell.status, cell.started or "", cell.reason


def without_waivers(cell: CellResult) -> CellResult:
    """Forget which failures were known when a result was stored, since their waivers may have expired."""
    if not any(check.known for check in cell.checks):
        return cell
    return replace(cell, checks=tuple(replace(check, known=None) for check in cell.checks))
