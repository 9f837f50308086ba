"""The release gate: a policy applied to results. Whatever is not shown to work holds the release up."""

from __future__ import annotations

import datetime
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import Axes, Policy, Waiver, widened
from rocm_matrix.results.evidence import audited, passed, ran, same_wheels
from rocm_matrix.results.faults import mark_worse
from rocm_matrix.results.gate import inputs, outcomes, release
from rocm_matrix.results.gate.needs import (
    Need,
    absent_values,
    needs_of,
    needs_of_cells,
    unmatched_requirements,
    with_pinned_candidates,
)
from rocm_matrix.results.gate.rulings import Ruling, any_blocks, blocks, flag
from rocm_matrix.results.rates import threshold_of
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.results.verdict import Verdict, verdict
from rocm_matrix.results.waivers import is_known, mark_known_in, valid_waivers


class Gate(msgspec.Struct, frozen=True, kw_only=True):
    """All that results are held against."""

    matrix: Matrix
    #: The matrix file's cells, as the options chose them.
    cells: Sequence[Cell] = ()
    #: Its cells without those options.
    all_cells: Sequence[Cell] = ()
    #: Those options, in words. Empty if none was given.
    narrowed_by: str = ""
    baseline: Results | None = None
    #: Axis values that must each have a result.
    named: Axes = Axes()

    @property
    def policy(self) -> Policy:
        return self.matrix.file.policy or Policy()


class Judgement(msgspec.Struct, frozen=True, kw_only=True):
    """What the gate made of some results."""

    gate: Gate
    now: datetime.datetime
    needs: Sequence[Need]
    rulings: Sequence[Ruling]
    #: The results of the required cells, with the earlier failures that count.
    evidence: Sequence[CellResult]
    #: The verdict on the results as a run.
    verdict: Verdict

    @property
    def passed(self) -> bool:
        return not any_blocks(self.rulings)

    @property
    def tested(self) -> list[CellResult]:
        return [result for result in self.evidence if ran(result) or audited(result)]

    @property
    def left_out(self) -> list[str]:
        """The cells that the file requires, and that the options did not choose."""
        required = {need.cell.id for need in self.needs}
        of_file = needs_of_cells(self.gate.matrix, self.gate.all_cells)
        return [need.cell.id for need in of_file if need.cell.id not in required]

    @property
    def with_other_inputs(self) -> list[str]:
        """The cells to which the options gave other pins or variables than the file does."""
        in_file = {cell.id: (cell.pins, cell.env) for cell in self.gate.all_cells}
        return [cell.id for cell in self.gate.cells if in_file.get(cell.id) not in (None, (cell.pins, cell.env))]


def apply_gate(results: Results, gate: Gate, now: datetime.datetime, proposed: Iterable[Waiver] = ()) -> Judgement:
    """Hold results against a gate, as if its policy also had the `proposed` waivers."""
    matrix = gate.matrix
    waivers = [*valid_waivers(matrix, now.date()), *(widened(waiver, matrix.catalog) for waiver in proposed)]
    results = mark_worse(with_pinned_candidates(results, gate.all_cells or gate.cells), baseline=gate.baseline)
    replaced = [failure for failure in results.earlier_failures if _counts(failure, results.cells, waivers)]
    everything = [*replaced, *results.cells]
    needs = needs_of(matrix, gate.cells, everything)
    required = {need.cell.id: need for need in needs}
    current = _by_cell(results.cells)
    earlier = _by_cell(replaced)

    rulings = [*unmatched_requirements(matrix, gate.cells), *absent_values(gate.named, matrix, results)]
    evidence = []
    for cell_id, need in required.items():
        evidence += [*earlier[cell_id], *current[cell_id]]
        rulings += outcomes.judge_outcomes(need, current[cell_id], earlier[cell_id], waivers)
        rulings += _judge_evidence(need, current[cell_id], gate, waivers, now)
    rulings += release.mixed_builds([result for result in evidence if ran(result) or audited(result)], needs)
    rulings += release.idle_hosts(results, needs)
    rulings += release.stale_waivers(matrix, everything, now.date())
    rulings += release.other_findings(everything, required)
    rulings += release.mixed_origins(evidence, matrix)
    if gate.baseline is None and gate.policy.threshold is not None:
        rulings.append(flag("no-baseline", "policy.threshold"))

    as_a_run = verdict(results)
    if not any_blocks(rulings):  # No required cell is at fault, and yet the results may not amount to a pass.
        if not needs:
            rulings.append(blocks("nothing-required", "results"))
        elif matrix.file.policy is None and as_a_run.gap:
            rulings.append(blocks("left-open", "results", gap=as_a_run.gap))
    return Judgement(gate=gate, now=now, needs=needs, rulings=rulings, evidence=evidence, verdict=as_a_run)


def _counts(failure: CellResult, latest: Sequence[CellResult], waivers: Sequence[Waiver]) -> bool:
    """Say whether to count a replaced failure. A waived one counts only where a pass of the same wheels would hide it.

    Otherwise it would block as another build.
    """
    if not is_known(mark_known_in(failure, waivers)):
        return True
    return any(result.id == failure.id and passed(result) and same_wheels(result, failure) for result in latest)


def _by_cell(results: Iterable[CellResult]) -> defaultdict[str, list[CellResult]]:
    by_id = defaultdict(list)
    for result in results:
        by_id[result.id].append(result)
    return by_id


def _judge_evidence(
    need: Need, found: Sequence[CellResult], gate: Gate, waivers: Sequence[Waiver], now: datetime.datetime
) -> Iterator[Ruling]:
    evidence = outcomes.evidence_for(need, found)
    yield from inputs.judge_inputs(need, evidence, gate.matrix)

    # A run from before an edit of the file cannot supply what the later runs lack.
    up_to_date = [result for result in evidence if not (ran(result) and inputs.omissions(need, result, gate.matrix))]
    evidence = up_to_date or evidence
    yield from outcomes.judge_evidence(need, evidence, found, waivers)
    yield from inputs.judge_gpus(need, evidence, gate.matrix.file.run)
    yield from inputs.judge_hosts(need, evidence, gate.matrix.file.run)
    for result in evidence:
        yield from release.judge_age(result, gate.policy, now)
    if gate.baseline is not None:
        runs = [result for result in evidence if ran(result)]
        yield from outcomes.judge_against_baseline(runs, gate.baseline, threshold_of(gate.policy), waivers)
