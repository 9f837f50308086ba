"""What a matrix file requires of each cell."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from rocm_matrix.matrix.cell import Cell, Point
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import ALL_AXES, Axes, Requirement, widened
from rocm_matrix.results.gate.rulings import Ruling, blocks
from rocm_matrix.results.search import UNREADABLE
from rocm_matrix.results.types import CellResult, Results


class Need(msgspec.Struct, frozen=True, kw_only=True):
    """What the results of one cell must show."""

    cell: Point
    level: Literal["run", "audit"] = "run"
    checks: tuple[str, ...] = ()
    gpus: int = 0
    min_rates: tuple[tuple[str, float], ...] = ()
    pins: dict[str, str] = {}
    env: dict[str, str] = {}
    device_all: bool = False


def needs_of(matrix: Matrix, cells: Sequence[Cell], results: Iterable[CellResult]) -> list[Need]:
    """List the required cells. Without a policy, those are all of the file's and all among the results."""
    needs = {need.cell.id: need for need in needs_of_cells(matrix, cells)}
    if matrix.file.policy is None:
        for result in results:
            if result.channel != UNREADABLE:
                needs.setdefault(result.id, Need(cell=result, env=matrix.file.matrix.env))
    return list(needs.values())


def needs_of_cells(matrix: Matrix, cells: Iterable[Cell]) -> Iterator[Need]:
    """Apply the `require` patterns to the file's cells. Where patterns overlap, their demands add up."""
    stated = matrix.file.policy.require if matrix.file.policy else ()
    patterns = [widened(pattern, matrix.catalog) for pattern in stated] or [Requirement()]
    for cell in cells:
        rules = [pattern for pattern in patterns if pattern.matches(cell)]
        if not rules:
            continue
        gpus = max(rule.gpus or 0 for rule in rules)
        min_rates = tuple(item for rule in rules for item in rule.min_rates.items())
        needs_run = any(rule.level == "run" for rule in rules) or gpus or min_rates
        yield Need(
            cell=cell,
            level="run" if needs_run else "audit",
            checks=tuple(name for rule in rules for name in rule.checks),
            gpus=gpus,
            min_rates=min_rates,
            pins=cell.pins,
            env=cell.env,
            device_all=cell.device_all,
        )


def unmatched_requirements(matrix: Matrix, cells: Sequence[Cell]) -> Iterator[Ruling]:
    """Block on each value of a `require` pattern that matches no cell."""
    if matrix.file.policy is None:
        return
    for position, pattern in enumerate(matrix.file.policy.require):
        for axis, value in _values_matching_nothing(pattern, matrix, cells):
            yield blocks("pattern-unmatched", f"policy.require[{position}]", axis=axis, value=value)


def absent_values(named: Axes, matrix: Matrix, results: Results) -> Iterator[Ruling]:
    """Block on each value of `--gfx`, `--rocm` and the like that no result has."""
    for axis, value in _values_matching_nothing(named, matrix, results.cells):
        yield blocks("value-absent", f"--{axis}", axis=axis, value=value)


def _values_matching_nothing(pattern: Axes, matrix: Matrix, points: Sequence[Point]) -> Iterator[tuple[str, str]]:
    """Try each value alone, or a target that is missing would hide behind one that is there."""
    for axis in ALL_AXES:
        for value in getattr(pattern, axis):
            one_value = widened(replace(pattern, **{axis: (value,)}), matrix.catalog)
            if not any(map(one_value.matches, points)):
                yield axis, value
