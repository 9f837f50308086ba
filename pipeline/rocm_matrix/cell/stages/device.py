"""The `device` stage: finding the cell's GPUs, seeing that each answers, and naming one that is unlike the others."""

from __future__ import annotations

import platform
import statistics
from collections.abc import Iterable, Iterator, Mapping

import msgspec
from msgspec.structs import replace

from rocm_matrix.cell import unseen_gpu
from rocm_matrix.cell.device_run import DeviceRun, FoundDevices
from rocm_matrix.cell.stages import host, wsl
from rocm_matrix.cell.state import CellRun, StopCell
from rocm_matrix.cell.supervise import devices
from rocm_matrix.cell.supervise.devices import gpu_choice
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.cell.supervise.worker import as_check
from rocm_matrix.environment.workarounds import has_unusable_workarounds
from rocm_matrix.matrix.cell import CPU, CUDA, is_amd
from rocm_matrix.results.check_id import DEVICE
from rocm_matrix.results.types import Check, Device, Diagnosis
from rocm_matrix.results.workarounds import Workaround
from rocm_matrix.util.files import short_digest

_ODD_ONE_OUT = "odd-one-out"
# Equal GPUs differ by a few percent through their cooling and their silicon.
_SLOW = 0.85
_ODD_GPU = Diagnosis(
    kind="odd-gpu",
    cause="The same wheels behave differently on GPUs of one target, so the cause is that GPU, its slot or its load.",
    fix="Check that GPU's temperature, power cap, PCIe link and other users, then run again on it alone.",
)


def find(run: CellRun, supervisor: Supervisor, *, needs_gpu: bool) -> FoundDevices:
    """List the devices of the cell's target, or stop the cell. A cell that names none may fall back on the CPU."""
    if run.draft.gfx == CPU:
        return _only_the_cpu(supervisor)

    with run.step(DEVICE):
        reply = supervisor.ask("devices")
        if needs_gpu and run.host.wsl and not devices.listed_in(reply):
            reply = wsl.try_remedies(run, supervisor) or reply
    if reply.outcome != "passed":
        run.require(as_check(DEVICE, reply))
    listed = devices.listed_in(reply)
    matching = devices.matching(listed, run.draft.gfx, run.draft.runs_as, run.host)
    if run.draft.gfx == devices.ANY and matching:
        run.draft.gfx = matching[0].gfx
    elif run.draft.gfx == devices.ANY and not needs_gpu:
        run.draft.gfx = CPU
        return _only_the_cpu(supervisor)

    run.draft.gpu_count = devices.count(matching, run.draft.gfx, run.host)
    if not matching:
        absent = unseen_gpu.describe(run.result, listed, run.job.cache)
        run.add(replace(absent, output=reply.output))
        raise StopCell
    if is_amd(run.draft.gfx):  # The environment's own start-up files may have switched the emulator on.
        host.apply_findings(run, host.emulator_findings(run.draft.settings or {}))
    found = FoundDevices(matching=tuple(matching), listed=tuple(listed), env=dict(supervisor.env))
    run.draft.gpu_choice = gpu_choice(matching, found.env, run.host.gpus, run.draft.gfx)
    _warn_of_missing_gpus(run)
    if run.job.environment:
        _warn_of_integrated_default(run, found)
    return found


def confirm(on_device: DeviceRun) -> None:
    """See that the held device answers, in the very process that will run the checks."""
    with on_device.run.step(DEVICE):
        if on_device.device.gfx != CPU:
            _require_others_hidden(on_device)
        check = as_check(DEVICE, on_device.supervisor.ping())
    if check.status == "passed":
        check = replace(check, message=_label(on_device.device))
    on_device.require(check)
    if on_device.run.job.environment:
        _record_workarounds(on_device)


