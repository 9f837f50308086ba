"""The release gate: a policy applied to results. Whatever is not shown to work holds the release up."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence

import msgspec

from rocm_matrix.analysis.builds import torch_version
from rocm_matrix.analysis.gate import upkeep
from rocm_matrix.analysis.gate.age import build_age_days, judge_age
from rocm_matrix.analysis.gate.baseline import judge_against_baseline
from rocm_matrix.analysis.gate.cell import evidence_for, judge_evidence, judge_outcomes
from rocm_matrix.analysis.gate.earlier import with_earlier_failures
from rocm_matrix.analysis.gate.gpus import judge_gpus
from rocm_matrix.analysis.gate.inputs import judge_inputs, omissions
from rocm_matrix.analysis.gate.needs import Need, absent_values, needs_of, needs_of_cells, unmatched_requirements
from rocm_matrix.analysis.gate.one_build import mixed_builds, shortened_list
from rocm_matrix.analysis.gate.record import SignOff, signed_result
from rocm_matrix.analysis.gate.remarks import Remark, blocks, count, flag
from rocm_matrix.analysis.rates import threshold_of
from rocm_matrix.analysis.verdict import gpu_caveat, why_no_verdict
from rocm_matrix.analysis.waivers import valid_waivers
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import Axes, Policy
from rocm_matrix.records.evidence import audited, ran
from rocm_matrix.records.results import CellResult, Results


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


def qualify(results: Results, gate: Gate, now: datetime.datetime) -> SignOff:
    """Apply the gate to the results, and make the sign-off."""
    matrix = gate.matrix
    results = with_earlier_failures(results, valid_waivers(matrix, now.date()))
    needs = needs_of(matrix, gate.cells, results)
    required: dict[str, str] = {need.cell.id: need.level for need in needs}
    found: dict[str, list[CellResult]] = {cell_id: [] for cell_id in required}
    for result in results.cells:
        if result.id in found:
            found[result.id].append(result)
    tested = [result for same_cell in found.values() for result in same_cell if ran(result) or audited(result)]

    remarks = list(unmatched_requirements(matrix, gate.cells))
    remarks += absent_values(gate.named, matrix, results)
    for need in needs:
        remarks += _judge_cell(need, found[need.cell.id], gate, now)
    remarks += mixed_builds(tested, needs)
    remarks += upkeep.stale_waivers(matrix, results, now.date())
    remarks += upkeep.other_findings(results, required)
    remarks += upkeep.mixed_origins(results, required, matrix)
    if gate.baseline is None and gate.policy.threshold is not None:
        remarks.append(flag("policy.threshold", "there is no baseline, so speed was not judged"))
    if not count(remarks, "blocks"):
        remarks += _last_doubts(results, needs, gate)
    remarks = list(dict.fromkeys(remarks))

    builds = sorted({_describe_build(result, now) for result in tested if torch_version(result)})
    left_out = [need.cell.id for need in needs_of_cells(matrix, gate.all_cells) if need.cell.id not in required]
    sentences = [_verdict(remarks, needs), _builds(builds), _narrowing(gate, left_out), gpu_caveat(results)]
    return SignOff(
        passed=not count(remarks, "blocks"),
        summary=" ".join(sentence for sentence in sentences if sentence),
        signed=now.strftime("%Y-%m-%dT%H:%M:%SZ"),
        matrix=matrix.name or None,
        matrix_sha256=matrix.sha256 or None,
        policy=matrix.file.policy,
        left_out=tuple(left_out),
        builds=tuple(builds),
        required=required,
        remarks=tuple(remarks),
        evidence=tuple(signed_result(result, required[name]) for name in required for result in found[name]),
    )


def _judge_cell(need: Need, found: Sequence[CellResult], gate: Gate, now: datetime.datetime) -> Iterator[Remark]:
    waivers = valid_waivers(gate.matrix, now.date())
    yield from judge_outcomes(need, found, waivers)
    evidence = evidence_for(need, found)
    yield from judge_inputs(need, evidence, gate.matrix)

    # A run from before an edit of the file cannot supply what the later runs lack.
    current = [result for result in evidence if not (ran(result) and omissions(need, result, gate.matrix))]
    evidence = current or evidence
    yield from judge_evidence(need, evidence, found, waivers)
    yield from judge_gpus(need, evidence, gate.matrix.file.run)
    for result in evidence:
        yield from judge_age(result, gate.policy, now)
    if gate.baseline is not None:
        runs = [result for result in evidence if ran(result)]
        yield from judge_against_baseline(runs, gate.baseline, threshold_of(gate.policy), waivers)


def _last_doubts(results: Results, needs: Sequence[Need], gate: Gate) -> Iterator[Remark]:
    """Block where no required cell is at fault, and yet the results do not amount to a pass."""
    if not needs:
        yield blocks("results", "no cell is required, so nothing was shown")
    elif gate.matrix.file.policy is None:
        left_open = why_no_verdict(results)
        if left_open:
            yield blocks("results", left_open)


def _verdict(remarks: Sequence[Remark], needs: Sequence[Need]) -> str:
    if count(remarks, "blocks"):
        return f"Not qualified: {count(remarks, 'blocks')} blocking. Required cells: {len(needs)}."
    by_audit = sum(need.level == "audit" for need in needs)
    levels = f"{len(needs) - by_audit} run, {by_audit} by audit"
    return f"Qualified. Required cells: {levels}. Waived: {count(remarks, 'waived')}."


def _describe_build(result: CellResult, now: datetime.datetime) -> str:
    build = f"torch {torch_version(result)}"
    days = build_age_days(result, now)
    if days is None:
        return build
    return f"{build} (1 day old)" if days == 1 else f"{build} ({days} days old)"


def _builds(builds: Sequence[str]) -> str | None:
    if not builds:
        return None
    label = "Build" if len(builds) == 1 else "Builds"
    return f"{label}: {shortened_list(builds)}."


def _narrowing(gate: Gate, left_out: Sequence[str]) -> str | None:
    if not gate.narrowed_by:
        return None
    sentence = f"The cells were chosen by {gate.narrowed_by}."
    if left_out:
        sentence = f"Narrowed by {gate.narrowed_by}, which leaves out {shortened_list(left_out)}."
    in_file = {cell.id: cell for cell in gate.all_cells}
    changed = [cell.id for cell in gate.cells if cell.id in in_file and _has_other_inputs(cell, in_file[cell.id])]
    if changed:
        sentence += f" That sets aside the file's pins or variables for {shortened_list(changed)}."
    return sentence


def _has_other_inputs(cell: Cell, other: Cell) -> bool:
    return cell.pins != other.pins or cell.env != other.env
