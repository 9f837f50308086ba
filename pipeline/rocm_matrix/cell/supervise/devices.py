"""Which of the devices that torch lists are the cell's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rocm_matrix.host.system import VISIBILITY
from rocm_matrix.matrix.cell import CPU, is_amd
from rocm_matrix.records.host import Gpu
from rocm_matrix.records.results import Check, CheckStatus, Device

#: The `gfx` of an existing environment's result until torch has named its device.
ANY = "any"


def matching(listed: Sequence[Device], gfx: str, runs_as: str | None, gpus: Sequence[Gpu]) -> list[Device]:
    if gfx == ANY:
        integrated = {gpu.gfx for gpu in gpus if gpu.integrated}
        best = min(listed, key=lambda device: device.gfx in integrated, default=None)
        return [device for device in listed if best and device.gfx == best.gfx]
    found = [device for device in listed if device.gfx == (runs_as or gfx)]
    if runs_as and len({gpu.gfx for gpu in gpus}) > 1:
        # Under an override every GPU gives the same target, so only its address tells which one it is.
        addresses = {gpu.pci for gpu in gpus if gpu.gfx == gfx and gpu.pci}
        return [device for device in found if (device.identity or "").partition(" ")[0] in addresses]
    return found


def absence(listed: Sequence[Device], gfx: str, runs_as: str | None, env: Mapping[str, str], *, strict: bool) -> Check:
    """The failed `device` check. Unless `strict`, a GPU that the user has hidden says nothing about the wheels."""
    seen = ", ".join(f"{device.name} ({device.gfx})" for device in listed)
    message = f"torch sees no {runs_as or gfx}, only {seen}" if listed else "torch sees no GPU"
    status: CheckStatus = "failed"
    if any(device.gfx == runs_as for device in listed):
        status = "error"
        message = f"under HSA_OVERRIDE_GFX_VERSION, none of {seen} can be told to be the {gfx}"
    elif hiding := [f"{name}={env[name]}" for name in VISIBILITY if name in env]:
        status = "failed" if strict else "error"
        message += f", with {' and '.join(hiding)}"
    if not listed and not is_amd(gfx) and gfx not in (ANY, CPU) and not strict:
        status = "error"  # Nothing detects other makers' GPUs beforehand, so the host may simply have none.
    return Check(name="device", status=status, message=message)
