"""An installed environment's examination: the tag, the device, then the checks."""

from __future__ import annotations

import platform
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_matrix.cell import each_gpu
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.recorder import Journal
from rocm_matrix.cell.stages.tag import Expectation, assert_tag
from rocm_matrix.cell.suite import as_check, select_checks
from rocm_matrix.cell.supervise import devices
from rocm_matrix.cell.supervise.gpu_locks import GpuLocks, showing_only
from rocm_matrix.cell.supervise.supervisor import GpuLost, Supervisor, supervising
from rocm_matrix.cell.variables import Target
from rocm_matrix.matrix.cell import CPU, ENV
from rocm_matrix.probe.registry import CHECKS, Spec
from rocm_matrix.records.results import Check, Device

#: Runs on the held device, before the exit checks. It gets the device's variables and a way to record checks.
OnDevice = Callable[[Device, Mapping[str, str], Callable[[Check], Check]], None]


def examine(
    job: Job, journal: Journal, target: Target, expected: Expectation, data: Path | None, extra: OnDevice | None = None
) -> None:
    """Records every outcome in the journal. `data` is a folder of CIFAR-10."""
    with (
        tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as work,
        supervising(target, Path(work), job.settings.timeout) as supervisor,
    ):
        with journal.busy("tag"):
            tag, right_build = assert_tag(supervisor, expected)
        journal.add(tag)
        if right_build:
            supervisor.check_context = {"data": data and str(data), "pin_memory": job.settings.pin_memory}
            _Examination(job, journal, supervisor, extra).run(rocm=expected.rocm)


