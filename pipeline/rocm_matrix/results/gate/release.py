"""Rulings on the release as a whole: that it is one build and a recent one, and that its waivers are in order."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence

import msgspec

from rocm_matrix.matrix.cell import LOCAL, is_amd
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import ALL_AXES, Policy, Waiver, widened
from rocm_matrix.matrix.versions import Build, read_tag
from rocm_matrix.results.evidence import build_date, owner, ran, torch_version
from rocm_matrix.results.gate.needs import Need
from rocm_matrix.results.gate.rulings import Ruling, blocks, flag
from rocm_matrix.results.search import UNREADABLE
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.results.waivers import names

_CLOCK_SLACK_DAYS = 1


def judge_age(result: CellResult, policy: Policy, now: datetime.datetime) -> Iterator[Ruling]:
    """Block if a result, or the build that it tested, is older than the policy allows."""
    if policy.max_age_days is not None:
        yield from _age_of_result(result, policy.max_age_days, now)
    if policy.max_build_age_days is None:
        return
    days = build_age_days(result, now)
    if days is None:
        yield flag("build-undated", "policy.max-build-age-days", torch=torch_version(result))
    elif days > policy.max_build_age_days:
        yield blocks("build-too-old", result, torch=torch_version(result), days=days, most=policy.max_build_age_days)


def build_age_days(result: CellResult, now: datetime.datetime) -> int | None:
    """Give the age of a nightly build in whole days."""
    date = build_date(result)
    if date is None:
        return None
    return max((now.date() - date).days, 0)


def _age_of_result(result: CellResult, most_days: float, now: datetime.datetime) -> Iterator[Ruling]:
    try:
        started = msgspec.convert(result.started, datetime.datetime)
    except msgspec.ValidationError:
        yield blocks("result-undated", result)
        return
    if started.tzinfo is None:
        started = started.replace(tzinfo=datetime.timezone.utc)
    days = (now - started) / datetime.timedelta(days=1)
    if days > most_days:
        yield blocks("result-too-old", result, days=days, most=most_days)
    elif days < -_CLOCK_SLACK_DAYS:
        yield blocks("result-from-the-future", result)


def mixed_builds(evidence: Sequence[CellResult], needs: Iterable[Need]) -> Iterator[Ruling]:
    """Block where results that stand for one release tested different builds of it."""
    pinned = {need.cell.id: need.pins.get("torch") for need in needs}
    with_torch = [result for result in evidence if torch_version(result)]
    for release in _grouped(with_torch, lambda result: (result.rocm, result.channel, result.build)):
        about = f"ROCm {release[0].rocm} on {release[0].channel}"
        candidates = [result for result in release if _build(result).stage == "rc"]
        if _differ(candidates, _build):
            yield blocks("mixed-candidates", about, builds=_grouped(candidates, torch_version))
            continue
        # Each OS and each series of torch has builds of its own.
        for alike in _grouped(release, lambda result: (result.os, result.torch, pinned.get(result.id))):
            one_cell_differs = any(_differ(cell, torch_version) for cell in _grouped(alike, lambda result: result.id))
            if one_cell_differs or _differ(alike, _build):
                yield blocks("mixed-builds", about, builds=_grouped(alike, torch_version))
            elif _differ(alike, torch_version):
                yield flag("mixed-versions", about, builds=_grouped(alike, torch_version))
    yield from _rebuilt_files(evidence)


def _rebuilt_files(evidence: Iterable[CellResult]) -> Iterator[Ruling]:
    """Block on a wheel that had other bytes at one time than at another."""
    hashes: dict[tuple[str, str], set[str]] = {}
    for result in evidence:
        for file in result.lock.wheel_set if result.lock else ():
            if not file.sha256:
                continue
            # The indexes of two targets, like the local folders of two hosts, may use one name for different files.
            places = [result.id] if result.channel == LOCAL else [result.id, file.url]
            for place in places:
                hashes.setdefault((file.filename, place), set()).add(file.sha256)
    for (filename, _), seen in hashes.items():
        if len(seen) > 1:
            yield blocks("rebuilt-file", filename)


def _build(result: CellResult) -> Build:
    return read_tag(torch_version(result) or "")


def _differ(results: Iterable[CellResult], key: Callable[[CellResult], Hashable]) -> bool:
    return len(set(map(key, results))) > 1


def _grouped(results: Iterable[CellResult], key: Callable[[CellResult], Hashable]) -> list[list[CellResult]]:
    groups: dict[Hashable, list[CellResult]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return list(groups.values())


def stale_waivers(matrix: Matrix, results: Sequence[CellResult], today: datetime.date) -> Iterator[Ruling]:
    """Block on a waiver that has expired, and point out one that is no longer needed."""
    if matrix.file.policy is None:
        return
    policy = matrix.file.policy
    if policy.waivers and matrix.waivers_sha256 is None:
        yield flag("waivers-file-absent", "policy.waivers", name=policy.waivers)
    inline = len(policy.waive) - matrix.waivers_in_their_file
    for position, waiver in enumerate(policy.waive):
        key = f"policy.waive[{position}]"
        if position >= inline:
            key = f"{policy.waivers}: policy.waive[{position - inline}]"
        passes_in = _whether_it_passes(widened(waiver, matrix.catalog), results)
        passing = [cell_id for cell_id, passes in passes_in.items() if passes]
        if waiver.expires < today:
            if not any(_renews(other, waiver) and other.expires >= today for other in policy.waive):
                yield blocks("waiver-expired", key, name=waiver.check, day=waiver.expires)
        elif not passes_in:
            yield flag("waiver-unmatched", key, name=waiver.check)
        elif passing:
            yield flag("waiver-unneeded", key, name=waiver.check, names=passing)


def _renews(later: Waiver, earlier: Waiver) -> bool:
    """Say whether two waivers are for the same check of the same cells, as when a proposal is appended again."""
    return all(getattr(later, key) == getattr(earlier, key) for key in ("check", *ALL_AXES))


def _whether_it_passes(waiver: Waiver, results: Sequence[CellResult]) -> dict[str, bool]:
    """Say, for each cell that tried the waived check, whether it passed every time."""
    passes_in: dict[str, bool] = {}
    for result in filter(waiver.matches, results):
        for check in result.checks:
            if check.was_tried and names(waiver.check, check.name):
                # A benchmark passes however slow it is, so that says nothing of its waiver.
                passes = check.status == "passed" and check.benchmark is None
                passes_in[result.id] = passes and passes_in.get(result.id, True)
    return passes_in


def other_findings(results: Iterable[CellResult], required: Collection[str]) -> Iterator[Ruling]:
    """Point out warnings, and problems of cells that are not required."""
    for result in results:
        warned = [check.name for check in result.checks if check.status == "warning"]
        if result.channel == UNREADABLE:  # It may have held a required cell's failure.
            yield blocks("unreadable", "results", reason=result.reason)
        elif result.id in required:
            if warned:
                yield flag("warned", result, names=warned)
        elif result.status in ("failed", "error"):
            yield flag("not-required", result)


def idle_hosts(results: Results, needs: Iterable[Need]) -> Iterator[Ruling]:
    """Block on a host that set out to run a required target and tested no GPU, unless it has done so since."""
    required = {need.cell.gfx for need in needs if need.level == "run"}
    on_gpus = [result for result in results.cells if ran(result) and is_amd(result.gfx)]
    for idle in results.idle_runs:
        has_recovered = any(owner(result) == idle.host and result.run > idle.run for result in on_gpus)
        if required.intersection(idle.targets) and not has_recovered:
            yield blocks("host-idle", idle.host or "a host", run=idle.run, reason=idle.reason)


def mixed_origins(evidence: Sequence[CellResult], matrix: Matrix) -> Iterator[Ruling]:
    """Point out evidence from another matrix file, or from several commits of the project."""
    other_files = {result.matrix_sha256 for result in evidence} - {None, matrix.sha256}
    if matrix.sha256 and other_files:  # Adding a waiver changes the file, so this alone cannot block.
        yield flag("other-matrix-file", "matrix")
    commits = {result.project.commit for result in evidence if result.project and result.project.commit}
    if len(commits) > 1:
        yield flag("several-commits", "project", number=len(commits), names=sorted(commits))
