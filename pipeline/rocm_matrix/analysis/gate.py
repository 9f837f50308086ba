"""May it ship? A policy applied to results. Whatever is not shown to work holds the release up."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from typing import TypeVar, get_args

import msgspec
from msgspec.structs import replace

from rocm_matrix.analysis.compare import DEFAULT_THRESHOLD, compare
from rocm_matrix.analysis.requirements import (
    Need,
    Remark,
    blocks,
    flag,
    is_named,
    judge,
    unless_waived,
    wheel_hashes,
    where,
)
from rocm_matrix.analysis.verdict import verdict
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.load import Matrix, no_matrix
from rocm_matrix.matrix.schema import AXES, Axes, Policy, Requirement, RunSettings, Suite, Waiver
from rocm_matrix.records.evidence import ran
from rocm_matrix.records.results import SCHEMA, CellResult, Device, Results
from rocm_matrix.records.search import UNREADABLE

A = TypeVar("A", bound=Axes)


class Evidence(msgspec.Struct, frozen=True, kw_only=True):
    """One result that the verdict rests on."""

    cell: str
    level: str
    action: str
    status: str
    suite: str | None = None
    run: str
    started: str | None
    host: str | None
    device: Device | None
    matrix_sha256: str | None
    #: The sha256 of each installed file, by name; None for one that was never fetched.
    wheels: dict[str, str | None]


class SignOff(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    passed: bool
    summary: str
    #: UTC, in ISO 8601.
    signed: str
    matrix: str | None
    matrix_sha256: str | None
    policy: Policy | None
    #: The options that chose the matrix file's cells.
    selection: tuple[str, ...] = ()
    #: The level that each required cell had to reach.
    required: dict[str, str]
    remarks: tuple[Remark, ...]
    evidence: tuple[Evidence, ...]


def qualify(
    results: Results,
    now: datetime.datetime,
    matrix: Matrix | None = None,
    cells: Sequence[Cell] = (),
    baseline: Results | None = None,
    named: Axes | None = None,
) -> SignOff:
    """`cells` are the matrix file's, and count only if it has a policy. Each `named` value must have a result."""
    stated = matrix.file.policy if matrix else None
    policy = _widened(stated, matrix) if matrix and stated else Policy()
    found: dict[str, list[CellResult]] = {}
    for result in results.cells:
        found.setdefault(result.id, []).append(result)
    needs = list(_needs(policy, cells)) if stated else [Need(together[0]) for together in found.values()]
    required = {need.point.id: need.level for need in needs}
    live = replace(policy, waive=tuple(waiver for waiver in policy.waive if waiver.expires >= now.date()))
    remarks = [*_unmatched(stated, matrix, cells)] if matrix and stated else []
    remarks += _absent(results, named or Axes(), matrix or no_matrix())
    for need in needs:
        remarks += judge(need, found.get(need.point.id, []), live, now)
    remarks += _reduced(results, required, matrix.file.run if matrix and stated else RunSettings())
    remarks += _waiver_remarks(policy, results, now.date())
    remarks += _slowdowns(results, baseline, live, required)
    remarks += _beside(results, required, matrix)
    code, summary = verdict(results)
    if not needs or (not stated and code and not any(remark.effect == "blocks" for remark in remarks)):
        remarks.append(blocks("results", summary if needs else "no cell is required, so nothing was shown"))
    remarks = list(dict.fromkeys(remarks))
    return SignOff(
        passed=not any(remark.effect == "blocks" for remark in remarks),
        summary=_summary(remarks, required, summary),
        signed=now.strftime("%Y-%m-%dT%H:%M:%SZ"),
        matrix=matrix.name if matrix else None,
        matrix_sha256=matrix.sha256 if matrix else None,
        policy=stated,
        required=required,
        remarks=tuple(remarks),
        evidence=tuple(_evidence(result, level) for name, level in required.items() for result in found.get(name, ())),
    )


def _summary(remarks: list[Remark], required: dict[str, str], of_results: str) -> str:
    blocking, waived = (sum(remark.effect == effect for remark in remarks) for effect in ("blocks", "waived"))
    if blocking:
        return f"Not qualified: {blocking} blocking. Required cells: {len(required)}."
    audited = sum(level == "audit" for level in required.values())
    caveat = "".join(of_results.partition(" No ROCm cell")[1:])
    return f"Qualified. Required cells: {len(required) - audited} run, {audited} by audit. Waived: {waived}.{caveat}"


def _widen(pattern: A, matrix: Matrix) -> A:
    """`stable` also names the multi-arch cells that it stands for."""
    later = [matrix.catalog.channels[name].continues_as for name in pattern.channel]
    return replace(pattern, channel=(*pattern.channel, *filter(None, later)))


def _widened(policy: Policy, matrix: Matrix) -> Policy:
    require = tuple(_widen(pattern, matrix) for pattern in policy.require)
    return replace(policy, require=require, waive=tuple(_widen(pattern, matrix) for pattern in policy.waive))


def _needs(policy: Policy, cells: Sequence[Cell]) -> Iterator[Need]:
    for cell in cells:
        if rules := [rule for rule in policy.require or [Requirement()] if rule.matches(cell)]:
            level = "run" if any(rule.level == "run" for rule in rules) else "audit"
            yield Need(cell, level, tuple(name for rule in rules for name in rule.checks))


