"""What changed from earlier results to a new one. `compare`, the nightly news and the gate all go by this list."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from rocm_matrix.matrix.versions import parse_release
from rocm_matrix.probe.checks import CHECKS
from rocm_matrix.results.check_id import STAGES
from rocm_matrix.results.evidence import CheckIndex, has_outcome, owner, ran, retest, without_gpu
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.project import commands_in, most_specific, ran_no_test
from rocm_matrix.results.rates import DEFAULT_THRESHOLD, measured_rates, percent_change, rate_change, same_hardware
from rocm_matrix.results.settings import Difference, differences, same_settings, setting_changes
from rocm_matrix.results.types import Benchmark, CellResult, Check, Scope, is_run

#: A run of less than this share of the earlier cells, or of a cell's earlier checks, cannot show that nothing broke.
LEAST_COVERAGE = 0.5

ChangeKind = Literal[
    # Outcomes. A cell that failed in no check has these without a check.
    "broke",
    "still-broken",
    "fixed",
    "intermittent",  # It failed and then passed, although nothing had changed.
    "not-retested",
    "warned",
    "no-outcome",
    "no-earlier-outcome",
    # Optional features that worked before.
    "feature-unclaimed",
    "feature-off",
    "feature-broken",
    # Rates.
    "slower",
    "faster",
    "same-rate",
    "noisy",
    "other-work",
    "other-hardware",
    "rates-dropped",
    "rates-added",
    # Far less was tested than before.
    "fewer-gpus",
    "no-tests",
    "fewer-checks",
    # What was tested.
    "versions",
    "rebuilt-files",
    "settings",
    "project",
]
LOST_FEATURES: tuple[ChangeKind, ...] = ("feature-unclaimed", "feature-off", "feature-broken")
COMPARED_RATES: tuple[ChangeKind, ...] = ("slower", "faster", "same-rate")
UNCOMPARED_RATES: tuple[ChangeKind, ...] = ("other-work", "other-hardware", "rates-dropped", "rates-added")
SHORTFALLS: tuple[ChangeKind, ...] = ("fewer-gpus", "no-tests", "fewer-checks")


class Change(NamedTuple):
    """One difference between two results, or one thing that could not be compared."""

    kind: ChangeKind
    #: None where there is no earlier result.
    before: CellResult | None
    now: CellResult
    #: As it went wrong, which for `fixed`, `intermittent` and `not-retested` is in `before`.
    check: Check | None = None
    #: The old rate and the new one.
    rates: tuple[Benchmark, Benchmark] | None = None
    #: The benchmarks or the files that it concerns.
    names: Sequence[str] = ()
    differences: Sequence[Difference] = ()

    @property
    def percent(self) -> float | None:
        """How the rate moved, in percent of the old one."""
        if self.rates is None or self.kind == "other-work":
            return None
        return percent_change(*self.rates)


class Changes(NamedTuple):
    """How one result stands to the earlier ones."""

    #: The result whose outcome it was compared with.
    before: CellResult | None
    #: The run whose features and rates it was compared with.
    reference: CellResult | None
    items: list[Change]

    def of_kind(self, *kinds: ChangeKind) -> list[Change]:
        return [change for change in self.items if change.kind in kinds]


def changes_of(now: CellResult, earlier: Sequence[CellResult], threshold: float) -> Changes:
    """Compare a result with the closest of the earlier ones, which may be another cell: the last release, say."""
    before = predecessor(now, earlier)
    reference = _reference_run(now, earlier) if ran(now) else None

    items = list(_outcome_changes(before, now))
    if reference:
        items += _lost_features(reference, now)
        items += rate_changes(reference, now, threshold)
        items += _shortfalls(reference, now)
    if before:
        items += input_changes(before, now)
    return Changes(before, reference, items)


def is_comparable(before: CellResult, now: CellResult) -> bool:
    """Say whether `before` has an outcome of the same kind: a run for a run, a lock or an audit for either of those."""
    return has_outcome(before) and is_run(before) == is_run(now)


def predecessor(now: CellResult, earlier: Sequence[CellResult]) -> CellResult | None:
    """Pick the closest earlier result of the same cell or, if there is none, a run on the same target and OS."""

    def closeness(before: CellResult) -> tuple[object, ...]:
        return is_comparable(before, now), is_run(before) == is_run(now), *_kinship(before, now)

    candidates = [before for before in earlier if before.id == now.id]
    if not candidates and is_run(now):
        candidates = _runs_on_the_same_target(now, earlier)
    return max(candidates, key=closeness, default=None)


def _reference_run(now: CellResult, earlier: Sequence[CellResult]) -> CellResult | None:
    """Pick the earlier run to hold a run's rates and features against. One that timed the same work comes first."""

    def closeness(before: CellResult) -> tuple[object, ...]:
        return _shares_work(before, now), before.id == now.id, *_kinship(before, now)

    return max(_runs_on_the_same_target(now, earlier), key=closeness, default=None)


