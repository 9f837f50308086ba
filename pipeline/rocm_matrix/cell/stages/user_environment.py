"""The stages that stand in for `resolve` and `install` where the user made the environment. It stays untouched."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.audit.addon import build_problems
from rocm_matrix.cell.device_run import has_native_bfloat16
from rocm_matrix.cell.stages import host
from rocm_matrix.cell.stages.tag import Expectation
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.suite import left_out
from rocm_matrix.cell.supervise.devices import ANY
from rocm_matrix.cell.supervise.supervisor import Supervisor, supervising
from rocm_matrix.cell.supervise.worker import Reply, as_check
from rocm_matrix.cell.variables import CellPython, in_existing
from rocm_matrix.diagnosis.causes import addon_fix, diagnose
from rocm_matrix.diagnosis.signatures import load_addons
from rocm_matrix.environment.settings import unapplied_settings
from rocm_matrix.environment.startup_hook import SETTINGS_FILE
from rocm_matrix.matrix.cell import CPU, is_amd
from rocm_matrix.matrix.versions import full_name, read_tag
from rocm_matrix.probe.addons import KERNELS
from rocm_matrix.probe.context import CheckContext
from rocm_matrix.results.check_id import HOST
from rocm_matrix.results.settings import is_read_before_python
from rocm_matrix.results.types import Check, Device, Diagnosis
from rocm_matrix.util.files import short_digest
from rocm_matrix.util.text import some
from rocm_matrix.wheels.installed import Environment, InstalledPackage

_ADDON_MISMATCH = "addon-mismatch"


def record_packages(run: CellRun, environment: Environment) -> None:
    """Record what the environment holds, and the ROCm release that its torch names."""
    packages = environment.packages()
    run.draft.packages = packages
    is_of_the_set = run.job.matrix.catalog.is_channel_package
    if not any(package.was_edited() for name, package in environment.installed().items() if is_of_the_set(name)):
        run.draft.installed = environment.digest_of(is_of_the_set)
    release = read_tag(packages.get("torch", "")).release
    if release:
        run.draft.release = full_name(release)


def require_usable_host(run: CellRun) -> None:
    """Stop where the host cannot run ROCm. A wrong build is wrong on any host, so that goes on to fail the tag."""
    platform = read_tag(run.draft.packages.get("torch", "")).platform
    if run.context.host.gpus and platform in ("rocm", "unknown"):
        host.require_usable(run)


def expectation(run: CellRun) -> Expectation:
    """Expect a ROCm build where the cell names an AMD target, or names none on a host that has an AMD GPU."""
    # WSL's /dev/dxg may be any maker's GPU.
    host_has_amd = any(gpu.gfx or gpu.source != "dxg" for gpu in run.context.host.gpus)
    needs_rocm = is_amd(run.cell.gfx) or (run.cell.gfx == ANY and host_has_amd)
    return Expectation(rocm=needs_rocm, packages=run.draft.packages)


def prepare(run: CellRun, environment: Environment) -> CellPython:
    """Give the environment's Python, set up so that it writes nothing there."""
    _warn_of_unapplied_settings(run, environment)
    torch = environment.installed().get("torch")
    if torch:
        folder = Path(torch.site).resolve()
        if environment.top.resolve() not in folder.parents:
            run.note(f"torch is outside this environment, in {folder}.")
    has_bytecode = any((folder / "torch" / "__pycache__").is_dir() for folder in environment.search_path)
    if has_bytecode:
        return in_existing(environment, run.job.variables, None)
    bytecode = run.job.cache / "bytecode" / short_digest(str(environment.interpreter))[:8]
    run.context.guard_bytecode(bytecode)
    return in_existing(environment, run.job.variables, bytecode)


def _warn_of_unapplied_settings(run: CellRun, environment: Environment) -> None:
    """Name the lines of the settings file that a plain start ignores. The checks run without them too."""
    names = unapplied_settings(environment)
    if not names:
        return
    if all(map(is_read_before_python, names)):
        cause = "These variables are read before Python starts, so no file in an environment can set them in time."
        fix = "Set them in your shell or your launcher, and delete their lines."
    else:
        cause = "The environment's start-up hook is missing, or its Python does not run it."
        fix = "`rocm-matrix setup --env PATH` writes the hook again."
    message = f"a plain start ignores {some(names, 6)} in {SETTINGS_FILE}, so the checks ran without"
    diagnosis = Diagnosis(kind="settings-not-applied", cause=cause, fix=fix)
    run.add(Check(name=f"{HOST}[settings]", status="warning", message=message, diagnosis=diagnosis))


