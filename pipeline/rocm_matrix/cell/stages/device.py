"""The `device` stage: finding the cell's device among those that torch lists, and seeing that it answers."""

from __future__ import annotations

import platform

from msgspec.structs import replace

from rocm_matrix.cell.device_run import DeviceRun, FoundDevices
from rocm_matrix.cell.state import CellRun, StopCell
from rocm_matrix.cell.supervise import devices
from rocm_matrix.cell.supervise.replies import as_check
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.matrix.cell import CPU, CUDA, ENV
from rocm_matrix.records.results import Check, Device
from rocm_matrix.records.stages import DEVICE


def find(run: CellRun, supervisor: Supervisor, *, needs_gpu: bool) -> FoundDevices:
    """List the devices of the cell's target, or stop the cell. A cell that names none may fall back on the CPU."""
    env = dict(supervisor.env)
    cpu = Device(gfx=CPU, name=f"CPU ({platform.machine()})")
    result = run.result
    if result.gfx == CPU:
        return FoundDevices(matching=(cpu,), listed=(), env=env)

    with run.step(DEVICE):
        reply = supervisor.ask("devices")
    if reply.outcome != "passed":
        run.require(as_check(DEVICE, reply))
    listed = devices.listed_in(reply)
    matching = devices.matching(listed, result.gfx, result.runs_as, run.context.host.gpus)
    if result.gfx == devices.ANY and not matching and not needs_gpu:
        matching = [cpu]
    if not matching:
        absent = devices.absence(listed, result.gfx, result.runs_as, env, strict=result.channel == ENV)
        run.add(replace(absent, output=reply.output))
        raise StopCell
    if result.gfx == devices.ANY:
        run.recorder.update(gfx=matching[0].gfx)
    return FoundDevices(matching=tuple(matching), listed=tuple(listed), env=env)


def confirm(on_device: DeviceRun) -> None:
    """See that the held device answers, in the very process that will run the checks."""
    with on_device.run.step(DEVICE):
        if on_device.device.gfx != CPU:
            _require_others_hidden(on_device)
        check = as_check(DEVICE, on_device.supervisor.ping())
    if check.status == "passed":
        check = replace(check, message=_label(on_device.device))
    on_device.require(check)


def _require_others_hidden(on_device: DeviceRun) -> None:
    reply = on_device.supervisor.ask("devices")
    if reply.outcome != "passed":
        on_device.require(as_check(DEVICE, reply))
    device = on_device.device
    seen = devices.listed_in(reply)
    is_alone = len(seen) == 1 and seen[0].gfx == device.gfx and seen[0].identity == device.identity
    if not is_alone:
        message = f"with all but {device.name} hidden, torch sees {devices.describe(seen) or 'no GPU'}"
        on_device.require(Check(name=DEVICE, status="error", message=message))


def _label(device: Device) -> str:
    if device.gfx == CPU:
        return device.name
    if device.gfx == CUDA:
        return f"{device.name}, which is not an AMD GPU"
    return f"{device.name} ({device.gfx})"