def _unmatched(policy: Policy, matrix: Matrix, cells: Sequence[Cell]) -> Iterator[Remark]:
    """Value by value, or a target that the matrix lacks would hide behind one that it has."""
    for position, rule in enumerate(policy.require):
        for axis in AXES:
            for value in getattr(rule, axis):
                if not any(map(_widen(replace(rule, **{axis: (value,)}), matrix).matches, cells)):
                    text = f"matches no cell with {axis} {value}. Add one to the matrix, or change the pattern"
                    yield blocks(f"policy.require[{position}]", text)


def _reduced(results: Results, required: dict[str, str], asked: RunSettings) -> Iterator[Remark]:
    """A pass of fewer checks blocks where the matrix file names its suite or checks, and is worth a look elsewhere."""
    suites = get_args(Suite)
    for name in (name for name, level in required.items() if level == "run"):
        scopes = {result.suite or asked.scope for result in results.cells if result.id == name and ran(result)}
        enough = {asked.scope, *suites[suites.index(asked.suite or "default") :]}
        if scopes and not scopes & enough:
            text = f"only {' and '.join(sorted(scopes))} ran, not {asked.scope}"
            yield blocks(name, f"{text}, as [run] asks") if asked.suite or asked.checks else flag(name, text)


def _absent(results: Results, options: Axes, matrix: Matrix) -> Iterator[Remark]:
    for axis in AXES:
        for value in getattr(options, axis):
            if not any(map(_widen(replace(options, **{axis: (value,)}), matrix).matches, results.cells)):
                yield blocks(f"--{axis}", f"no result has {axis} {value}")


def _waiver_remarks(policy: Policy, results: Results, today: datetime.date) -> Iterator[Remark]:
    for position, waiver in enumerate(policy.waive):
        key, statuses = f"policy.waive[{position}]", _statuses(waiver, results)
        if waiver.expires < today:
            yield blocks(key, f"the waiver of {waiver.check} expired on {waiver.expires}. Renew or remove it")
        elif not statuses:
            yield flag(key, f"no result has the waived check {waiver.check}. Check its name and its cells")
        elif passing := [name for name, seen in statuses.items() if seen == {"passed"}]:
            yield flag(key, f"{waiver.check} now passes in {', '.join(passing)}. Narrow or remove the waiver")


def _statuses(waiver: Waiver, results: Results) -> dict[str, set[str]]:
    statuses: dict[str, set[str]] = {}
    for result in filter(waiver.matches, results.cells):
        for check in result.checks:
            if is_named(check.name, waiver.check) and check.status != "skipped":
                # A benchmark passes however slow it is, so that says nothing of its waiver.
                statuses.setdefault(result.id, set()).add("measured" if check.benchmark else check.status)
    return statuses


def _slowdowns(results: Results, baseline: Results | None, policy: Policy, needed: dict[str, str]) -> Iterator[Remark]:
    if baseline is None:
        if policy.threshold is not None:
            yield flag("policy.threshold", "there is no baseline, so speed was not judged")
        return
    runs = {cell.id: cell for cell in results.cells if cell.id in needed and ran(cell)}
    old, new = (
        replace(each, cells=tuple(cell for cell in each.cells if cell.id in runs and ran(cell)))
        for each in (baseline, results)
    )
    comparison = compare(old, new, DEFAULT_THRESHOLD if policy.threshold is None else policy.threshold)
    for change in comparison.changes:
        if change.kind == "slower" and change.check:
            text = f"on {change.host}: {change.check} is slower than the baseline: {change.detail}"
            yield unless_waived(runs[change.cell], change.check, text, policy)
        elif change.kind == "not-compared":
            yield flag(change.cell, f"against the baseline: {change.check or ''} {change.detail}".replace("  ", " "))
    if not comparison.benchmarks_compared:
        yield blocks("policy.baseline", "no benchmark could be compared. It takes the same cell, host and device")


def _beside(results: Results, required: dict[str, str], matrix: Matrix | None) -> Iterator[Remark]:
    """What the required cells alone do not tell."""
    for result in results.cells:
        if result.id in required:
            warned = [check.name for check in result.checks if check.status == "warning"]
            if warned:
                yield flag(result.id, f"{where(result)}warning from {', '.join(warned)}")
        elif result.channel == UNREADABLE:  # It may have held a required cell's failure.
            yield blocks("results", result.reason)
        elif result.status in ("failed", "error"):
            yield flag(result.id, f"{where(result)}{result.status}, but not required: {result.reason}")
    others = {cell.matrix_sha256 for cell in results.cells if cell.id in required} - {None}
    if matrix and others - {matrix.sha256}:  # Adding a waiver changes the file, so this cannot block.
        yield flag("matrix", "some results come from another matrix file, or another version of this one")


def _evidence(result: CellResult, level: str) -> Evidence:
    same = {field: getattr(result, field) for field in ("action", "status", "suite", "run", "started", "device")}
    host = result.host.name if result.host else None
    return Evidence(
        cell=result.id, level=level, host=host, matrix_sha256=result.matrix_sha256, wheels=wheel_hashes(result), **same
    )