class _Examination:
    def __init__(self, job: Job, journal: Journal, supervisor: Supervisor, extra: OnDevice | None) -> None:
        self._job, self._journal, self._supervisor, self._extra = job, journal, supervisor, extra
        self._specs = select_checks(job.settings.suite, job.settings.checks)
        self._env = dict(supervisor.env)
        self._turns = GpuLocks(job.scratch, self._env, journal.say)
        self._listed: list[Device] = []
        #: Per GPU label, which is empty unless each GPU is examined.
        self._made: dict[str, list[Check]] = {}
        self._label = ""

    def run(self, *, rocm: bool) -> None:
        found = self._find_devices(rocm=rocm)
        if self._job.each_gpu and len(found) > 1:
            self._journal.planned = []
            for device in found:
                self._label = f"gpu{device.index}"
                self._journal.planned += [self._name(spec.name) for spec in self._specs]
                if self._turns.is_dead(device):
                    self._add(Check(name="device", status="error", message="the GPU stopped answering earlier"))
                else:
                    self._on_one_of([device], found)
            self._journal.add(each_gpu.odd_one_out(self._made))
        elif found:
            self._on_one_of(found, found)

    def _find_devices(self, *, rocm: bool) -> list[Device]:
        result = self._journal.result
        cpu = Device(gfx=CPU, name=f"CPU ({platform.machine()})")
        if result.gfx == CPU:
            return [cpu]
        with self._journal.busy("device"):
            reply = self._supervisor.ask("devices")
        if reply.outcome != "passed":
            self._journal.add(as_check("device", reply))
            return []
        self._listed = msgspec.convert(reply.values["devices"], list[Device])
        found = devices.matching(self._listed, result.gfx, result.runs_as, result.host.gpus if result.host else ())
        if result.gfx == devices.ANY and (found or not rocm):
            found = found or [cpu]
            self._journal.update(gfx=found[0].gfx)
        elif not found:
            absent = devices.absence(self._listed, result.gfx, result.runs_as, self._env, strict=result.channel == ENV)
            self._journal.add(replace(absent, output=reply.output))
        return found

    def _on_one_of(self, candidates: Sequence[Device], peers: Sequence[Device]) -> None:
        """The checks in three turns, since those that take two GPUs must not wait for one while holding the other."""
        several = [spec for spec in self._specs if 1 < spec.gpus <= len(peers)]
        exits = [spec for spec in self._specs if spec.base_name == "exit"]
        first = [spec for spec in self._specs if spec not in several and spec not in exits]
        # Work on the CPU needs to wait for its turn only if it is timed.
        shared = candidates[0].gfx == CPU and not any(spec.base_name == "bench" for spec in first)
        with self._turns.any_of(candidates, shared=shared) as device:
            self._journal.update(device=self._journal.result.device or device)
            self._show([device])
            if not self._attempt(device, lambda: self._main_turn(device, first, [] if several else exits)):
                return
        if several:
            partner = next((peer for peer in peers if peer != device and not self._turns.is_dead(peer)), None)
            group = [device, partner] if partner else [device]
            with self._turns.all_of(group):
                self._show(group)
                if not self._attempt(device, lambda: self._run_all(several, len(group))):
                    return
            with self._turns.any_of([device]):
                self._show([device])
                self._attempt(device, lambda: self._run_all(exits, 1))

    def _show(self, visible: Sequence[Device]) -> None:
        self._supervisor.check_context["device"] = CPU if visible[0].gfx == CPU else "cuda"
        if visible[0].gfx != CPU and len(self._listed) > 1:
            self._supervisor.use(showing_only(visible, self._env))

    def _attempt(self, device: Device, turn: Callable[[], bool]) -> bool:
        try:
            going_on = turn()
            self._supervisor.close()
        except GpuLost as lost:
            self._turns.mark_dead(device, str(lost))
            self._add(Check(name="device[recovery]", status="error", message=f"{lost}. It is not used any more."))
            return False
        return going_on

    def _main_turn(self, device: Device, first: Sequence[Spec], exits: Sequence[Spec]) -> bool:
        if not self._confirm_device(device):
            return False
        gpus = 0 if device.gfx == CPU else 1
        self._run_all(first, gpus, keep_worker=True)
        if self._extra:
            self._extra(device, self._supervisor.env, self._add)
        return self._run_all(exits, gpus)

    def _confirm_device(self, device: Device) -> bool:
        with self._journal.busy("device"):
            if device.gfx != CPU:
                # Asked again in the very process that runs the checks: the variables must have hidden the others.
                reply = self._supervisor.ask("devices")
                seen = msgspec.convert(reply.values.get("devices", []), list[Device])
                if reply.outcome != "passed":
                    self._add(as_check("device", reply))
                    return False
                if [(each.gfx, each.identity) for each in seen] != [(device.gfx, device.identity)]:
                    names = ", ".join(f"{each.name} ({each.gfx})" for each in seen) or "no GPU"
                    message = f"with all but {device.name} hidden, torch sees {names}"
                    self._add(Check(name="device", status="error", message=message))
                    return False
            check = as_check("device", self._supervisor.run(CHECKS["device"]))
        if check.status == "passed":
            label = {CPU: "", "cuda": ", which is not an AMD GPU"}.get(device.gfx, f" ({device.gfx})")
            check = replace(check, message=device.name + label)
        return self._add(check).status == "passed"

    def _run_all(self, specs: Sequence[Spec], gpus: int, *, keep_worker: bool = False) -> bool:
        for spec in specs:
            if spec.gpus > gpus:
                needs = "a GPU" if spec.gpus == 1 else f"{spec.gpus} GPUs of this target"
                self._add(Check(name=spec.name, status="skipped", message=f"not run: it needs {needs}"))
                continue
            with self._journal.busy(spec.name):
                self._add(as_check(spec.name, self._supervisor.run(spec), advisory=spec.advisory))
                self._journal.save()
                self._supervisor.confirm()
        if self._supervisor.running and not keep_worker:
            # A crash or a hang at a plain exit fails the cell, whether or not `exit` was selected.
            ended = as_check("exit[after-checks]" if CHECKS["exit"] in self._specs else "exit", self._supervisor.quit())
            if ended.status != "passed" and all(made.name != ended.name for made in self._made[self._label]):
                self._add(ended)
        return True

    def _name(self, name: str) -> str:
        return each_gpu.on_gpu(name, self._label) if self._label else name

    def _add(self, check: Check) -> Check:
        self._made.setdefault(self._label, []).append(check)
        return self._journal.add(replace(check, name=self._name(check.name)))
