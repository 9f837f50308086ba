"""Whether the runs of a cell tested the GPUs that they should have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rocm_matrix.analysis.gate.needs import Need
from rocm_matrix.analysis.gate.remarks import Remark, blocks, remark_on
from rocm_matrix.host.visibility import visible_gpus
from rocm_matrix.matrix.schema import RunSettings
from rocm_matrix.records.evidence import ran
from rocm_matrix.records.results import CellResult, GpuCount


def judge_gpus(need: Need, evidence: Sequence[CellResult], asked: RunSettings) -> Iterator[Remark]:
    """Block if torch missed GPUs of a host, or if fewer were tested than the matrix file requires."""
    runs = [result for result in evidence if ran(result)]
    if not runs:
        return
    for result in runs:
        yield from _missing_gpus(result)
    most = max(map(_gpus_tested, runs))
    if most < need.gpus:
        yield blocks(need.cell.id, f"the policy requires {need.gpus} GPUs, and no run tested more than {most}")
    on_several = [result for result in runs if _gpus_seen(result) > 1]
    if asked.each_gpu and on_several and not any(map(_gpus_tested_in_turn, on_several)):
        yield blocks(need.cell.id, "it ran on one of several GPUs, not on each, as [run] asks")


def _missing_gpus(result: CellResult) -> Iterator[Remark]:
    gpus = _gpu_count(result)
    if gpus is None:
        return
    text = f"the host has {gpus.on_host} GPUs of this target, and torch sees {gpus.seen}"
    if gpus.unexplained:
        yield remark_on(result, "blocks", f"{text}. No variable explains that")
    elif gpus.seen < gpus.on_host:
        yield remark_on(result, "flag", f"{text}, as the others are hidden from it")


def _gpu_count(result: CellResult) -> GpuCount | None:
    """Give the recorded count. An older result has none, but its checks may show how many GPUs torch saw."""
    is_older = result.settings is None
    if result.gpu_count or result.host is None or not is_older:
        return result.gpu_count
    seen = _gpus_tested_in_turn(result)
    if any(check.name == "all-reduce" and check.skip_reason == "missing-hardware" for check in result.checks):
        seen = 1
    if not seen:
        return None
    on_host = [gpu for gpu in result.host.gpus if gpu.gfx == result.gfx]
    visible = visible_gpus(result.host.gpus, result.host.env)
    if visible is None:
        return None
    expected = [gpu for gpu in visible if gpu.gfx == result.gfx]
    return GpuCount(on_host=len(on_host), expected=len(expected), seen=seen)


def _gpus_seen(result: CellResult) -> int:
    if result.gpu_count:
        return result.gpu_count.seen
    if result.host:
        return sum(gpu.gfx == result.gfx for gpu in result.host.gpus)
    return 1


def _gpus_tested_in_turn(result: CellResult) -> int:
    return len({check.id.gpu for check in result.checks} - {None})


def _gpus_tested(result: CellResult) -> int:
    """Count the GPUs that ran the checks each in turn, or that passed a check together."""
    counts = [1, _gpus_tested_in_turn(result)]
    for check in result.checks:
        ranks = check.metrics.get("ranks")
        if check.status == "passed" and isinstance(ranks, int):
            counts.append(ranks)
    return max(counts)