def _record_workarounds(on_device: DeviceRun) -> None:
    """Record the environment's active workarounds. With any, the result is no evidence of the wheels themselves."""
    draft = on_device.run.draft
    reply = on_device.supervisor.ask("workarounds", device="cpu" if on_device.device.gfx == CPU else "cuda")
    entries = reply.values.get("workarounds")
    if entries and not draft.workarounds:
        draft.workarounds = msgspec.convert(entries, tuple[Workaround, ...])
        draft.installed = draft.installed and short_digest(f"{draft.installed} {entries}")
    elif has_unusable_workarounds(on_device.run.environment, draft.workarounds) and not on_device.run.job.quiet:
        on_device.run.note("Its workarounds are off: they are skipped, damaged, or for another torch or GPU.")


def _only_the_cpu(supervisor: Supervisor) -> FoundDevices:
    cpu = Device(gfx=CPU, name=f"CPU ({platform.machine()})")
    return FoundDevices(matching=(cpu,), listed=(), env=dict(supervisor.env))


def _warn_of_missing_gpus(run: CellRun) -> None:
    count = run.draft.gpu_count
    if count is None or not count.unexplained:
        return
    message = f"torch sees {count.seen} of the {count.expected} {run.draft.gfx} GPUs that nothing hides from it"
    diagnosis = Diagnosis(
        kind="gpu-not-found",
        cause="The runtime left out some of the GPUs that the host lists. The checks say nothing about those.",
        fix="Read `sudo dmesg` for amdgpu lines, and compare with another wheel set. Reboot if a GPU has been reset.",
    )
    run.add(Check(name=f"{DEVICE}[count]", status="warning", message=message, diagnosis=diagnosis))


def _warn_of_integrated_default(run: CellRun, found: FoundDevices) -> None:
    """Warn if the user's own programs get the integrated GPU, which the checks do not meet since it is hidden."""
    default = found.listed[0]
    if default in found.matching or not devices.is_integrated(default, found.listed, run.host):
        return
    settings = " and ".join(f"{name}={value}" for name, value in run.draft.gpu_choice.items())
    tested = _label(found.matching[0])
    message = f"a plain `import torch` gets the integrated {_label(default)} as device 0; set {settings} for {tested}"
    diagnosis = Diagnosis(
        kind="igpu-selected",
        cause="The checks ran with the integrated GPU hidden. Your own programs will use it, and it may lack kernels.",
        fix=f"Set {settings} wherever you start them.",
    )
    run.add(Check(name=f"{DEVICE}[default]", status="warning", message=message, diagnosis=diagnosis))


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


def compare_gpus(checks: Iterable[Check]) -> Check:
    """Compare the outcomes and rates of each check between the GPUs."""
    by_name: dict[str, dict[int, Check]] = {}
    gpus = set()
    for check in checks:
        check_id = check.id
        if check_id.gpu is not None:
            gpus.add(check_id.gpu)
            by_name.setdefault(str(check_id.on_gpu(None)), {})[check_id.gpu] = check
    oddities: list[str] = []
    for name, by_gpu in by_name.items():
        oddities.extend(_oddities(name, by_gpu))
    if oddities:
        return Check(name=_ODD_ONE_OUT, status="warning", message="; ".join(oddities), diagnosis=_ODD_GPU)
    return Check(name=_ODD_ONE_OUT, status="passed", message=f"{len(gpus)} GPUs behave alike")


def _oddities(name: str, by_gpu: Mapping[int, Check]) -> Iterator[str]:
    passing = [f"gpu{gpu}" for gpu, check in by_gpu.items() if check.status == "passed"]
    for gpu, check in by_gpu.items():
        if passing and check.status not in ("passed", "skipped"):
            yield f"gpu{gpu} does not pass {name}, unlike {', '.join(passing)}"
            continue
        rate = check.benchmark
        if rate is None:
            continue
        peer_rates = []
        for other_gpu, other in by_gpu.items():
            if other_gpu != gpu and other.benchmark and other.benchmark.work == rate.work:
                peer_rates.append(other.benchmark.median)
        if not peer_rates:
            continue
        usual = statistics.median(peer_rates)
        if max(rate.samples) < _SLOW * usual:
            yield f"gpu{gpu} is {1 - rate.median / usual:.0%} slower than the others in {name}"
