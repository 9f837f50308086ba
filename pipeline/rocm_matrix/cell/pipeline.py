"""The stages of a cell, in order. Each lives in `stages/`, records its own checks, and may stop the cell."""

from __future__ import annotations

import contextlib

from rocm_matrix.cell import unseen_gpu
from rocm_matrix.cell.device_run import DeviceRun, StopDevice
from rocm_matrix.cell.program_checks import PROGRAM
from rocm_matrix.cell.project.workspace import Workspace
from rocm_matrix.cell.stages import (
    checks,
    device,
    device_code,
    download,
    host,
    install,
    program,
    project,
    resolve,
    tag,
    training_data,
    user_environment,
    without_miopen,
    wsl,
)
from rocm_matrix.cell.stages.device import compare_gpus
from rocm_matrix.cell.stages.download import prefetch_next
from rocm_matrix.cell.stages.host import record_in_effect, record_passed_on
from rocm_matrix.cell.stages.project import run_command
from rocm_matrix.cell.stages.resolve import build_if_needed
from rocm_matrix.cell.stages.user_environment import check_addons
from rocm_matrix.cell.state import CellRun, RunContext, StopCell
from rocm_matrix.cell.status import status_after_last_stage
from rocm_matrix.cell.supervise.supervisor import supervising
from rocm_matrix.cell.variables import CellPython
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.results.check_id import DEVICE, HOST, RUN_STAGES, TAG
from rocm_matrix.results.types import CellResult
from rocm_matrix.wheels.installed import Environment


def run_cell(cell: Cell, planned: CellResult, context: RunContext) -> CellResult:
    """Lock, audit, run or check a cell, as the job says. A result is always left on disk, also after Ctrl-C.

    Nox sessions, the command line and Slurm jobs all call this.
    """
    run = CellRun(cell, planned, context)
    try:
        with run.recording_errors_as(HOST):
            host.record(run)
            _run_stages(run)
    except StopCell as stop:
        return run.finish(stop.status, stop.reason)
    except KeyboardInterrupt:
        run.interrupt()
        raise
    status, reason = status_after_last_stage(run.result)
    return run.finish(status, reason)


def _run_stages(run: CellRun) -> None:
    match run.job.mode:
        case "test-set":
            _install_and_test(run)
        case "run-command":
            _install_and_run_command(run)
        case "lock":
            _lock(run)
        case "audit":
            _audit(run)
        case "check-environment":
            _check_environment(run, run.environment)
        case "check-program":
            _check_program(run, run.environment)
        case "audit-environment":
            _audit_environment(run, run.environment)


def _install_and_test(run: CellRun) -> None:
    """`run`: test a wheel set in a venv of its own."""
    checks.plan(run, RUN_STAGES)
    project.record_version(run)
    host.require_usable(run)
    build_if_needed(run)
    lock = resolve.resolve(run)
    host.warn_about_lock(run, lock)
    tag.check_lock(run, lock)
    training_data.start_download(run)
    with install.installed(run, lock) as python:
        prefetch_next(run)
        _test(run, python, tag.expect_lock(run, python.interpreter))


def _check_environment(run: CellRun, environment: Environment) -> None:
    """`check --env`: test an environment that the user made."""
    checks.plan(run, [TAG, DEVICE])
    project.record_version(run)
    user_environment.record_packages(run, environment)
    user_environment.require_usable_host(run)
    python = user_environment.prepare(run, environment)
    _test(run, python, user_environment.expectation(run))
    user_environment.refuse_silent_cpu(run)
    check_addons(run, environment, python)


