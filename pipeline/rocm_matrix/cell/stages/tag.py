"""The `tag` stage: is this the build that was asked for? In the lock, in the installed metadata, and on import."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_matrix.cell.state import CellRun, StopCell
from rocm_matrix.cell.supervise.inherited_settings import blame_inherited_settings
from rocm_matrix.cell.supervise.replies import as_check
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import Point, is_amd
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.results import Check
from rocm_matrix.records.stages import TAG
from rocm_matrix.versions.pairing import COMPANIONS
from rocm_matrix.versions.release import parse_release
from rocm_matrix.versions.tags import imports_as, read_tag
from rocm_matrix.wheels.environment import read_environment


class Expectation(msgspec.Struct, frozen=True, kw_only=True):
    """What an environment should hold."""

    #: Whether torch must be a ROCm build.
    rocm: bool
    #: The installed distributions.
    packages: dict[str, str]
    #: What is known to be wrong before any import.
    problems: tuple[str, ...] = ()
    #: The folder that torch must be imported from.
    home: Path | None = None


class TagResult(NamedTuple):
    check: Check
    #: A broken companion fails the check, but leaves the checks of torch itself worth running.
    torch_is_right: bool
    #: Whether importing torch raised or crashed.
    import_broke: bool = False


def check_lock(run: CellRun, lock: Lock) -> None:
    """Stop the cell if the lock's versions are not those of its build."""
    problems = list(lock_problems(run.cell, lock))
    if problems:
        run.require(Check(name=TAG, status="failed", message="; ".join(problems)))


def expect_lock(run: CellRun, interpreter: Path) -> Expectation:
    """Record what the cell's venv holds, and compare that with the lock."""
    packages = read_environment(interpreter, isolated=True).packages()
    run.recorder.update(packages=packages)
    problems = tuple(metadata_problems(run.cell, run.lock, packages, run.job.matrix.catalog))
    return Expectation(rocm=is_amd(run.cell.gfx), packages=packages, problems=problems, home=interpreter.parents[1])


def check_imports(run: CellRun, supervisor: Supervisor, expected: Expectation) -> None:
    """Import torch and its companions. Stop the cell unless torch is the expected one."""
    with run.step(TAG):
        result = assert_tag(supervisor, expected)
        check = result.check
        if result.import_broke:
            check = blame_inherited_settings(check, supervisor, named=run.cell.env.keys())
    run.add(check)
    if not result.torch_is_right:
        raise StopCell


def assert_tag(supervisor: Supervisor, expected: Expectation) -> TagResult:
    """Import torch and its companions in the worker, and compare them with what is expected."""
    if expected.problems:
        return TagResult(Check(name=TAG, status="failed", message="; ".join(expected.problems)), torch_is_right=False)

    reply = supervisor.ask("import", name="torch")
    if reply.outcome != "passed":
        why = reply.message
        if why.endswith("No module named 'torch'"):
            why = "it is not installed"
        check = as_check(TAG, replace(reply, message=f"import torch: {why}"))
        return TagResult(check, torch_is_right=False, import_broke=reply.outcome in ("raised", "crashed"))

    torch = reply.values
    metrics = {f"torch_{key}": value for key, value in torch.items() if key != "file"}
    check = replace(as_check(TAG, reply), message=f"torch {torch['version']}", metrics=metrics)
    problems = list(import_problems(expected, torch))
    if problems:
        return TagResult(replace(check, status="failed", message="; ".join(problems)), torch_is_right=False)
    return TagResult(_with_companions(check, supervisor, expected), torch_is_right=True)


def _with_companions(check: Check, supervisor: Supervisor, expected: Expectation) -> Check:
    for name in COMPANIONS:
        if name not in expected.packages:
            continue
        reply = supervisor.ask("import", name=name)
        output = f"{check.output}\n{reply.output}".strip()
        check = replace(check, seconds=check.seconds + reply.seconds, output=output)
        if reply.outcome != "passed":
            return replace(check, status=as_check(TAG, reply).status, message=f"import {name}: {reply.message}")
    return check


def lock_problems(point: Point, lock: Lock) -> Iterator[str]:
    """Say what is wrong with a lock's versions. It may come from another host or another day."""
    packages = lock.packages
    if "torch" not in packages:
        yield "the lock holds no torch"
        return
    version = packages["torch"]
    build = read_tag(version)
    if is_amd(point.gfx) and build.platform not in ("rocm", "unknown"):
        yield f"torch {version} is not a ROCm build"
    if build.release and parse_release(point.rocm) not in (None, build.release):
        yield f"torch {version} is not a build of ROCm {point.rocm}"
    for name in COMPANIONS:
        if name in packages and not read_tag(packages[name]).agrees_with(build):
            yield f"{name} {packages[name]} is of another build than torch {version}"


def metadata_problems(point: Point, lock: Lock, installed: Mapping[str, str], catalog: Catalog) -> Iterator[str]:
    """Say where the installed versions differ from the lock."""
    for file in lock.wheel_set:
        version = installed.get(file.name, "none")
        if not imports_as(file.version, version):
            yield f"the installed {file.name} ({version}) differs from the lock ({file.version})"
    for name in sorted(installed.keys() - lock.packages.keys()):
        if is_amd(point.gfx) and catalog.is_channel_package(name):
            yield f"{name} {installed[name]} is installed, which differs from the lock: it is not of this channel"


def import_problems(expected: Expectation, torch: Mapping[str, str]) -> Iterator[str]:
    """Say what is wrong with the torch that the probe imported.

    `torch.version.hip` is only required to be set, since it is not the number of the ROCm release.
    """
    version = torch["version"]
    listed = expected.packages.get("torch")
    if expected.rocm and torch.get("cuda"):
        kind = f"a CUDA {torch['cuda']} build"
        yield f"torch {version} is not a ROCm build but {kind}: torch.version.hip is {torch.get('hip')}"
    elif expected.rocm and not torch.get("hip"):
        yield f"torch {version} is not a ROCm build but a CPU build: torch.version.hip is None"
    elif listed and not imports_as(listed, version):
        source = "the lock" if expected.home else "its installed metadata"
        yield f"the imported torch ({version}) differs from {source} ({listed})"
    if expected.home and expected.home.resolve() not in Path(torch["file"]).resolve().parents:
        yield f"the imported torch differs from the lock: it is at {torch['file']}, outside the cell's venv"
