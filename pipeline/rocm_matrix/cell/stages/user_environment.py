"""The stages that stand in for `resolve` and `install` where the user made the environment. It stays untouched."""

from __future__ import annotations

from pathlib import Path

from rocm_matrix.cell.stages import host
from rocm_matrix.cell.stages.tag import Expectation
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.supervise.devices import ANY
from rocm_matrix.cell.variables import CellPython, in_existing
from rocm_matrix.files import short_digest
from rocm_matrix.matrix.cell import CPU, is_amd
from rocm_matrix.records.results import Check
from rocm_matrix.versions.release import full_name
from rocm_matrix.versions.tags import read_tag
from rocm_matrix.wheels.environment import Environment


def record_packages(run: CellRun, environment: Environment) -> None:
    """Record what the environment holds, and the ROCm release that its torch names."""
    packages = environment.packages()
    run.recorder.update(packages=packages)
    release = read_tag(packages.get("torch", "")).release
    if release:
        run.recorder.update(release=full_name(release))


def require_usable_host(run: CellRun) -> None:
    """Stop where the host cannot run ROCm. A wrong build is wrong on any host, so that goes on to fail the tag."""
    platform = read_tag(run.result.packages.get("torch", "")).platform
    if run.context.host.gpus and platform in ("rocm", "unknown"):
        host.require_usable(run)


def expectation(run: CellRun) -> Expectation:
    """Expect a ROCm build where the cell names an AMD target, or names none on a host that has an AMD GPU."""
    # WSL's /dev/dxg may be any maker's GPU.
    host_has_amd = any(gpu.gfx or gpu.source != "dxg" for gpu in run.context.host.gpus)
    needs_rocm = is_amd(run.cell.gfx) or (run.cell.gfx == ANY and host_has_amd)
    return Expectation(rocm=needs_rocm, packages=run.result.packages)


def prepare(run: CellRun, environment: Environment) -> CellPython:
    """Give the environment's Python, set up so that it writes nothing there."""
    torch = environment.distributions().get("torch")
    if torch:
        folder = Path(str(torch.locate_file(""))).resolve()
        if Path(environment.scheme["data"]).resolve() not in folder.parents:
            run.note(f"torch is outside this environment, in {folder}.")
    has_bytecode = any((folder / "torch" / "__pycache__").is_dir() for folder in environment.search_path)
    if has_bytecode:
        return in_existing(environment, None)
    bytecode = run.job.cache / "bytecode" / short_digest(str(environment.interpreter))[:8]
    run.context.guard_bytecode(bytecode)
    return in_existing(environment, bytecode)


def refuse_silent_cpu(run: CellRun) -> None:
    """Record an error if the checks fell back on the CPU although the host may have an AMD GPU."""
    if run.result.gfx == CPU and run.cell.gfx == ANY and run.context.host.gpus:
        advice = "this host may have an AMD GPU, and torch used none. Name its target with --gfx, or use --gfx cpu."
        run.add(Check(name="device[host]", status="error", message=f"torch sees no GPU: {advice}"))
