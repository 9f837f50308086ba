"""The kinds of fault that a waiver can name, and when a failure is worse than it was before."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.matrix.schema import FaultKind
from rocm_matrix.results.changes import predecessor
from rocm_matrix.results.evidence import CheckIndex, owner
from rocm_matrix.results.project import is_command
from rocm_matrix.results.types import CellResult, Check, Results
from rocm_matrix.util.process import ending_of

#: A wrong value is the worst, since nothing tells the user of it.
_SEVERITY: dict[FaultKind, int] = {
    "warning": 0,
    "feature-lost": 1,
    "raised": 1,
    "failed": 1,
    "crashed": 2,
    "hung": 2,
    "wrong": 3,
}


class Fault(NamedTuple):
    """What a waiver has to name, to excuse one thing that went wrong."""

    check: str
    kind: FaultKind
    #: The milder way in which the check went wrong before.
    worse_than: FaultKind | None = None
    #: For an exception: the kind of its diagnosis.
    diagnosis: str | None = None


def fault_of(check: Check) -> Fault:
    """Return the fault of a check that failed or warned."""
    kind = kind_of(check) or "failed"
    diagnosis = check.diagnosis.kind if check.diagnosis and kind == "raised" else None
    return Fault(check.name, kind, check.worse_than, diagnosis)


def kind_of(check: Check) -> FaultKind | None:
    """Return how a check went wrong, or None if it shows no fault of the wheels."""
    if check.skip_reason == "not-claimed":
        return "feature-lost"
    if check.status == "warning":
        return None if check.warning_reason == "host-fault" else "warning"
    if check.status != "failed":
        return None
    if is_command(check.id):
        exit_status = check.metrics.get("exit_status")
        ending = ending_of(exit_status if isinstance(exit_status, int) else None)
        return ending if ending in ("crashed", "hung") else "failed"
    return check.failure or "failed"


def mark_worse(results: Results, *, baseline: Results | None = None, last_night: Sequence[CellResult] = ()) -> Results:
    """Mark each failure that is worse than in the baseline, on the night before, or in an earlier run of its folder."""
    cells = []
    for now in results.cells:
        before = []
        if now.failures:
            before += [predecessor(now, baseline.cells if baseline else ())]
            before += [predecessor(now, [each for each in last_night if each.id == now.id])]
            before += [each for each in results.earlier_failures if (each.id, owner(each)) == (now.id, owner(now))]
        cells.append(_marked(now, filter(None, before)))
    return replace(results, cells=tuple(cells))


def _marked(now: CellResult, before: Iterable[CellResult]) -> CellResult:
    indexes = [CheckIndex(each) for each in before]
    checks = []
    for check in now.checks:
        if check.status == "failed":
            earlier = [each for index in indexes for each in index.like(check.name)]
            checks.append(replace(check, worse_than=_milder_kind(check, earlier)))
        else:
            checks.append(check)
    return replace(now, checks=tuple(checks))


def _milder_kind(check: Check, earlier: Sequence[Check]) -> FaultKind | None:
    """Return the mildest earlier kind below this one. Earlier marks count, or a second bad night would look normal."""
    kinds = [*map(kind_of, earlier), *(each.worse_than for each in (check, *earlier))]
    severity = _SEVERITY[fault_of(check).kind]
    milder = [kind for kind in kinds if kind and _SEVERITY.get(kind, severity) < severity]
    return min(milder, key=_SEVERITY.__getitem__, default=None)
