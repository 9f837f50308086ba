"""The host's memory of which wheel sets have seen its GPUs. It lies in the cache, a small file per set and target."""

from __future__ import annotations

import contextlib
import json
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_matrix.files import short_digest, write_atomically
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.records.check_id import CheckId
from rocm_matrix.records.results import CellResult
from rocm_matrix.records.stages import DEVICE

#: The settings that can change which GPUs the runtime finds.
_RUNTIME_SETTINGS = ("HSA_", "ROCR_", "LD_")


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
    """Identify the bytes under test. An environment that the user made is known only by its torch."""
    if result.lock is None:
        return short_digest(result.packages.get("torch", ""))
    return short_digest(" ".join(file.sha256 or file.url for file in result.lock.wheel_set))


def host_state(result: CellResult) -> str:
    """Identify all that a result knows of why the runtime might find other GPUs at another time."""
    host = result.host
    assert host
    settings = {name: value for name, value in (result.settings or {}).items() if name.startswith(_RUNTIME_SETTINGS)}
    state = (host.kernel, host.driver, host.container, host.gpus, host.env, settings)
    return short_digest(json.dumps(msgspec.to_builtins(state), sort_keys=True))


def load(result: CellResult, cache: Path) -> list[Sighting]:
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
    for sighting in load(result, cache):
        if sighting.wheels == wheels_of(result):
            _save(replace(sighting, lost=time.time()), result, cache)


def _save(sighting: Sighting, result: CellResult, cache: Path) -> None:
    with contextlib.suppress(OSError):  # Without it there is less evidence, and so less blame.
        write_atomically(_folder(result, cache) / f"{sighting.wheels}.json", msgspec.json.encode(sighting))


def _folder(result: CellResult, cache: Path) -> Path:
    assert result.host
    return cache / "sightings" / short_digest(f"{result.host.name} {result.gfx}")