def _runs_on_the_same_target(now: CellResult, earlier: Iterable[CellResult]) -> list[CellResult]:
    return [before for before in earlier if ran(before) and before.gfx == now.gfx and before.os == now.os]


def _kinship(before: CellResult, now: CellResult) -> tuple[object, ...]:
    """Rank by what two results share, and then the newer release and the later run first."""
    return (
        owner(before) == owner(now),
        same_settings(before, now),
        before.torch == now.torch,
        before.python == now.python,
        before.channel == now.channel,
        parse_release(before.release or "") or (),
        before.run,
    )


def _shares_work(before: CellResult, now: CellResult) -> bool:
    if not same_hardware(before, now):
        return False
    return not _work_of(before).isdisjoint(_work_of(now))


def _work_of(result: CellResult) -> set[tuple[str, str]]:
    return {(without_gpu(name), rate.work) for name, rate in measured_rates(result).items()}


def _outcome_changes(before: CellResult | None, now: CellResult) -> Iterator[Change]:
    if not has_outcome(now):
        yield Change("no-outcome", before, now)
        return
    if before is None or not is_comparable(before, now):
        if now.status == "failed":
            yield from _failures(None, now)
        else:
            yield Change("no-earlier-outcome", before, now)
        return

    earlier = CheckIndex(before)
    for check in now.checks:
        if check.status == "warning" and earlier.passed(check.name) and not _is_broken_feature(check, now):
            yield Change("warned", before, now, check)
    if now.status == "failed":
        yield from _failures(before, now)
    if before.status == "failed":
        yield from _recoveries(before, now)


def _failures(before: CellResult | None, now: CellResult) -> Iterator[Change]:
    """Tell the new failures from the old ones."""
    if not now.failures:
        yield Change("still-broken" if before and before.status == "failed" else "broke", before, now)
    # A command whose tests failed is listed by those tests. So one that now aborts has a new fault.
    failed_before = {without_gpu(check.name) for check in listed_failures(before)} if before else set()
    by_name = CheckIndex(before) if before else None
    for check in listed_failures(now):
        is_old = by_name is not None and by_name.failed(check.name) and without_gpu(check.name) in failed_before
        yield Change("still-broken" if is_old else "broke", before, now, check)


def listed_failures(result: CellResult) -> list[Check]:
    """List the failed checks. A project's command is left out where its tests say as much."""
    failures = result.failures
    waived = [check for check in failures if check.known]
    return [*most_specific([check for check in failures if not check.known]), *most_specific(waived)]


def _recoveries(before: CellResult, now: CellResult) -> Iterator[Change]:
    """Say what became of each earlier failure that is none any more."""
    if not before.failures and now.status != "failed":
        yield Change("fixed" if ran(now) else "not-retested", before, now)
    later = CheckIndex(now)
    for check in most_specific(before.failures):
        outcome = retest(check, before, now, later)
        is_flaky = any(each.flaky for each in later.like(check.name))
        if outcome == "untested":
            yield Change("not-retested", before, now, check)
        elif outcome == "intermittent" or (outcome == "fixed" and is_flaky):
            yield Change("intermittent", before, now, check)
        elif outcome == "fixed":
            yield Change("fixed", before, now, check)


def _lost_features(before: CellResult, now: CellResult) -> Iterator[Change]:
    """Find the optional features that worked before, and that the build now lacks, hides or has broken."""
    earlier = CheckIndex(before)
    for check in now.checks:
        if not earlier.passed(check.name):
            continue
        was_on_by_default = not any(old.settings for old in earlier.like(check.name))
        if not was_on_by_default and check.settings:
            continue
        if check.skip_reason == "not-claimed":
            yield Change("feature-unclaimed", before, now, check)
        elif check.settings and same_settings(before, now):
            yield Change("feature-off", before, now, check)
        elif _is_broken_feature(check, now):
            yield Change("feature-broken", before, now, check)


