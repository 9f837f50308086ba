"""Whose fault it is that torch does not list a cell's GPU. It is an `error`, unless there is evidence for the wheels'.

The evidence is that another wheel set saw that GPU on this host, in the same state, in this run or just before it.
"""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_matrix.cell.stages.wsl import DXG_DETECTION
from rocm_matrix.cell.status import conclude
from rocm_matrix.cell.supervise import devices
from rocm_matrix.host.findings import why_hidden
from rocm_matrix.host.visibility import describe_variables, visible_gpus
from rocm_matrix.matrix.cell import ENV, is_amd
from rocm_matrix.results import storage
from rocm_matrix.results.check_id import DEVICE, CheckId
from rocm_matrix.results.evidence import torch_version, wheels_digest
from rocm_matrix.results.host import Finding, Host
from rocm_matrix.results.types import CellResult, Check, Device, Diagnosis, Results
from rocm_matrix.util.files import short_digest, write_atomically

#: The metric that marks a `device` check which the host's facts do not explain.
_UNEXPLAINED = "unexplained"
#: A sighting from an earlier run counts for this long. Last night's says little about a runner that is sick today.
_FRESH_SECONDS = 12 * 3600
_NOT_FOUND = "gpu-not-found"
_NO_EVIDENCE = Diagnosis(
    kind=_NOT_FOUND,
    cause="Either the host or the wheels may be at fault: no other wheel set has lately seen this GPU here.",
    fix="Run `rocm-matrix doctor`, and read `sudo dmesg` for amdgpu lines. A run with a second release decides it.",
)
_HOST_CHANGED = Diagnosis(
    kind=_NOT_FOUND,
    cause="The same wheels have seen this GPU here before, so the host or its settings have changed.",
    fix="Run `rocm-matrix doctor`, and reboot. If that does not help, undo the last update of kernel or driver.",
)
_WSL = Diagnosis(
    kind=_NOT_FOUND,
    cause="Under WSL the runtime reaches the GPU only through parts that the host must provide.",
    fix=f"Install AMD's current Windows driver and librocdxg (github.com/ROCm/librocdxg), and set {DXG_DETECTION}=1. "
    "For wheels that bundle ROCm, install ROCm for WSL and remove libhsa-runtime64.so* from torch/lib.",
)
#: The settings that can change which GPUs the runtime finds.
_RUNTIME_SETTINGS = ("HSA_", "ROCR_", "LD_")


def describe(result: CellResult, listed: Sequence[Device], cache: Path) -> Check:
    """Make the `device` check of a cell whose GPU is not among the listed devices."""
    host = result.host
    assert host
    check = Check(name=DEVICE, status="error", message=_what_torch_sees(result, listed, host))
    if any(device.gfx == (result.runs_as or result.gfx) for device in listed) and not _hiding(result, host):
        message = f"under an override, none of {devices.describe(listed)} can be identified as the {result.gfx}"
        fix = "Unset HSA_OVERRIDE_GFX_VERSION, or show only that GPU with ROCR_VISIBLE_DEVICES."
        return replace(check, message=message, diagnosis=Diagnosis(kind="gfx-override", cause=f"{message}.", fix=fix))
    if not is_amd(result.gfx) and result.gfx != devices.ANY:
        return _of_another_maker(check, result, listed, host)
    finding = _hiding(result, host) or _unmet_need(result, host)
    if finding:
        return replace(check, diagnosis=Diagnosis(kind=finding.kind, cause=finding.message, fix=finding.fix))
    if host.wsl:
        return replace(check, diagnosis=_WSL)
    if describe_variables(host.env) and not _is_let_through(result.gfx, host):
        cause = f"{describe_variables(host.env)} may hide the GPU."
        return replace(check, diagnosis=Diagnosis(kind="visibility-conflict", cause=cause, fix="Unset the variables."))
    record_missed(result, cache)
    return judged(replace(check, metrics={_UNEXPLAINED: True}), result, load_sightings(result, cache), time.time())


def judged(check: Check, result: CellResult, known: Sequence[Sighting], now: float) -> Check:
    """Give the status and the diagnosis that the sightings of the cell's GPU support."""
    if any(sighting.wheels == wheels_of(result) for sighting in known):
        return replace(check, status="error", diagnosis=_HOST_CHANGED)
    witness = _witness(result, known, now)
    if witness is None:
        return replace(check, status="error", diagnosis=_NO_EVIDENCE)
    diagnosis = Diagnosis(
        kind=_NOT_FOUND,
        cause=f"torch {witness.torch} sees this GPU on this host, and these wheels do not.",
        fix="Take the set that sees it. To find the build that broke, run `rocm-matrix bisect`.",
    )
    return replace(check, status="failed", diagnosis=diagnosis)


def settled(results: Results, out: Path, cache: Path) -> Results:
    """Judge each unseen GPU again once all cells of a run have ended, so that their order does not matter."""
    cells = []
    for cell in results.cells:
        revised = _judged_again(cell, cache)
        if revised != cell:
            with contextlib.suppress(OSError):  # The run's own file has it in any case.
                storage.write_json(storage.cell_folder(out, cell.id) / storage.RESULT, revised)
        cells.append(revised)
    return replace(results, cells=tuple(cells))


