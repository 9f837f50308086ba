"""Running the probe's checks and benchmarks on the held device."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.cell.device_run import DeviceRun, has_native_bfloat16, name_on_gpu
from rocm_matrix.cell.project.outcomes import flaky
from rocm_matrix.cell.stages import project
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.suite import left_out, select_checks
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.cell.supervise.worker import Reply, as_check
from rocm_matrix.probe.outcomes import diagnosis
from rocm_matrix.probe.registry import Spec
from rocm_matrix.results.types import Check, Device, Diagnosis
from rocm_matrix.util.text import assignments

_EXIT = "exit"
_CORES_FOR_EARLY_START = 4
# torch's allocator reads the first of these that is set.
_ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_NO_BFLOAT16 = diagnosis(
    kind="no-native-bfloat16",
    cause="This GPU has no bfloat16 instructions, and ROCm's libraries emulate only a part of them.",
    fix="Use float16 or float32 on this GPU.",
)


class Order(NamedTuple):
    """The selected checks, in the three groups that run one after another."""

    on_one_gpu: list[Spec]
    on_all_gpus: list[Spec]
    #: These end their worker, and may leave the GPU unusable, so they come last.
    exits: list[Spec]

    @property
    def is_timed(self) -> bool:
        return any(spec.base_name in ("bench", "cliff") for spec in self.on_one_gpu)


class _Turn(NamedTuple):
    """Consecutive checks that share a worker."""

    specs: list[Spec]
    #: The variables that this worker has and the cell has not.
    settings: dict[str, str]
    supervisor: Supervisor
    #: Ends the worker, if it is their own.
    cleanup: contextlib.ExitStack


def selected(run: CellRun) -> list[Spec]:
    """List the checks that the job asks for."""
    checking = run.job.checking
    return select_checks(checking.suite, checking.checks, uses=checking.uses)


def plan(run: CellRun, stages: Sequence[str], gpus: Sequence[Device | None] = (None,)) -> None:
    """Note what the cell means to record: these stages, then the checks and project commands on each of `gpus`."""
    planned = [_cut_off(name) for name in stages]
    for gpu in gpus:
        for spec in selected(run):
            planned.append(_with_traits(_cut_off(name_on_gpu(spec.name, gpu)), spec))
        for command in project.commands_of(run.job):
            planned.append(_cut_off(name_on_gpu(command.name, gpu)))
    run.plan(planned)


def _cut_off(name: str) -> Check:
    return Check(name=name, status="skipped", skip_reason="cut-off")


def _with_traits(check: Check, spec: Spec) -> Check:
    return replace(check, uses=spec.uses, avoid=spec.avoid)


def in_order(specs: Sequence[Spec], gpu_count: int) -> Order:
    """Group the checks. One that needs more GPUs than there are stays in the first group, where it is skipped."""
    order = Order([], [], [])
    for spec in specs:
        if spec.base_name == _EXIT:
            order.exits.append(spec)
        elif 1 < spec.gpus <= gpu_count:
            order.on_all_gpus.append(spec)
        else:
            order.on_one_gpu.append(spec)
    return order


def run_checks(on_device: DeviceRun, specs: Sequence[Spec]) -> None:
    """Run and record the checks. Those that need a worker or settings of their own get them."""
    skips = {spec.name: _skip_of(on_device, spec) for spec in specs}
    with contextlib.ExitStack() as all_workers:
        turns = []
        for (worker, settings), group in itertools.groupby(specs, lambda spec: _worker_of(on_device, spec)):
            turn = _Turn(list(group), settings, on_device.supervisor, all_workers.enter_context(contextlib.ExitStack()))
            if (worker or settings) and any(skips[spec.name] is None for spec in turn.specs):
                turn = _with_own_worker(on_device, turn)
            turns.append(turn)

        for turn in turns:
            with turn.cleanup:
                for spec in turn.specs:
                    skip = skips[spec.name]
                    if skip:
                        on_device.add(replace(_with_traits(skip, spec), settings=turn.settings))
                    else:
                        _run_check(on_device, turn.supervisor, spec, turn.settings)


def _worker_of(on_device: DeviceRun, spec: Spec) -> tuple[str | None, dict[str, str]]:
    return spec.worker, settings_not_in_effect(spec.settings, on_device.supervisor.env)


def _with_own_worker(on_device: DeviceRun, turn: _Turn) -> _Turn:
    """Give some checks their own worker. With cores to spare, it imports torch while the earlier checks run."""
    own = turn.cleanup.enter_context(on_device.supervisor.with_own_worker(turn.settings))
    if on_device.gpu_count and (os.cpu_count() or 1) >= _CORES_FOR_EARLY_START:
        own.start("torch", *(module for spec in turn.specs for module in spec.preload))
    return turn._replace(supervisor=own)


def _skip_of(on_device: DeviceRun, spec: Spec) -> Check | None:
    """Give the record of a check that does not apply here. Any other ending of its precondition lets it run."""
    if unwanted := left_out(spec.name, on_device.run.job.checking.skip):
        return unwanted
    if spec.gpus > on_device.gpu_count:
        return _for_lack_of_gpus(spec)
    if spec.precondition is None:
        return None
    check = as_check(spec.name, on_device.supervisor.ask_precondition(spec))
    return check if check.status == "skipped" else None


def watch_exit(on_device: DeviceRun) -> None:
    """Let the worker end. A crash or a hang at a plain exit fails the cell, whether or not `exit` was selected."""
    if not on_device.supervisor.running:
        return
    if left_out(_EXIT, on_device.run.job.checking.skip):
        on_device.supervisor.close()
        return
    name = _EXIT
    if any(spec.name == _EXIT for spec in selected(on_device.run)):
        name = "exit[after-checks]"
    check = as_check(name, on_device.supervisor.quit())
    is_recorded = any(recorded.name == on_device.name_of(name) for recorded in on_device.run.draft.checks)
    if check.status != "passed" and not is_recorded:
        on_device.add(check)


def _run_check(on_device: DeviceRun, supervisor: Supervisor, spec: Spec, settings: Mapping[str, str]) -> None:
    with on_device.run.step(spec.name):
        if not settings and not supervisor.running:
            supervisor.require_device()
        check = _with_traits(_run_with_retries(on_device, supervisor, spec), spec)
        if settings:
            check = under_unused_settings(check, settings)
        on_device.add(check)
        if not supervisor.running:  # Asking the device again may hang, and the run may then be killed.
            on_device.run.save()
        if not settings:
            supervisor.confirm_device()
        elif not supervisor.running:  # The setting may be all that is broken, so the device is asked without it.
            on_device.supervisor.require_device()


def _run_with_retries(on_device: DeviceRun, supervisor: Supervisor, spec: Spec) -> Check:
    """Run a check, and again up to `--retries` times while it raises, crashes or hangs. A wrong value is final."""
    run = on_device.run
    reply = _excuse_bfloat16(supervisor.run(spec), spec, on_device.device.gfx)
    first = as_check(spec.name, reply, advisory=spec.advisory)
    if first.status != "failed" or reply.outcome == "wrong":
        return first
    for _ in range(run.job.checking.retries):
        run.progress.say(f"{spec.name} failed, and runs again")
        reply = supervisor.run(spec)
        again = as_check(spec.name, reply, advisory=spec.advisory)
        if reply.outcome == "wrong":
            return again
        if again.status == "passed":
            run.progress.log(first.output)
            return flaky(again, first)
    return first


def _for_lack_of_gpus(spec: Spec) -> Check:
    needs = "a GPU" if spec.gpus == 1 else f"{spec.gpus} GPUs of this target"
    message = f"not run: it needs {needs}"
    return Check(name=spec.name, status="skipped", skip_reason="missing-hardware", message=message)


def settings_not_in_effect(settings: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Pick the settings that `env` lacks. A value may hold several options, with commas."""
    missing = {}
    for name, value in settings.items():
        if not _options(value) <= _options(_value_in_effect(name, env)):
            missing[name] = value
    return missing


