"""What a matrix file requires of each cell."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from rocm_matrix.matrix.cell import Cell, Point
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import ALL_AXES, Axes, Requirement, widened
from rocm_matrix.matrix.versions import covers, parse_candidate, read_tag
from rocm_matrix.probe.checks import CHECKS
from rocm_matrix.probe.registry import SUITES
from rocm_matrix.results.evidence import torch_version
from rocm_matrix.results.gate.rulings import Ruling, blocks
from rocm_matrix.results.search import UNREADABLE
from rocm_matrix.results.types import CellResult, Results, Scope
from rocm_matrix.results.waivers import names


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
    #: The hosts that must each have run it, and how many must have.
    hosts: tuple[str, ...] = ()
    host_count: int = 0
    #: The checks that the file's `[run]` asks for.
    scope: Scope = Scope()

    def variants_of(self, name: str) -> list[str]:
        """List the checks that a required name stands for: those of the file's suite that it names."""
        suites = SUITES[: SUITES.index(self.scope.suite) + 1]
        specs = [spec for spec in CHECKS.values() if names(name, spec.name) and spec.suite in suites]
        if self.scope.checks:
            return [spec.name for spec in specs if any(names(chosen, spec.name) for chosen in self.scope.checks)]
        uses = set(self.scope.uses)
        return [spec.name for spec in specs if not uses or not spec.uses or uses & set(spec.uses)]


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
        stated_hosts = [rule.hosts for rule in rules if rule.hosts]
        needs_run = any(rule.level == "run" for rule in rules) or gpus or min_rates or stated_hosts
        host_count = max((hosts for hosts in stated_hosts if isinstance(hosts, int)), default=0)
        if needs_run and not stated_hosts:  # Or a runner that is offline would go unnoticed beside another.
            host_count = len(matrix.file.runners_of(cell))
        yield Need(
            cell=cell,
            level="run" if needs_run else "audit",
            checks=tuple(name for rule in rules for name in rule.checks),
            gpus=gpus,
            min_rates=min_rates,
            pins=cell.pins,
            env=cell.env,
            device_all=cell.device_all,
            hosts=tuple(dict.fromkeys(name for hosts in stated_hosts if isinstance(hosts, tuple) for name in hosts)),
            host_count=host_count,
            scope=Scope.of(matrix.file.run),
        )


def with_pinned_candidates(results: Results, cells: Sequence[Cell]) -> Results:
    """Count a result of `rocm = "10.1"` for the cell of `10.1.0rc2`, if that is the candidate that it tested."""
    ids = {cell.id for cell in cells}
    pinned = [cell for cell in cells if parse_candidate(cell.rocm) is not None]

    def renamed(result: CellResult) -> CellResult:
        fitting = [cell for cell in pinned if result.id not in ids and _stands_for(result, cell)]
        return replace(result, id=fitting[0].id, rocm=fitting[0].rocm) if fitting else result

    return replace(
        results,
        cells=tuple(map(renamed, results.cells)),
        earlier_failures=tuple(map(renamed, results.earlier_failures)),
        earlier_passes=tuple(map(renamed, results.earlier_passes)),
    )


def _stands_for(result: CellResult, cell: Cell) -> bool:
    """An error from before a build was chosen stands for any candidate, since that host has shown nothing."""
    other_fields = [field for field in Point.__struct_fields__ if field not in ("id", "rocm")]
    if not covers(result.rocm, cell.rocm) or any(getattr(result, name) != getattr(cell, name) for name in other_fields):
        return False
    version = torch_version(result)
    if version is None:
        return result.status == "error" and result.incomplete != "never-reported"
    return read_tag(version).candidate == parse_candidate(cell.rocm)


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