def _check_program(run: CellRun, environment: Environment) -> None:
    """`check --env -- COMMAND`: compare the operator calls of the user's own program."""
    program.plan(run)
    user_environment.record_packages(run, environment)
    user_environment.require_usable_host(run)
    python = user_environment.prepare(run, environment)
    expected = user_environment.expectation(run)
    record_passed_on(run, python)
    with supervising(python, run.job.checking.timeout) as supervisor:
        tag.check_imports(run, supervisor, expected)
        record_in_effect(run, supervisor)
        found = device.find(run, supervisor, needs_gpu=expected.rocm)
        on_device = DeviceRun(run, supervisor, found, data=None)
        try:
            with on_device.holding_one(timed=False):
                device.confirm(on_device)
                rates = supervisor.ask("peak-rates").values if on_device.gpu_count else {}
        except StopDevice:
            raise StopCell from None
    with run.recording_errors_as(PROGRAM):
        program.run_program(run, environment, python, found, rates)
    user_environment.refuse_silent_cpu(run)


def _test(run: CellRun, python: CellPython, expected: tag.Expectation) -> None:
    """Test an installed torch on one device of the cell's target or, with `--each-gpu`, on each."""
    wsl.restore(run, python.interpreter)
    record_passed_on(run, python)
    data = training_data.prepare(run)
    with (
        project.workspace_for(run, python) as workspace,
        supervising(python, run.job.checking.timeout) as supervisor,
        contextlib.suppress(StopCell),
    ):
        tag.check_imports(run, supervisor, expected)
        record_in_effect(run, supervisor)
        found = device.find(run, supervisor, needs_gpu=expected.rocm)
        if run.job.checking.each_gpu and len(found.matching) > 1:
            checks.plan(run, [], found.matching)
            for gpu in found.matching:
                _test_on_device(DeviceRun(run, supervisor, found, data, only=gpu), workspace)
            run.add(compare_gpus(run.draft.checks))
        else:
            _test_on_device(DeviceRun(run, supervisor, found, data), workspace)
    unseen_gpu.record_seen(run.result, run.job.cache)
    device_code.explain_missing_kernels(run, python.interpreter, isolated=run.job.environment is None)


def _test_on_device(on_device: DeviceRun, workspace: Workspace | None) -> None:
    """Run the checks, the project's commands, the checks across GPUs, and last the ways to exit."""
    gpu_count = len(on_device.found.matching)
    order = checks.in_order(checks.selected(on_device.run), gpu_count)
    commands = project.commands_of(on_device.run.job)
    uses_all_gpus = bool(order.on_all_gpus) or any(1 < named.command.gpus <= gpu_count for named in commands)
    with contextlib.suppress(StopDevice):
        with on_device.holding_one(timed=order.is_timed):
            device.confirm(on_device)
            checks.run_checks(on_device, order.on_one_gpu)
            without_miopen.retest(on_device)
            project.run_on_one_gpu(on_device, workspace)
            if not uses_all_gpus:
                checks.run_checks(on_device, order.exits)
            checks.watch_exit(on_device)
        if uses_all_gpus:
            # The one GPU is released first: two cells that each waited for the other's would never end.
            with on_device.holding_all():
                checks.run_checks(on_device, order.on_all_gpus)
                project.run_on_several_gpus(on_device, workspace)
                checks.watch_exit(on_device)
            with on_device.holding_one():
                checks.run_checks(on_device, order.exits)


def _install_and_run_command(run: CellRun) -> None:
    """`bisect -- COMMAND`: let the user's command judge a wheel set."""
    lock = resolve.resolve(run)
    host.warn_about_lock(run, lock)
    tag.check_lock(run, lock)
    with install.installed(run, lock) as python:
        run_command(run, python)
    raise StopCell("skipped", "judged by a command; the checks did not run")


def _lock(run: CellRun) -> None:
    """`lock`: choose a wheel set, and fill a wheelhouse if one is asked for."""
    build_if_needed(run)
    lock = resolve.resolve(run)
    download.into_wheelhouse(run, lock)
    tag.check_lock(run, lock)


def _audit(run: CellRun) -> None:
    """`audit`: inspect a wheel set without running it."""
    build_if_needed(run)
    lock = resolve.resolve(run)
    fetched = download.for_audit(run, lock)
    device_code.audit_files(run, fetched)


def _audit_environment(run: CellRun, environment: Environment) -> None:
    """`audit --env`: inspect an environment that the user made."""
    user_environment.record_packages(run, environment)
    device_code.audit_installed(run, environment)
