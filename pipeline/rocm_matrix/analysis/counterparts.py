"""Which earlier result a new one is compared with."""

from __future__ import annotations

from collections.abc import Iterable

from rocm_matrix.analysis.changes import without_gpu
from rocm_matrix.analysis.rates import hardware_difference, measured_rates
from rocm_matrix.analysis.settings import same_settings
from rocm_matrix.records.evidence import has_outcome, owner, ran
from rocm_matrix.records.results import CellResult, is_run
from rocm_matrix.versions.release import parse_release


def is_comparable(before: CellResult, now: CellResult) -> bool:
    """Say whether `before` has an outcome of the same kind: a run for a run, a lock or an audit for either of those."""
    return has_outcome(before) and is_run(before) == is_run(now)


def predecessor(now: CellResult, same_cell: Iterable[CellResult]) -> CellResult | None:
    """Pick the closest of a cell's earlier results: a comparable one, from the same host, and then the latest."""

    def closeness(before: CellResult) -> tuple[object, ...]:
        return is_comparable(before, now), is_run(before) == is_run(now), owner(before) == owner(now), before.run

    return max(same_cell, key=closeness, default=None)


def reference_run(now: CellResult, earlier: Iterable[CellResult]) -> CellResult | None:
    """Pick the earlier run to hold a run's rates and features against.

    It has the same target and OS, and may be another cell: a candidate is compared with the last release.
    """

    def closeness(before: CellResult) -> tuple[object, ...]:
        return (
            _shares_work(before, now),
            before.id == now.id,
            owner(before) == owner(now),
            same_settings(before, now),
            before.torch == now.torch,
            before.python == now.python,
            before.channel == now.channel,
            parse_release(before.release or "") or (),
            before.run,
        )

    candidates = [before for before in earlier if ran(before) and before.gfx == now.gfx and before.os == now.os]
    return max(candidates, key=closeness, default=None)


def _shares_work(before: CellResult, now: CellResult) -> bool:
    if hardware_difference(before, now):
        return False
    return not _work_of(before).isdisjoint(_work_of(now))


def _work_of(result: CellResult) -> set[tuple[str, str]]:
    return {(without_gpu(name), rate.work) for name, rate in measured_rates(result).items()}
