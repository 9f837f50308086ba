"""The waivers that would lift what blocks, each as narrow as its fault."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.matrix.axis_values import read_axis
from rocm_matrix.matrix.cell import NO_SETTINGS, Point
from rocm_matrix.matrix.schema import ALL_AXES, AXES, Axes, FaultKind
from rocm_matrix.results.evidence import CheckIndex, without_gpu
from rocm_matrix.results.faults import kind_of
from rocm_matrix.results.gate import Judgement
from rocm_matrix.results.gate.rulings import Ruling
from rocm_matrix.results.rates import measured_rates, threshold_of
from rocm_matrix.results.types import CellResult
from rocm_matrix.util.errors import UsageError

#: How long a proposed waiver holds.
LIFETIME = datetime.timedelta(days=90)
#: A proposal names the other axes only where the required cells differ in them.
_ALWAYS_NAMED = ("rocm", "channel", "gfx", "os")
#: Leaves room below a noisy rate, without letting it fall to nothing.
_LARGEST_MARGIN = 0.5


class Proposal(NamedTuple):
    """What one waiver should cover."""

    cells: Axes
    check: str
    kinds: tuple[FaultKind, ...]
    #: For a rate: the lowest that is still today's fault, and not a new one.
    min_rate: float | None
    #: One of the rulings that it lifts, to take the reason from.
    example: Ruling
    #: For exceptions: the kinds of their diagnoses, with None for one that has none.
    diagnoses: tuple[str | None, ...] = ()


def waivable(judgement: Judgement) -> list[Ruling]:
    """List the rulings that block, and that a waiver could lift."""
    return [ruling for ruling in judgement.rulings if ruling.effect == "blocks" and ruling.fault]


def propose(judgement: Judgement) -> list[Proposal]:
    """Return the proposals for all that can be waived. None covers a cell or a kind of fault that did not block."""
    required = [need.cell for need in judgement.needs]
    axes = [axis for axis in ALL_AXES if axis in _ALWAYS_NAMED or len({_value(cell, axis) for cell in required}) > 1]
    by_cell_and_check: dict[tuple[Axes, str, bool], Proposal] = {}
    for ruling in waivable(judgement):
        proposal = _for_ruling(ruling, axes, judgement)
        key = proposal.cells, proposal.check, proposal.min_rate is None
        by_cell_and_check[key] = _with_both_faults(by_cell_and_check.get(key, proposal), proposal)

    proposals = list(by_cell_and_check.values())
    for axis in axes:
        proposals = _joined_along(axis, proposals)
    return proposals


def _for_ruling(ruling: Ruling, axes: Iterable[str], judgement: Judgement) -> Proposal:
    result, fault = ruling.about, ruling.fault
    assert isinstance(result, CellResult)
    assert fault
    cells = Axes(**{axis: _as_pattern(result, axis, judgement) for axis in axes})
    if fault.kind == "slower":
        rate = measured_rates(result)[fault.check]
        margin = max(threshold_of(judgement.gate.policy) / 100, rate.drift + 2 * rate.spread, 0.01)
        min_rate = float(f"{rate.median * (1 - min(margin, _LARGEST_MARGIN)):.3g}")
        return Proposal(cells, fault.check, (fault.kind,), min_rate, ruling)

    on_every_gpu = without_gpu(fault.check)
    is_on_every_gpu = all(kind_of(check) == fault.kind for check in CheckIndex(result).like(on_every_gpu))
    diagnoses = (fault.diagnosis,) if fault.kind == "raised" else ()
    return Proposal(cells, on_every_gpu if is_on_every_gpu else fault.check, (fault.kind,), None, ruling, diagnoses)


def _value(cell: Point, axis: str) -> str | None:
    return getattr(cell, axis) if axis in AXES else cell.settings_name or NO_SETTINGS


def _as_pattern(cell: Point, axis: str, judgement: Judgement) -> tuple[str, ...]:
    """Return a cell's value on an axis, or nothing if no pattern can name it, as with the CPU cell's release."""
    value = _value(cell, axis)
    if value is None:
        return ()
    if axis not in AXES:
        return (value,)
    try:
        return read_axis(axis, [value], judgement.gate.matrix.catalog, axis, other_targets=None)
    except UsageError:
        return ()


def _with_both_faults(one: Proposal, other: Proposal) -> Proposal:
    """Join the proposals for one check of one cell, which come from several hosts, runs or rules."""
    rates = [rate for rate in (one.min_rate, other.min_rate) if rate is not None]
    kinds = tuple(sorted({*one.kinds, *other.kinds}))
    diagnoses = tuple(dict.fromkeys((*one.diagnoses, *other.diagnoses)))
    return one._replace(kinds=kinds, diagnoses=diagnoses, min_rate=min(rates, default=None))


def _joined_along(axis: str, proposals: Sequence[Proposal]) -> list[Proposal]:
    """Join proposals that differ only in their values on one axis. The result covers the same cells."""
    joined: dict[tuple[object, ...], Proposal] = {}
    for proposal in proposals:
        values = getattr(proposal.cells, axis)
        other_axes = replace(proposal.cells, **{axis: ()})
        key = other_axes, bool(values), proposal.check, proposal.kinds, proposal.diagnoses, proposal.min_rate
        first = joined.get(key, proposal)
        both = tuple(dict.fromkeys((*getattr(first.cells, axis), *values)))
        joined[key] = first._replace(cells=replace(first.cells, **{axis: both}))
    return list(joined.values())
