"""A lock per GPU, so that cells take turns on it, and the run's list of GPUs that have stopped answering."""

from __future__ import annotations

import contextlib
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import filelock

from rocm_matrix.cell.supervise.devices import visibility_entry
from rocm_matrix.host.visibility import ROCR_VISIBLE
from rocm_matrix.results.types import Device
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.files import private_temporary_folder, short_digest, write_atomically
from rocm_matrix.util.interrupt import locked, pause, try_lock

_POLL_SECONDS = 0.1


class GpuLocks:
    def __init__(self, scratch: Path, env: Mapping[str, str], say: Callable[[str], None]) -> None:
        """`scratch` lives as long as the run. `env` has the variables under which the devices were listed."""
        self._scratch = scratch
        self._env = env
        self._say = say

    @contextlib.contextmanager
    def any_of(self, devices: Sequence[Device]) -> Iterator[Device]:
        """Hold the first device that is free, so that parallel cells spread over the host's GPUs."""
        taken = self._try_each(devices)
        if taken is None:
            self._say(f"waiting for {devices[0].name}, which another cell is using")
        while taken is None:
            pause(_POLL_SECONDS)
            taken = self._try_each(devices)
        device, lock = taken
        try:
            yield device
        finally:
            lock.release()

    @contextlib.contextmanager
    def all_of(self, devices: Sequence[Device]) -> Iterator[None]:
        """Hold all of the devices."""
        paths = {self._lock_file(device) for device in devices}
        with contextlib.ExitStack() as stack:
            for path in sorted(paths):  # One order for everybody, or two cells could deadlock.
                stack.enter_context(locked(path, lambda: self._say("waiting for the other GPUs")))
            yield

    def is_dead(self, device: Device) -> bool:
        return self._dead_marker(device).exists()

    def mark_dead(self, device: Device, reason: str) -> None:
        """Keep every cell of this run off the device. Call it while holding the device."""
        write_atomically(self._dead_marker(device), reason)

    def _try_each(self, devices: Sequence[Device]) -> tuple[Device, filelock.BaseFileLock] | None:
        for device in devices:
            lock = try_lock(self._lock_file(device))
            if lock is None:
                continue
            if not self.is_dead(device):  # Asked with the lock held: its last user may have found out just now.
                return device, lock
            lock.release()
        if all(self.is_dead(device) for device in devices):
            reason = self._dead_marker(devices[0]).read_text(encoding="utf-8")
            raise NoVerdict(f"the GPU stopped answering earlier in this run, so it is not used any more ({reason})")
        return None

    def _key(self, device: Device) -> str:
        """Name a GPU alike for all builds. They differ in what they tell of it, but most agree on its PCI address."""
        position = f"{self._env.get(ROCR_VISIBLE, '')}/{visibility_entry(device, self._env)}"
        address = (device.identity or position).split()[0]
        return short_digest(f"{socket.gethostname()} {address}")

    def _lock_file(self, device: Device) -> Path:
        return _lock_folder() / f"{self._key(device)}.lock"

    def _dead_marker(self, device: Device) -> Path:
        return self._scratch / "dead" / self._key(device)


def _lock_folder() -> Path:
    """Give the folder that all users and caches of this host share, or a private one if that cannot be written."""
    folder = Path(tempfile.gettempdir()) / "rocm-matrix-gpus"
    with contextlib.suppress(OSError):
        folder.mkdir()
        folder.chmod(0o777)
    if os.access(folder, os.W_OK):
        return folder
    return private_temporary_folder(folder.name)
