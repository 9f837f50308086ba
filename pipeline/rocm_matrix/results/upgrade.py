"""Bringing stored files up to today's fields, when they are read. No other code asks how old a file is.

Only this module reads the wording of a message. The texts here are those that were stored, so they stay as they are
when today's messages change.
"""

from __future__ import annotations

import re
from typing import TypeVar, cast

from msgspec.structs import replace

from rocm_matrix.matrix.cell import CUDA
from rocm_matrix.probe.checks import CHECKS
from rocm_matrix.probe.registry import SUITES, USES
from rocm_matrix.results.check_id import PROJECT, SHADOW, STAGES, CheckId
from rocm_matrix.results.evidence import ran
from rocm_matrix.results.host import Host
from rocm_matrix.results.project import command_of, with_early_stop
from rocm_matrix.results.settings import chooses_device
from rocm_matrix.results.signoff import SignOff
from rocm_matrix.results.types import (
    UNKNOWN_GPU,
    CellResult,
    Check,
    Device,
    Failure,
    Fitness,
    GpuCount,
    Incomplete,
    ProjectVersion,
    Results,
    Scope,
    SkipReason,
    UntestedGpu,
)

T = TypeVar("T")

_INCOMPLETE_BY_REASON: dict[str, Incomplete] = {
    "not reached": "not-reached",
    "interrupted before it finished": "interrupted",
    "missing: never reported": "never-reported",
}
_MISSING_HARDWARE = "not run: it needs "
_CUT_OFF = ("not run", "not reached")
_FAILURES: dict[Failure, re.Pattern[str]] = {
    "crashed": re.compile(r"crashed with |ended with exit status "),
    "hung": re.compile(r"no answer within "),
    "raised": re.compile(r"\w*(?:Error|Exception|Exit)\w*: "),
}
_REPRO = re.compile(r"reproduce it with (repro-[\w.-]+\.py)")
_UNTESTED_GPU = re.compile(r"(?P<gfx>.+?) of (?:run (?P<run>.*)|one runner|(?P<host>.+))", re.DOTALL)
#: The commas between the names of checks, and those between requirements.
_BETWEEN_CHECKS = re.compile(r",(?![^\[]*\])")
_BETWEEN_REQUIREMENTS = re.compile(r", (?![<>=!~]|[^\[]*\])")


def upgraded(record: T) -> T:
    """Fill in what a stored record lacks. One that has it all, or is of another kind, stays as it is."""
    if isinstance(record, Results):
        return cast(T, _upgrade_results(record))
    if isinstance(record, CellResult):
        return cast(T, upgrade_cell(record))
    if isinstance(record, SignOff):
        evidence = [replace(each, wheel_set=each.wheel_set or tuple(each.wheels)) for each in record.evidence]
        return replace(record, evidence=tuple(evidence))
    return record


def _upgrade_results(results: Results) -> Results:
    """A merge named each untested GPU among the wanted ones, as in `gfx1100 of alpha`."""
    wanted = []
    untested = list(results.untested)
    for text in results.wanted:
        found = _UNTESTED_GPU.fullmatch(text)
        if found is None:
            wanted.append(text)
            continue
        gfx = UNKNOWN_GPU if found["gfx"] == "the unknown GPU" else found["gfx"]
        untested.append(UntestedGpu(gfx=gfx, host=found["host"] or "", run=found["run"] or ""))
    return replace(
        results,
        cells=tuple(map(upgrade_cell, results.cells)),
        earlier_failures=tuple(map(upgrade_cell, results.earlier_failures)),
        wanted=tuple(wanted),
        untested=tuple(untested),
    )


