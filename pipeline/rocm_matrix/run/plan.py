"""What a run sets out to do: which cells this host can run, and which GPUs must get a verdict."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.supervise.devices import ANY
from rocm_matrix.host.detect import host_targets
from rocm_matrix.host.facts import describe_host
from rocm_matrix.host.findings.release import needs_missing_rocm
from rocm_matrix.host.visibility import VISIBILITY, is_override, override_target
from rocm_matrix.matrix.cell import ENV, NO_RELEASE, Cell, cell_id, is_amd
from rocm_matrix.matrix.platforms import host_os
from rocm_matrix.results.host import Gpu
from rocm_matrix.results.settings import settings_in
from rocm_matrix.results.types import RUN_ACTIONS, UNKNOWN_GPU, CellResult, Scope, mark_incomplete, result_for
from rocm_matrix.wheels.installed import Environment


class Plan(NamedTuple):
    #: Each cell's result until it writes its own. That of a skipped cell is final.
    cells: Sequence[CellResult]
    #: The targets without whose verdict the run has none.
    wanted: Sequence[str]


def why_not_here(cell: Cell, named: Sequence[str], gpus: Sequence[Gpu]) -> str | None:
    """Say why this host cannot run a cell, or give None. That takes neither the network nor a venv."""
    if cell.os != host_os():
        return f"this host runs {host_os()}, not {cell.os}"
    present = list(dict.fromkeys(gpu.gfx for gpu in gpus))
    # A target that was looked up by PCI id or product name is not the host's own word, so the user's overrules it.
    unsure = any(gpu.gfx is None or gpu.source in ("pci", "adapter") for gpu in gpus)
    if not is_amd(cell.gfx) or cell.gfx in present or (unsure and cell.gfx in named):
        return None
    if None in present:
        return "this host has a GPU whose target is unknown; name it with --gfx"
    if not present:
        return "this host has no AMD GPU"
    reason = f"this host has only {', '.join(map(str, present))}"
    if any(override_target({**os.environ, **cell.env}, gpu) == cell.gfx for gpu in gpus):
        reason += ", whose own cell runs under the override"
    return reason


def why_not_by_default(cell: Cell, job: Job) -> str | None:
    """Say why a cell that nobody asked for by name is left out, although the host has its GPU."""
    if cell.by_default and needs_missing_rocm(describe_host(job.cache, job.variables), cell):
        return f"these wheels need a system ROCm {cell.rocm}, and this host has none"
    return None


def environment_cells(environment: Environment, named: Sequence[str], gpus: Sequence[Gpu]) -> list[Cell]:
    """Make the cells that check a user's environment: one per named or detected target, else one for any device."""
    # Where the user has hidden GPUs, torch picks the device. But under an override it cannot name the real target.
    torch_picks = any(name in os.environ for name in VISIBILITY) and not any(map(is_override, os.environ))
    targets = named
    if not targets and not torch_picks:
        targets = host_targets(gpus)
    cells = []
    for gfx in targets or [ANY]:
        gfx_in_id = "" if gfx == ANY else gfx
        name = cell_id(NO_RELEASE, ENV, gfx_in_id, host_os(), environment.python, None, None)
        cells.append(Cell(id=name, rocm=NO_RELEASE, channel=ENV, gfx=gfx, os=host_os(), python=environment.python))
    return cells


def planned_result(cell: Cell, job: Job, skip: str | None) -> CellResult:
    """Make the result that stands for a cell until it writes its own. `skip` says why it will not run."""
    result = result_for(cell, "skipped", skip or "")
    if skip is None:
        result = mark_incomplete(result, "not-reached")
    if skip is None and job.action in RUN_ACTIONS:  # `--resume` tells by these whether the settings have changed.
        result = replace(result, settings=settings_in(job.variables | cell.env, named=cell.env.keys() - {"PATH"}))
    scope = Scope.of(job.checking) if job.action in RUN_ACTIONS else None
    return replace(
        result,
        finished=skip is not None,
        action=job.action,
        run=job.run,
        suite=str(scope) if scope else None,
        scope=scope,
        matrix_sha256=job.matrix.sha256 or None,
        rerun=_rerun_command(cell, job),
    )


def _rerun_command(cell: Cell, job: Job) -> tuple[str, ...]:
    words = ["rocm-matrix", job.action, *job.arguments]
    if cell.channel != ENV:
        words += ["--cell", cell.id]
    elif cell.gfx in job.named:
        words += ["--gfx", cell.gfx]
    words += ["--out", "rerun"]  # A folder of its own, or it would replace the report that shows it.
    if job.mode == "check-program":
        words += ["--", *job.command]
    return tuple(words)


def wanted_gpus(cells: Sequence[Cell], named: Sequence[str], gpus: Sequence[Gpu]) -> tuple[str, ...]:
    """List the targets without whose verdict the run has none. The CPU cell cannot stand in for them."""
    if any(map(is_amd, named)):
        return tuple(named)
    selected = {cell.gfx for cell in cells}
    if not any(map(is_amd, selected)) and selected:
        return tuple(named)
    detected = host_targets(gpus)
    # A selection that leaves out one of two GPUs does so on purpose. One that misses every GPU tests nothing.
    wanted = [gfx for gfx in detected if gfx in selected] or detected
    unknown = [UNKNOWN_GPU] if not detected and gpus else []
    return (*named, *wanted, *unknown)
