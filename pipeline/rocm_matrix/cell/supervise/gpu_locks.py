"""Picking a cell's GPU, hiding the others, and taking turns on it."""

from __future__ import annotations

import contextlib
import getpass
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from rocm_matrix.errors import NoVerdict
from rocm_matrix.files import short_digest, write_atomically
from rocm_matrix.interrupt import locked, pause, try_lock
from rocm_matrix.records.results import Device

# HIP prefers the first to the second, and aborts if they differ. Both count within ROCR_VISIBLE_DEVICES.
_HIP_LISTS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def _entry(device: Device, env: Mapping[str, str]) -> str:
    """What stands for a device in the visibility list that is already set."""
    lists = _HIP_LISTS[1:] if device.gfx == "cuda" else _HIP_LISTS
    entries = next((env[name].split(",") for name in lists if env.get(name)), [])
    index = device.index or 0
    return entries[index].strip() if index < len(entries) else str(index)


def showing_only(devices: Sequence[Device], env: Mapping[str, str]) -> dict[str, str]:
    return {**env, **dict.fromkeys(_HIP_LISTS, ",".join(_entry(device, env) for device in devices))}


def _lock_folder() -> Path:
    """One for all users and caches of this host. A private one if another user's leaves no room."""
    folder = Path(tempfile.gettempdir()) / "rocm-matrix-gpus"
    with contextlib.suppress(OSError):
        folder.mkdir()
        folder.chmod(0o777)
    return folder if os.access(folder, os.W_OK) else folder.with_name(f"{folder.name}-{getpass.getuser()}")


class GpuLocks:
    """A lock per GPU, and the run's memory of the GPUs that have stopped answering."""

    def __init__(self, scratch: Path, env: Mapping[str, str], say: Callable[[str], None]) -> None:
        self._scratch, self._env, self._say = scratch, env, say

    @contextlib.contextmanager
    def any_of(self, devices: Sequence[Device], *, shared: bool = False) -> Iterator[Device]:
        """The first that is free, so that parallel cells spread over the host's GPUs."""
        if shared:
            yield devices[0]
            return
        told = False
        while True:
            for device in self._living(devices):
                if lock := try_lock(self._lock(device)):
                    try:
                        if self.is_dead(device):  # Its last user may have found that out just now.
                            continue
                        yield device
                        return
                    finally:
                        lock.release()
            if not told:
                told = True
                self._say(f"waiting for {devices[0].name}, which another cell is using")
            pause(0.1)

    @contextlib.contextmanager
    def all_of(self, devices: Sequence[Device]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for path in sorted(set(map(self._lock, devices))):  # One order for everybody, or two cells could deadlock.
                stack.enter_context(locked(path, lambda: self._say("waiting for a second GPU")))
            yield

    def is_dead(self, device: Device) -> bool:
        return self._grave(device).exists()

    def mark_dead(self, device: Device, reason: str) -> None:
        write_atomically(self._grave(device), reason)

    def _living(self, devices: Sequence[Device]) -> list[Device]:
        if living := [device for device in devices if not self.is_dead(device)]:
            return living
        reason = self._grave(devices[0]).read_text(encoding="utf-8")
        raise NoVerdict(f"the GPU stopped answering earlier in this run, so it is not used any more ({reason})")

    def _key(self, device: Device) -> str:
        # Builds differ in what they tell of a GPU. Its PCI address, the first word, is what most agree on.
        place = f"{self._env.get('ROCR_VISIBLE_DEVICES', '')}/{_entry(device, self._env)}"
        return short_digest(f"{socket.gethostname()} {(device.identity or place).split()[0]}")

    def _lock(self, device: Device) -> Path:
        return _lock_folder() / f"{self._key(device)}.lock"

    def _grave(self, device: Device) -> Path:
        return self._scratch / "dead" / self._key(device)
