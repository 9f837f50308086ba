"""A cell's turn on its device: holding the GPU, hiding the others, and recording the checks made there."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise.devices import showing_only
from rocm_matrix.cell.supervise.gpu_locks import GpuLocks
from rocm_matrix.cell.supervise.supervisor import GpuLost, Supervisor
from rocm_matrix.matrix.cell import CPU
from rocm_matrix.probe.context import CheckContext
from rocm_matrix.results.check_id import DEVICE, CheckId
from rocm_matrix.results.types import Check, Device

# gfx10, and the designs that are older than gfx908. gfx909 and gfx90c are such, in spite of their numbers.
_WITHOUT_BFLOAT16 = re.compile(r"gfx([678]..|90[0-79c]|10..)")


class StopDevice(Exception):
    """Nothing more can run on this device. A recorded check says why."""


class FoundDevices(msgspec.Struct, frozen=True, kw_only=True):
    """What torch lists before any GPU is hidden."""

    #: The devices of the cell's target.
    matching: tuple[Device, ...]
    listed: tuple[Device, ...]
    #: The variables under which they were listed.
    env: dict[str, str]


class DeviceRun:
    """The argument of the stages that need the device."""

    def __init__(
        self, run: CellRun, supervisor: Supervisor, found: FoundDevices, data: Path | None, only: Device | None = None
    ) -> None:
        """`data` is a folder of CIFAR-10. With `only`, that GPU is used, and its index joins each check's id."""
        self.run = run
        self.supervisor = supervisor
        self.found = found
        self._data = data
        self._only = only
        self._locks = GpuLocks(run.job.scratch, found.env, run.progress.say)
        self._candidates = [only] if only else list(found.matching)
        self._visible: list[Device] = []

    @property
    def device(self) -> Device:
        """The device that is held, or the first of them."""
        return self._visible[0]

    @property
    def gpu_count(self) -> int:
        """How many GPUs the worker sees."""
        if self.device.gfx == CPU:
            return 0
        return len(self._visible)

    def name_of(self, name: str) -> str:
        """Give the name under which a check is recorded on this device."""
        return name_on_gpu(name, self._only)

    def variables_for(self, gpu_count: int) -> dict[str, str]:
        """Give the variables of a process that is to see only the first so many of the held GPUs."""
        if gpu_count >= len(self._visible):
            return dict(self.supervisor.env)
        return showing_only(self._visible[:gpu_count], self.found.env)

    def add(self, check: Check) -> Check:
        """Record a check that was made on this device."""
        return self.run.add(replace(check, name=self.name_of(check.name)))

    def require(self, check: Check) -> None:
        """Record a check, and give up on the device unless it passed."""
        if self.add(check).status != "passed":
            raise StopDevice

    @contextlib.contextmanager
    def holding_one(self, *, timed: bool = True) -> Iterator[None]:
        """Hold one device, the same on each call. Work on the CPU waits for its turn only if it is `timed`."""
        first = self._candidates[0]
        if self._only and self._locks.is_dead(first):
            self.require(Check(name=DEVICE, status="error", message="the GPU stopped answering earlier"))
        turn: contextlib.AbstractContextManager[Device] = self._locks.any_of(self._candidates)
        if first.gfx == CPU and not timed:
            turn = contextlib.nullcontext(first)
        with turn as device:
            self._candidates = [device]
            self.run.draft.device = self.run.draft.device or device
            with self._using([device]):
                yield

    @contextlib.contextmanager
    def holding_all(self) -> Iterator[None]:
        """Hold every working GPU of the target, with the one that was held before in first place."""
        first = self._candidates[0]
        others = [peer for peer in self.found.matching if peer != first and not self._locks.is_dead(peer)]
        group = [first, *others]
        with self._locks.all_of(group), self._using(group):
            yield

    @contextlib.contextmanager
    def _using(self, visible: Sequence[Device]) -> Iterator[None]:
        """Point the supervisor at these devices, and end its worker before their locks are released."""
        self._visible = list(visible)
        unkillable_before = self.supervisor.unkillable_workers
        try:
            self.supervisor.configure(self._check_context(), self._variables())
            try:
                yield
            except StopDevice:
                self.supervisor.release_device()
                raise
            self.supervisor.release_device()
        except GpuLost as lost:
            self._locks.mark_dead(self.device, str(lost))
            self.add(Check(name="device[recovery]", status="error", message=f"{lost}. It is not used any more."))
            raise StopDevice from None
        if self.supervisor.unkillable_workers > unkillable_before:
            self.run.note("A worker could not be killed, and may stay until a reboot. The GPU still answers.")

    def _check_context(self) -> CheckContext:
        return CheckContext(
            device="cpu" if self.device.gfx == CPU else "cuda",
            data=str(self._data) if self._data else None,
            pin_memory=self.run.job.checking.pin_memory,
            folder=str(self.run.folder),
            native_bfloat16=has_native_bfloat16(self.device.gfx),
        )

    def _variables(self) -> dict[str, str]:
        if self.device.gfx == CPU or len(self.found.listed) == 1:
            return self.found.env
        return showing_only(self._visible, self.found.env)


def name_on_gpu(name: str, gpu: Device | None) -> str:
    """Add a GPU's index to a check's name, if there is a GPU to tell apart."""
    if gpu is None:
        return name
    return str(CheckId.parse(name).on_gpu(gpu.index))


def has_native_bfloat16(gfx: str) -> bool:
    """Say whether a target has bfloat16 instructions. Any device that is not AMD's is held to its build's claim.

    ROCm's `is_bf16_supported()` is true on every GPU, so its own claim cannot be used.
    """
    return _WITHOUT_BFLOAT16.fullmatch(gfx) is None