def refuse_silent_cpu(run: CellRun) -> None:
    """Record an error if the checks fell back on the CPU although the host may have an AMD GPU."""
    if run.draft.gfx == CPU and run.cell.gfx == ANY and run.context.host.gpus:
        advice = "this host may have an AMD GPU, and torch used none. Name its target with --gfx, or use --gfx cpu."
        run.add(Check(name="device[host]", status="error", message=f"torch sees no GPU: {advice}"))


def check_addons(run: CellRun, environment: Environment, python: CellPython) -> None:
    """Record a check per installed add-on, unless torch itself is unusable or the user chose the checks.

    They only warn, since an add-on says nothing about torch itself and the user's program may not need it.
    """
    if run.draft.device is None or (run.job.checking.checks and not run.job.with_addons):
        return
    packages = run.draft.packages
    modules = {name: addon.imports for name, addon in load_addons().items() if addon.imports and name in packages}
    if not modules:
        return
    distributions = environment.installed()
    with supervising(python, run.job.checking.timeout) as supervisor:
        supervisor.env |= run.draft.gpu_choice
        for name, module in modules.items():
            if unwanted := left_out(f"addon[{name}]", run.job.checking.skip):
                run.add(unwanted)
                continue
            with run.step(f"addon[{name}]"):
                check = _addon_check(run, name, distributions[name], _import(supervisor, module))
                if check.status == "passed" and name in KERNELS:
                    check = _with_kernels_run(run, name, check, supervisor, run.draft.device)
            run.add(check)


def _with_kernels_run(run: CellRun, name: str, imported: Check, supervisor: Supervisor, device: Device) -> Check:
    """Run the kernels of an add-on that imports against a reference, and return its check."""
    on_cpu = device.gfx == CPU
    context = CheckContext("cpu" if on_cpu else "cuda", native_bfloat16=has_native_bfloat16(device.gfx))
    reply = supervisor.ask("addon", name=name, context=dataclasses.asdict(context))
    check = as_check(imported.name, reply, advisory=True)
    label = f"{name} {run.draft.packages[name]}"
    if reply.outcome == "passed":
        return replace(check, message=f"{label} imports, and its kernels give the right values")
    supervisor.close()  # An error of the GPU would stick, and be put down to the next add-on.
    if on_cpu and reply.outcome == "raised":
        return replace(imported, message=f"{imported.message}; its kernels do not run on a CPU")
    check = replace(check, status="warning", failure=None, message=f"{label}: {check.message}")
    if check.warning_reason:  # It is slow, or the host stopped it.
        return check
    cause = (
        f"The kernels of {name} fail or give wrong values here. Programs that use it are affected, and torch is not."
    )
    return replace(check, diagnosis=Diagnosis(kind=_ADDON_MISMATCH, cause=cause, fix=addon_fix(name, run.wheels_gfx)))


def _import(supervisor: Supervisor, module: str) -> Reply:
    if not supervisor.running:  # Extension modules need torch's libraries to be loaded first.
        supervisor.ask("import", name="torch")
    return supervisor.ask("import", name=module)


def _addon_check(run: CellRun, name: str, distribution: InstalledPackage, imported: Reply) -> Check:
    label = f"{name} {distribution.version}"
    torch = run.draft.packages.get("torch", "")
    problems = list(
        build_problems(distribution, torch, run.wheels_gfx, run.job.matrix.catalog, run.job.cache / "audit")
    )
    if imported.outcome != "passed":
        problems.append(f"does not import: {imported.message}")
    elif any(cause.kind == _ADDON_MISMATCH for cause in diagnose(imported.output)):
        problems.append("imports, but says that its GPU code did not load")  # bitsandbytes and xformers only log that.
    if not problems:
        message = f"{label} imports, and nothing shows that it is built for another torch or GPU"
        return Check(name=f"addon[{name}]", status="passed", message=message, seconds=imported.seconds)
    diagnosis = Diagnosis(
        kind=_ADDON_MISMATCH,
        cause=f"{name} does not fit this torch or this GPU. Programs that find it installed may use it, and fail.",
        fix=addon_fix(name, run.wheels_gfx),
    )
    return Check(
        name=f"addon[{name}]",
        status="warning",
        message=f"{label} {'; it '.join(problems)}",
        diagnosis=diagnosis,
        output=imported.output,
        seconds=imported.seconds,
    )
