"""Finding the checks that go wrong only with MIOpen. Without it, torch convolves, normalises and recurs by itself."""

from __future__ import annotations

from msgspec.structs import replace

from rocm_matrix.cell.device_run import DeviceRun
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.cell.supervise.worker import as_check
from rocm_matrix.environment.startup_hook import CUDNN_SWITCH
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.probe.process import MIOPEN_OFF
from rocm_matrix.probe.registry import CHECKS
from rocm_matrix.results.types import Check


def retest(on_device: DeviceRun) -> None:
    """Mark the checks that pass with MIOpen off, and stop blaming it for the others. All keep their statuses."""
    run = on_device.run
    is_off_already = CUDNN_SWITCH in (run.draft.settings or {})
    if not run.job.retests_without_miopen or is_off_already or not is_amd(on_device.device.gfx):
        return
    suspects = [check.name for check in run.draft.checks if _is_suspect(check)]
    with on_device.supervisor.with_own_worker(MIOPEN_OFF) as without_miopen:
        passing = [name for name in suspects if not _goes_wrong(on_device, without_miopen, name)]
    # A fault that comes and goes may pass by chance, so it must show again with MIOpen.
    cured = {name for name in passing if _goes_wrong(on_device, on_device.supervisor, name)}
    for index, check in enumerate(run.draft.checks):
        if check.name in cured:
            run.draft.checks[index] = replace(check, passes_without_miopen=True)
        elif check.name in suspects and check.name not in passing and check.failure == "wrong":
            run.draft.checks[index] = run.with_diagnosis(replace(check, diagnosis=None), without_miopen=True)


def _is_suspect(check: Check) -> bool:
    """A limit is no reason to give up MIOpen's speed, and a hang is too costly to bring about again."""
    spoils_ordinary_work = check.status in ("failed", "error") and not check.is_limit
    return spoils_ordinary_work and check.name in CHECKS and check.failure != "hung"


def _goes_wrong(on_device: DeviceRun, supervisor: Supervisor, name: str) -> bool:
    with on_device.run.step(f"{name}, to see whether MIOpen is the cause"):
        check = as_check(name, supervisor.run(CHECKS[name]))
        if not supervisor.running:
            on_device.supervisor.require_device()
    return check.status in ("failed", "error")