def _is_broken_feature(check: Check, result: CellResult) -> bool:
    """Say whether this is the check of an optional feature, whose failure was recorded as a warning."""
    if check.status != "warning" or check.warning_reason or check.settings:
        return False
    spec = CHECKS.get(without_gpu(check.name))
    if spec is None or spec.capability is None:
        return False
    return result.capabilities.get(spec.capability) == "broken"


def rate_changes(before: CellResult, now: CellResult, threshold: float = DEFAULT_THRESHOLD) -> Iterator[Change]:
    """Compare the benchmarks of two results."""
    old = measured_rates(before)
    new = measured_rates(now)
    if old and new and not same_hardware(before, now):
        yield Change("other-hardware", before, now)
        return

    old_names = set(map(without_gpu, old))
    new_names = set(map(without_gpu, new))
    if old_names - new_names:
        yield Change("rates-dropped", before, now, names=sorted(old_names - new_names))
    if new_names - old_names:
        yield Change("rates-added", before, now, names=sorted(new_names - old_names))
    for check in now.checks:
        reference = _reference_rate(check.name, old) if check.name in new else None
        if reference:
            movement = rate_change(reference, new[check.name], threshold)
            kind: ChangeKind = "same-rate" if movement == "same" else movement
            yield Change(kind, before, now, check, (reference, new[check.name]))


def _reference_rate(name: str, rates: dict[str, Benchmark]) -> Benchmark | None:
    """Find the rate of the same benchmark on the same GPU or, failing that, that of the median GPU."""
    if name in rates:
        return rates[name]
    same_benchmark = [rate for other, rate in rates.items() if without_gpu(other) == without_gpu(name)]
    if not same_benchmark:
        return None
    same_benchmark.sort(key=lambda rate: rate.median)
    return same_benchmark[len(same_benchmark) // 2]


def _shortfalls(before: CellResult, now: CellResult) -> Iterator[Change]:
    """Find what a result tested so much less of that "nothing broke" would mislead."""
    missed_before = before.gpu_count.unexplained if before.gpu_count else 0
    if now.gpu_count and now.gpu_count.unexplained > missed_before:
        yield Change("fewer-gpus", before, now)

    had_tests = {command.name for command in commands_in(before) if not ran_no_test(command, before)}
    for command in commands_in(now):
        if command.name in had_tests and ran_no_test(command, now):
            yield Change("no-tests", before, now, command)

    is_usual_step_down = before.scope == Scope(suite="full") and now.scope == Scope(suite="default")
    if count_checked(now) < LEAST_COVERAGE * count_checked(before) and not is_usual_step_down:
        yield Change("fewer-checks", before, now)


def count_checked(result: CellResult) -> int:
    """Count the distinct checks after the stages at which the build had its chance."""
    tried = [check for check in result.checks if check.was_tried and check.id.name not in STAGES]
    return len({without_gpu(check.name) for check in tried})


def input_changes(before: CellResult, now: CellResult) -> Iterator[Change]:
    """Say how the wheels, the settings and the project of two results differ."""
    versions = version_changes(before, now)
    if versions:
        yield Change("versions", before, now, differences=versions)
    rebuilt = _rebuilt_files(before.lock, now.lock) if before.lock and now.lock else []
    if rebuilt:
        yield Change("rebuilt-files", before, now, names=rebuilt)
    settings = setting_changes(before, now)
    if settings:
        yield Change("settings", before, now, differences=settings)
    if before.project and now.project and before.project.commit and before.project.commit != now.project.commit:
        commit = Difference("commit", before.project.commit, now.project.commit)
        yield Change("project", before, now, differences=[commit])


def version_changes(before: CellResult, now: CellResult) -> list[Difference]:
    """List the packages whose versions differ, torch first."""
    if not before.packages or not now.packages:
        return []
    return sorted(differences(before.packages, now.packages), key=lambda package: package.name != "torch")


def _rebuilt_files(before: Lock, now: Lock) -> list[str]:
    """Name the files that have the same name as before, and other bytes."""
    old_hashes = {file.filename: file.sha256 for file in before.installed if file.sha256}
    hashed = [file for file in now.installed if file.sha256]
    return [file.filename for file in hashed if old_hashes.get(file.filename, file.sha256) != file.sha256]
