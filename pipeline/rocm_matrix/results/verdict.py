"""The verdict on a run, which is also its exit code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.results.check_id import SHADOW
from rocm_matrix.results.evidence import passed, ran, tested_targets, why_pass_is_void
from rocm_matrix.results.project import commands_in, ran_no_test
from rocm_matrix.results.standing import Standing, Standings
from rocm_matrix.results.types import UNKNOWN_GPU, CellResult, Results, UntestedGpu, first_problem
from rocm_matrix.results.waivers import is_known

GapKind = Literal[
    "interrupted",
    "program",  # The user's program failed by itself, or made no call that can be compared.
    "errors",
    "not-reached",
    "void-pass",
    "no-tests",  # On a GPU, the project's commands skipped every test, or found none.
    "unknown-gpu",
    "untested-gpus",
    "nothing-verified",
]


class Gap(NamedTuple):
    """What a run left open, so that it has no verdict."""

    kind: GapKind
    cells: Sequence[CellResult] = ()
    gpus: Sequence[UntestedGpu] = ()


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """How the cells of a run ended. The numbers count cells."""

    #: Without those whose failures are all known.
    failed: int
    known: int
    passed: int
    resolved: int
    warned: int
    gap: Gap | None
    ran_on_amd_gpu: bool
    #: The sets that passed, and against which a failure of an earlier run still counts.
    doubted: tuple[Standing, ...]

    @property
    def exit_code(self) -> int:
        if self.failed:
            return 1
        return 3 if self.gap else 0


def verdict(results: Results) -> Verdict:
    """Judge a run."""
    counts = Counter(cell.status for cell in results.cells)
    known = sum(map(is_known, results.cells))
    return Verdict(
        failed=counts["failed"] - known,
        known=known,
        passed=counts["passed"],
        resolved=counts["resolved"],
        warned=sum(any(check.status == "warning" for check in cell.checks) for cell in results.cells),
        gap=find_gap(results),
        ran_on_amd_gpu=any(is_amd(cell.gfx) and ran(cell) for cell in results.cells),
        doubted=_doubted(results),
    )


def _doubted(results: Results) -> tuple[Standing, ...]:
    if not results.earlier_failures:
        return ()
    by_earlier_runs = Standings(replace(results, cells=()))
    standings = [by_earlier_runs.of(cell) for cell in results.cells if passed(cell)]
    return tuple(each for each in standings if not each.passed)


def find_gap(results: Results) -> Gap | None:
    """Find what was left open, whether or not some cell failed."""
    cells_by_gap: dict[GapKind, list[CellResult]] = {
        "interrupted": [cell for cell in results.cells if cell.incomplete == "interrupted"],
        "program": [cell for cell in results.cells if _is_error_of_program(cell)],
        "errors": [cell for cell in results.cells if cell.status == "error"],
        "not-reached": [cell for cell in results.cells if not cell.finished],
        "void-pass": [cell for cell in results.cells if cell.status == "passed" and why_pass_is_void(cell)],
        "no-tests": [cell for cell in results.cells if is_amd(cell.gfx) and _ran_no_test(cell)],
    }
    for kind, cells in cells_by_gap.items():
        if cells:
            return Gap(kind, cells)

    untested = untested_gpus(results)
    if UntestedGpu(gfx=UNKNOWN_GPU) in untested:
        return Gap("unknown-gpu")
    if untested:
        return Gap("untested-gpus", gpus=untested)
    if all(cell.status in ("skipped", "unavailable") for cell in results.cells):
        return Gap("nothing-verified")
    return None


def untested_gpus(results: Results) -> list[UntestedGpu]:
    """List the wanted GPUs on which no cell ran, in one run or in a merge."""
    tested = tested_targets(results.cells)
    if any(map(is_amd, tested)):
        tested.add(UNKNOWN_GPU)
    return [*(UntestedGpu(gfx=gfx) for gfx in results.wanted if gfx not in tested), *results.untested]


def _ran_no_test(cell: CellResult) -> bool:
    commands = [command for command in commands_in(cell) if command.status != "skipped"]
    return bool(commands) and all(command.status == "warning" and ran_no_test(command, cell) for command in commands)


def _is_error_of_program(cell: CellResult) -> bool:
    problem = first_problem(cell.checks)
    return cell.status == "error" and problem is not None and problem.id.name == SHADOW
