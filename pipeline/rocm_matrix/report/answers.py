"""The answer that a report leads with: each GPU's best wheel set."""

from __future__ import annotations

from collections.abc import Sequence

from rocm_matrix.analysis.best import Choice, best_per_gpu
from rocm_matrix.matrix.cell import CPU, CUDA, ENV
from rocm_matrix.probe.uses import Use
from rocm_matrix.records.evidence import ran
from rocm_matrix.records.results import Results

_NOT_AMD = {CPU: "the CPU (no ROCm cell ran, so this says nothing of any GPU)", CUDA: "a GPU that is not AMD's"}


def answers(results: Results, uses: Sequence[Use] = ()) -> list[Choice]:
    """Give the choice for each GPU on which a wheel set ran. The CPU is only the control, and gets none."""
    with_sets = {cell.gfx_label for cell in results.cells if ran(cell) and cell.channel != ENV}
    return [choice for choice in best_per_gpu(results, uses) if choice.gfx in with_sets and choice.gfx != CPU]


def subject(choice: Choice) -> str:
    """Name the GPU and the host that a choice is for."""
    gpu = _NOT_AMD.get(choice.gfx, choice.gfx)
    if choice.host:
        return f"{gpu} on {choice.host}"
    return gpu
