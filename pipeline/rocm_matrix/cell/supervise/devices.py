"""Which of the devices that torch lists are the cell's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import msgspec

from rocm_matrix.cell.supervise.replies import Reply
from rocm_matrix.host.system import VISIBILITY
from rocm_matrix.matrix.cell import CPU, is_amd
from rocm_matrix.records.host import Gpu
from rocm_matrix.records.results import Check, CheckStatus, Device
from rocm_matrix.records.stages import DEVICE

#: The `gfx` of an existing environment's result until torch has named its device.
ANY = "any"


def listed_in(reply: Reply) -> list[Device]:
    """Read the worker's answer to `devices`."""
    return msgspec.convert(reply.values.get("devices", []), list[Device])


def describe(listed: Sequence[Device]) -> str:
    return ", ".join(f"{device.name} ({device.gfx})" for device in listed)


def matching(listed: Sequence[Device], gfx: str, runs_as: str | None, gpus: Sequence[Gpu]) -> list[Device]:
    """Pick the devices of the target `gfx`. `gpus` are the host's, as it shows them without torch."""
    if gfx == ANY:
        return _preferring_discrete(listed, gpus)
    of_target = [device for device in listed if device.gfx == (runs_as or gfx)]
    host_is_mixed = len({gpu.gfx for gpu in gpus}) > 1
    if not (runs_as and host_is_mixed):
        return of_target
    # Under an override every GPU gives the same target, so only its address tells which one it is.
    addresses = {gpu.pci for gpu in gpus if gpu.gfx == gfx and gpu.pci}
    return [device for device in of_target if _pci_address(device) in addresses]


def _preferring_discrete(listed: Sequence[Device], gpus: Sequence[Gpu]) -> list[Device]:
    if not listed:
        return []
    integrated_targets = {gpu.gfx for gpu in gpus if gpu.integrated}
    discrete = [device for device in listed if device.gfx not in integrated_targets]
    chosen = (discrete or listed)[0]
    return [device for device in listed if device.gfx == chosen.gfx]


def _pci_address(device: Device) -> str:
    return (device.identity or "").partition(" ")[0]


def absence(listed: Sequence[Device], gfx: str, runs_as: str | None, env: Mapping[str, str], *, strict: bool) -> Check:
    """Make the `device` check of a cell whose GPU torch does not list.

    Unless `strict`, a GPU that the user has hidden says nothing about the wheels.
    """
    if any(device.gfx == runs_as for device in listed):
        message = f"under HSA_OVERRIDE_GFX_VERSION, none of {describe(listed)} can be told to be the {gfx}"
        return Check(name=DEVICE, status="error", message=message)

    message = "torch sees no GPU"
    if listed:
        message = f"torch sees no {runs_as or gfx}, only {describe(listed)}"
    hiding = [f"{name}={env[name]}" for name in VISIBILITY if name in env]
    if hiding:
        message += f", with {' and '.join(hiding)}"

    # Nothing detects other makers' GPUs beforehand, so the host may simply have none.
    may_be_absent = not listed and not is_amd(gfx) and gfx not in (ANY, CPU)
    status: CheckStatus = "failed"
    if not strict and (hiding or may_be_absent):
        status = "error"
    return Check(name=DEVICE, status=status, message=message)
