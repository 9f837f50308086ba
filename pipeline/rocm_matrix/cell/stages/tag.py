"""The `tag` stage: is this the build that was asked for? In the lock, in the installed metadata, and on import."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_matrix.cell.state import CellRun, StopCell
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.cell.supervise.worker import as_check
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.matrix.pairing import COMPANIONS
from rocm_matrix.matrix.versions import imports_as
from rocm_matrix.results.check_id import TAG
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.settings import is_setting, settings_in
from rocm_matrix.results.types import Check, Diagnosis
from rocm_matrix.util.text import assignments
from rocm_matrix.wheels.installed import describe_python
from rocm_matrix.wheels.verify import lock_problems, metadata_problems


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
    venv = describe_python(interpreter, isolated=True)
    packages = venv.packages()
    run.draft.installed = venv.digest_of(run.job.matrix.catalog.is_channel_package)
    run.draft.packages = packages
    problems = tuple(metadata_problems(run.cell, run.lock, packages, run.job.matrix.catalog))
    return Expectation(rocm=is_amd(run.cell.gfx), packages=packages, problems=problems, home=interpreter.parents[1])


def check_imports(run: CellRun, supervisor: Supervisor, expected: Expectation) -> None:
    """Import torch and its companions. Stop the cell unless torch is the expected one."""
    with run.step(TAG):
        result = assert_tag(supervisor, expected)
        check = result.check
        if result.import_broke:
            check = _blame_inherited_settings(check, supervisor, run.job.variables.keys() - run.cell.env.keys())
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


def _blame_inherited_settings(failed_import: Check, supervisor: Supervisor, from_shell: Collection[str]) -> Check:
    """Turn a failed import into an error if torch imports without the shell's settings.

    `from_shell` leaves out the cell's own variables, which are part of what is tested.
    """
    inherited = [name for name in supervisor.env if name in from_shell and is_setting(name)]
    if not inherited or not _imports_without(inherited, supervisor):
        return failed_import
    if _imports_without([], supervisor):  # The import fails only at times, whatever the settings are.
        return failed_import

    culprits = inherited
    for name in inherited:
        others = [other for other in culprits if other != name]
        if others and _imports_without(others, supervisor):
            culprits = others
    values = assignments(settings_in({name: supervisor.env[name] for name in culprits}))
    diagnosis = Diagnosis(
        kind="bad-setting",
        cause=f"torch imports in a shell without {values}.",
        fix=f"Correct or unset {', '.join(culprits)}, and run again.",
    )
    return replace(failed_import, status="error", diagnosis=diagnosis)


def _imports_without(names: Collection[str], supervisor: Supervisor) -> bool:
    env = {name: value for name, value in supervisor.env.items() if name not in names}
    with contextlib.closing(Supervisor(supervisor.interpreter, env, supervisor.cwd, supervisor.timeout)) as other:
        return other.ask("import", name="torch").outcome == "passed"
