"""Whether the results of one cell show what the gate requires of it."""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion

from rocm_matrix.matrix.cell import Cell, Point, is_amd
from rocm_matrix.matrix.schema import Policy
from rocm_matrix.records.check_id import CheckId
from rocm_matrix.records.evidence import owner, ran
from rocm_matrix.records.results import CellResult, Check, is_run
from rocm_matrix.records.stages import STAGES


class Remark(msgspec.Struct, frozen=True, kw_only=True):
    """`blocks` fails the gate, `waived` would have, and `flag` only asks for a look."""

    effect: Literal["blocks", "waived", "flag"]
    #: A cell's id, or a key of the matrix file.
    about: str
    text: str


class Need(NamedTuple):
    point: Point
    level: str = "run"
    checks: tuple[str, ...] = ()


def blocks(about: str, text: str) -> Remark:
    return Remark(effect="blocks", about=about, text=text)


def flag(about: str, text: str) -> Remark:
    return Remark(effect="flag", about=about, text=text)


def judge(need: Need, found: list[CellResult], policy: Policy, now: datetime.datetime) -> Iterator[Remark]:
    name = need.point.id
    audits = [result for result in found if result.action == "audit" and result.status in ("resolved", "failed")]
    evidence = list(filter(ran, found)) + (audits if need.level == "audit" else [])
    for result in found:
        if result.status == "failed":
            yield from _failures(result, policy)
        elif result.status != "passed" and not _beside_the_point(result, need, evidence):
            said = result.reason if result.incomplete == "never-reported" else f"{result.status}: {result.reason}"
            if result.status == "resolved":
                asked = "an audit" if need.level == "audit" else "a run on the device"
                said = f"only resolved, by {result.action}, and the gate needs {asked}"
            yield blocks(name, where(result) + said)
    if not found:
        yield blocks(name, "missing: never reported")
    for result in evidence:
        # An audit vouches for a run only if both saw the same bytes.
        pool = [each for each in (*audits, *evidence) if each is result or _complements(each, result)]
        yield from _required_checks(need, result, [check for each in pool for check in each.checks], policy)
        for text in _doubts(need.point, result, policy, now):
            yield blocks(name, where(result) + text)
        if is_amd(result.gfx) and not any(map(ran, evidence)):
            yield from _audit_alone(result, policy)
        if result.runs_as:
            yield flag(name, f"{where(result)}ran as {result.runs_as}, under HSA_OVERRIDE_GFX_VERSION")
        if not wheel_hashes(result) or not all(wheel_hashes(result).values()):
            yield flag(name, f"{where(result)}not every wheel's hash is on record")


def _beside_the_point(result: CellResult, need: Need, evidence: list[CellResult]) -> bool:
    """One host's pass does not make up for another host's error, unless no run is asked for."""
    return bool(evidence) and (result.status == "resolved" or (need.level == "audit" and result.action != "audit"))


def _complements(other: CellResult, result: CellResult) -> bool:
    return is_run(other) != is_run(result) and _set_hashes(other) == _set_hashes(result) != set()


def _set_hashes(result: CellResult) -> set[str]:
    return {file.sha256 for file in result.lock.wheel_set if file.sha256} if result.lock else set()


def where(result: CellResult) -> str:
    return f"on {owner(result)}: " if result.host else ""


def is_named(check: str, name: str) -> bool:
    return CheckId.parse(name).covers(CheckId.parse(check))


def unless_waived(point: Point, check: str, text: str, policy: Policy) -> Remark:
    for waiver in policy.waive:
        if waiver.matches(point) and is_named(check, waiver.check):
            if CheckId.parse(check).name in STAGES:
                return blocks(point.id, f"{text} (this cannot be waived: no check ran after it)")
            excuse = f"waived until {waiver.expires}: {waiver.reason} {waiver.link}"
            return Remark(effect="waived", about=point.id, text=f"{text} ({excuse})")
    return blocks(point.id, text)


def _told(result: CellResult, check: Check) -> str:
    return f"{where(result)}{check.name} {check.status}: {check.message}".removesuffix(": ")


def _failures(result: CellResult, policy: Policy) -> Iterator[Remark]:
    failing = [check for check in result.checks if check.status == "failed"]
    remarks = [unless_waived(result, check.name, _told(result, check), policy) for check in failing]
    yield from remarks or [blocks(result.id, f"{where(result)}failed: {result.reason}")]
    if remarks and all(remark.effect == "waived" for remark in remarks):
        gaps = [check.name for check in result.checks if check.status == "error" or _cut_off(check)]
        if gaps or not result.finished or result.action == "lock" or (is_run(result) and not result.device):
            lacking = ", ".join(gaps) or "the rest of the cell"
            yield blocks(result.id, f"{where(result)}no outcome for {lacking}; a waiver does not cover that")


def _cut_off(check: Check) -> bool:
    return check.skip_reason == "cut-off"


def _required_checks(need: Need, result: CellResult, checks: list[Check], policy: Policy) -> Iterator[Remark]:
    for name in need.checks:
        matching = [check for check in checks if is_named(check.name, name)]
        if not matching:
            yield blocks(result.id, f"{where(result)}the required check {name} did not run")
        for check in matching:
            text = f"{_told(result, check)} (a required check)"
            if check.status == "warning":
                yield unless_waived(result, check.name, text, policy)
            elif check.status in ("skipped", "error"):
                yield blocks(result.id, text)


def _audit_alone(audit: CellResult, policy: Policy) -> Iterator[Remark]:
    """With no run to decide, an audit must have found torch's code for the target, not merely no fault."""
    check = next((check for check in audit.checks if check.name == "device-code"), None)
    if not check or check.status == "skipped" or (check.diagnosis and check.diagnosis.kind == "audit-unknown"):
        yield blocks(audit.id, f"{where(audit)}the audit could read no device code. Run the cell on its GPU")
    elif check.status == "warning":
        yield unless_waived(audit, check.name, _told(audit, check), policy)


def _doubts(point: Point, result: CellResult, policy: Policy, now: datetime.datetime) -> Iterator[str]:
    """Why a result, whatever its status, is no evidence for this cell."""
    if result.status != "failed" and not result.finished:
        yield "the cell did not finish"
    if result.status == "passed" and result.device and result.device.gfx not in (result.gfx, result.runs_as):
        yield f"ran on {result.device.gfx}, not on {result.gfx}"
    tested = result.lock.packages if result.lock else result.packages
    for package, pin in point.pins.items() if isinstance(point, Cell) else ():
        if package in tested and not _satisfies(tested[package], pin):
            yield f"tested {package} {tested[package]}, but the matrix file pins {pin}"
    if policy.max_age_days is not None:
        try:
            started = msgspec.convert(result.started, datetime.datetime)
        except msgspec.ValidationError:
            yield "the result has no date, so its age is unknown"
            return
        age = (now - started.replace(tzinfo=started.tzinfo or datetime.timezone.utc)) / datetime.timedelta(days=1)
        if age > policy.max_age_days:
            yield f"the result is {age:.1f} days old, and the policy allows {policy.max_age_days:g}"
        elif age < -1:
            yield f"the result is dated {result.started}, in the future. Check that host's clock"


def _satisfies(version: str, pin: str) -> bool:
    version, pin = (text.replace(".lw.", ".") for text in (version, pin))  # A pin may leave out AMD's mark.
    try:
        return SpecifierSet(f"=={pin}").contains(version, prereleases=True)
    except InvalidVersion:
        return False


def wheel_hashes(result: CellResult) -> dict[str, str | None]:
    return {file.filename: file.sha256 for file in result.lock.installed} if result.lock else {}