def upgrade_cell(cell: CellResult) -> CellResult:
    """Return the result with the typed fields that its other fields imply."""
    cell = replace(
        cell,
        incomplete=cell.incomplete or _INCOMPLETE_BY_REASON.get(cell.reason),
        checks=tuple(map(_upgrade_check, cell.checks)),
        scope=cell.scope or _scope(cell.suite),
    )
    if not cell.uses and ran(cell):
        cell = replace(cell, uses=dict.fromkeys(USES, _fitness(cell)))
    if cell.settings is None and cell.host and cell.device:  # These came into results together with `settings`.
        cell = replace(
            cell,
            gpu_choice=cell.gpu_choice or _gpu_choice(cell.device, cell.host, cell.gfx),
            gpu_count=cell.gpu_count or _gpu_count(cell, cell.host),
            project=cell.project or _project(cell),
        )
    return cell


def _upgrade_check(check: Check) -> Check:
    if check.status == "skipped" and check.skip_reason is None:
        return replace(check, skip_reason=_skip_reason(check))
    if check.status != "failed":
        return check
    if check.id.name == PROJECT:
        return with_early_stop(check)
    repros = check.repros or tuple(dict.fromkeys(_REPRO.findall(check.message)))
    return replace(check, failure=check.failure or _failure(check), repros=repros)


def _skip_reason(check: Check) -> SkipReason:
    if command_of(check.id):
        return "test-skipped"
    if check.message.startswith(_MISSING_HARDWARE):
        return "missing-hardware"
    if check.message.startswith(_CUT_OFF):
        return "cut-off"
    if check.id.name in STAGES:
        return "unavailable"
    return "not-claimed"


def _failure(check: Check) -> Failure | None:
    """A check of the wheels that did not raise, crash or hang gave a wrong value."""
    name = check.id.name
    if name in STAGES or (name != SHADOW and all(spec.base_name != name for spec in CHECKS.values())):
        return None
    return next((failure for failure, start in _FAILURES.items() if start.match(check.message)), "wrong")


def _scope(text: str | None) -> Scope | None:
    if text is None or text == SHADOW:
        return None
    name, _, uses = text.partition(" for ")
    for suite in SUITES:
        if name == suite:
            return Scope(suite=suite, uses=tuple(use for use in USES if use in uses.split(",")))
    return Scope(checks=tuple(_BETWEEN_CHECKS.split(text)))


def _fitness(cell: CellResult) -> Fitness:
    """A result without `uses` speaks for all of them alike."""
    if cell.status == "failed":
        return "broken"
    return "works" if cell.suite in (None, "default", "full") else "untested"


def _gpu_choice(device: Device, host: Host, gfx: str) -> dict[str, str]:
    """The tested GPU's index counts among those that the host's recorded variables left visible."""
    choice = {name: value for name, value in host.env.items() if chooses_device(name)}
    if not device.index:
        is_first_anyway = not host.gpus or host.gpus[0].gfx == gfx
        return {} if is_first_anyway else choice

    lists = [name for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES") if name in choice]
    if not lists:
        name = "CUDA_VISIBLE_DEVICES" if device.gfx == CUDA else "HIP_VISIBLE_DEVICES"
        return choice | {name: str(device.index)}
    entries = choice[lists[0]].split(",")
    entry = entries[device.index].strip() if device.index < len(entries) else str(device.index)
    return choice | {name: entry for name in choice if name != "ROCR_VISIBLE_DEVICES"}


def _gpu_count(cell: CellResult, host: Host) -> GpuCount | None:
    """The checks may show how many GPUs torch saw."""
    seen = len({check.id.gpu for check in cell.checks} - {None})
    if any(check.name == "all-reduce" and check.skip_reason == "missing-hardware" for check in cell.checks):
        seen = 1
    if not seen:
        return None
    on_host = [gpu for gpu in host.gpus if gpu.gfx == cell.gfx]
    expected = sum(gpu.render_access in (None, "ok") for gpu in on_host)
    if any(map(chooses_device, host.env)):
        expected = seen
    return GpuCount(on_host=len(on_host), expected=expected, seen=seen)


def _project(cell: CellResult) -> ProjectVersion | None:
    """The check that installed a project's requirements lists them."""
    for check in cell.checks:
        if check.id == CheckId(PROJECT, "install") and check.status == "passed":
            return ProjectVersion(requirements=tuple(_BETWEEN_REQUIREMENTS.split(check.message)))
    return None
