"""The `addon` checks of `check --env`: does each installed add-on import, and is it built for this torch and GPU?

They only warn, since an add-on says nothing about torch itself and the user's program may not need it.
"""

from __future__ import annotations

from importlib import metadata

from rocm_matrix.audit.addon import build_problems
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise.replies import Reply
from rocm_matrix.cell.supervise.supervisor import Supervisor, supervising
from rocm_matrix.cell.variables import CellPython
from rocm_matrix.diagnosis.advice import addon_fix
from rocm_matrix.diagnosis.causes import diagnose
from rocm_matrix.diagnosis.signatures import load_addons
from rocm_matrix.records.results import Check, Diagnosis
from rocm_matrix.wheels.environment import Environment

_KIND = "addon-mismatch"


def check_installed(run: CellRun, environment: Environment, python: CellPython) -> None:
    """Record a check per installed add-on, unless torch itself is unusable or the user chose the checks."""
    if run.result.device is None or run.job.settings.checks or run.job.command:
        return
    packages = run.result.packages
    modules = {name: addon.imports for name, addon in load_addons().items() if addon.imports and name in packages}
    if not modules:
        return
    distributions = environment.distributions()
    with supervising(python, run.job.settings.timeout) as supervisor:
        supervisor.env |= run.result.gpu_choice
        for name, module in modules.items():
            with run.step(f"addon[{name}]"):
                check = _check(run, name, distributions[name], _import(supervisor, module))
            run.add(check)


def _import(supervisor: Supervisor, module: str) -> Reply:
    if not supervisor.running:  # Extension modules need torch's libraries to be loaded first.
        supervisor.ask("import", name="torch")
    return supervisor.ask("import", name=module)


def _check(run: CellRun, name: str, distribution: metadata.Distribution, imported: Reply) -> Check:
    label = f"{name} {distribution.version}"
    torch = run.result.packages.get("torch", "")
    problems = list(
        build_problems(distribution, torch, run.wheels_gfx, run.job.matrix.catalog, run.job.cache / "audit")
    )
    if imported.outcome != "passed":
        problems.append(f"does not import: {imported.message}")
    elif any(cause.kind == _KIND for cause in diagnose(imported.output)):
        problems.append("imports, but says that its GPU code did not load")  # bitsandbytes and xformers only log that.
    if not problems:
        message = f"{label} imports, and nothing shows that it is built for another torch or GPU"
        return Check(name=f"addon[{name}]", status="passed", message=message, seconds=imported.seconds)
    diagnosis = Diagnosis(
        kind=_KIND,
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