def under_unused_settings(check: Check, settings: Mapping[str, str]) -> Check:
    """Mark a check that ran under settings which the cell does not use. Its fault is a warning against them."""
    check = replace(check, settings=dict(settings))
    if check.status in ("passed", "skipped"):
        return check
    switch = assignments(settings)
    if check.status == "error" or check.warning_reason == "host-fault":
        message = f"{switch} could not be judged: {check.message}"
        return replace(check, status="warning", warning_reason="host-fault", message=message)
    diagnosis = check.diagnosis or Diagnosis(
        kind="harmful-setting",
        cause=f"With {switch}, this build takes a path that is broken on this GPU.",
        fix="Leave that unset with this build. Some programs set it themselves, so look at their options too.",
    )
    message = f"avoid {switch}, which this cell does not use: {check.message}"
    return replace(check, status="warning", failure=None, message=message, diagnosis=diagnosis)


def _value_in_effect(name: str, env: Mapping[str, str]) -> str:
    spellings = _ALLOCATOR_VARIABLES if name in _ALLOCATOR_VARIABLES else (name,)
    return next((env[spelling] for spelling in spellings if spelling in env), "")


def _options(value: str) -> set[str]:
    return set(value.replace(" ", "").split(","))


def _excuse_bfloat16(reply: Reply, spec: Spec, gfx: str) -> Reply:
    """Turn an error, a crash or a hang of bfloat16 work into a caveat, if the target only emulates that type."""
    if has_native_bfloat16(gfx) or reply.outcome not in ("raised", "crashed", "hung"):
        return reply
    was_in_bfloat16 = reply.dtype == "bfloat16" or (reply.dtype is None and "bfloat16" in spec.name)
    if not was_in_bfloat16:
        return reply
    message = f"{gfx} has no native bfloat16: {reply.message}"
    return replace(reply, outcome="caveat", message=message, values=reply.values | _NO_BFLOAT16)