def _judged_again(result: CellResult, cache: Path) -> CellResult:
    for position, check in enumerate(result.checks):
        if check.name == DEVICE and check.metrics.get(_UNEXPLAINED) and result.finished:
            checks = list(result.checks)
            checks[position] = judged(check, result, load_sightings(result, cache), time.time())
            return conclude(replace(result, checks=tuple(checks)), (), result.status, result.reason)
    return result


def _witness(result: CellResult, known: Sequence[Sighting], now: float) -> Sighting | None:
    """Find a sighting that shows the GPU to be in order. One from before any sign of trouble does not."""
    last_trouble = max((sighting.lost for sighting in known), default=0.0)
    died_in_this_run = any(sighting.left_dead and sighting.run == result.run for sighting in known)
    for sighting in known:
        if sighting.host_state != host_state(result) or died_in_this_run:
            continue
        is_fresh = now - sighting.seen < _FRESH_SECONDS and sighting.seen > last_trouble
        if sighting.run == result.run or is_fresh:
            return sighting
    return None


def _what_torch_sees(result: CellResult, listed: Sequence[Device], host: Host) -> str:
    message = "torch sees no GPU"
    if listed:
        message = f"torch sees no {result.gfx_label}, only {devices.describe(listed)}"
    if describe_variables(host.env):
        message += f", with {describe_variables(host.env)}"
    return message


def _of_another_maker(check: Check, result: CellResult, listed: Sequence[Device], host: Host) -> Check:
    """Judge a GPU that is not AMD's. Nothing detects those, so a host may simply have none, unless the user says so."""
    if describe_variables(host.env) or not (listed or result.channel == ENV):
        return check
    return replace(check, status="failed")


def _hiding(result: CellResult, host: Host) -> Finding | None:
    targets = [gpu.gfx for gpu in host.gpus if gpu.gfx and result.gfx in (gpu.gfx, devices.ANY)]
    return next(filter(None, (why_hidden(host, gfx) for gfx in targets)), None)


def _unmet_need(result: CellResult, host: Host) -> Finding | None:
    """Find something that these wheels need of the host and other wheels may not."""
    kinds = ["windows-driver"]
    if ".lw." in result.packages.get("torch", ""):
        kinds += ["system-rocm", "missing-library"]
    return next((finding for finding in host.findings if finding.kind in kinds), None)


def _is_let_through(gfx: str, host: Host) -> bool:
    """Say whether the variables are known to leave a GPU of the target visible."""
    visible = visible_gpus(host.gpus, host.env) or []
    return any(gpu.gfx == gfx and gpu.source != "adapter" for gpu in visible)


class Sighting(msgspec.Struct, frozen=True, kw_only=True):
    """The last time that one wheel set saw a GPU of one target. Times are seconds since the epoch."""

    wheels: str
    torch: str
    #: Stands for the driver, the firmware and the variables at that time.
    host_state: str
    run: str
    seen: float
    #: When the same set later missed the GPU, or left it dead.
    lost: float = 0.0
    left_dead: bool = False


def wheels_of(result: CellResult) -> str:
    """Name the bytes under test. Where they are not known, the version of torch has to do."""
    return wheels_digest(result) or short_digest(torch_version(result) or "")


def host_state(result: CellResult) -> str:
    """Identify all that a result knows of why the runtime might find other GPUs at another time."""
    host = result.host
    assert host
    settings = {name: value for name, value in (result.settings or {}).items() if name.startswith(_RUNTIME_SETTINGS)}
    state = (host.kernel, host.driver, host.container, host.gpus, host.env, settings)
    return short_digest(json.dumps(msgspec.to_builtins(state), sort_keys=True))


def load_sightings(result: CellResult, cache: Path) -> list[Sighting]:
    """Read the sightings of the result's target on its host. A damaged file is no evidence."""
    sightings = []
    for path in sorted(_folder(result, cache).glob("*.json")):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            sightings.append(msgspec.json.decode(path.read_bytes(), type=Sighting))
    return sightings


def record_seen(result: CellResult, cache: Path) -> None:
    """Remember that the cell's wheels saw their GPU, if they did, and whether it still answered afterwards."""
    if not is_amd(result.gfx) or result.device is None:
        return
    now = time.time()
    sighting = Sighting(
        wheels=wheels_of(result),
        torch=result.packages.get("torch", ""),
        host_state=host_state(result),
        run=result.run,
        seen=now,
    )
    if any(CheckId(DEVICE, "recovery").covers(check.id) for check in result.checks):
        sighting = replace(sighting, lost=now, left_dead=True)
    _save(sighting, result, cache)


def record_missed(result: CellResult, cache: Path) -> None:
    """Remember that the cell's wheels missed the GPU, if they had seen it before."""
    for sighting in load_sightings(result, cache):
        if sighting.wheels == wheels_of(result):
            _save(replace(sighting, lost=time.time()), result, cache)


def _save(sighting: Sighting, result: CellResult, cache: Path) -> None:
    with contextlib.suppress(OSError):  # Without it there is less evidence, and so less blame.
        write_atomically(_folder(result, cache) / f"{sighting.wheels}.json", msgspec.json.encode(sighting))


def _folder(result: CellResult, cache: Path) -> Path:
    assert result.host
    return cache / "sightings" / short_digest(f"{result.gfx} of {result.host.name}")
