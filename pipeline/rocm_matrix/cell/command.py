"""Running a command of the user's as a check: a build, a project's tests, a judge of `bisect`, or work to tune."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix import probe
from rocm_matrix.results.types import Check, Diagnosis
from rocm_matrix.util import process
from rocm_matrix.util.files import fit_for_search_path

_GUARD = Path(probe.__file__).with_name("guard")
_OUTSIDE = Diagnosis(
    kind="command-outside-cell",
    cause="The command did not run in the cell's venv, so it says nothing of the cell's wheels.",
    fix="List its tools in `requirements` under [project], and call them by name or with `python -m`.",
)
# The first line of a script that pip or uv has tied to one interpreter.
_BOUND_SCRIPT = re.compile(rb"#!(?!/usr/bin/env python3?\s)(.*python|/bin/sh\n'''exec')")


class CommandResult(NamedTuple):
    #: Its `exit_status` metric is absent if the command did not end.
    check: Check
    #: False if one of its processes could not be killed.
    killable: bool = True
    used_gpu: bool = False


def run_as_check(
    name: str, command: Sequence[str], env: Mapping[str, str], timeout: float, cwd: Path, *, shown: str
) -> CommandResult:
    """Run a command without a shell, and describe its end as the check `name`. `shown` is the command as typed."""
    began = time.monotonic()
    try:
        completed = process.run(command, env, timeout=timeout, cwd=cwd)
    except OSError as error:
        return CommandResult(Check(name=name, status="error", message=f"{shown} cannot be started: {error}"))

    check = Check(name=name, status="passed", message=shown, output=completed.output, seconds=time.monotonic() - began)
    if completed.exit_code is not None:
        check = replace(check, metrics={"exit_status": completed.exit_code})
    how = process.describe_end(completed.exit_code, timeout)
    if process.ending_of(completed.exit_code) == "killed":
        check = replace(check, status="error", message=f"{shown} was killed from outside: {how}")
    elif completed.exit_code != 0:
        check = replace(check, status="failed", message=f"command failed: {shown}: {how}")
    return CommandResult(check, completed.killable)


def run_in_venv(
    name: str, arguments: Sequence[str], env: Mapping[str, str], timeout: float, cwd: Path, torch_site: str = ""
) -> CommandResult:
    """Run a command as a check, and make it an error if it leaves the cell's venv.

    `torch_site` is the folder that holds the cell's torch, if the venv does not.
    """
    shown = shlex.join(arguments)
    try:
        command = [_find_program(arguments[0], env, cwd), *arguments[1:]]
    except OSError as error:
        message = f"{shown} cannot be started: {error}"
        return CommandResult(Check(name=name, status="error", message=message, diagnosis=_OUTSIDE))

    with tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as folder:
        stray_torch = Path(folder, "stray")
        gpu_mark = Path(folder, "used-gpu")
        confined = _confined(env, torch_site, stray_torch, gpu_mark)
        result = run_as_check(name, command, confined, timeout, cwd, shown=shown)
        if stray_torch.exists():
            message = f"{shown} imported another torch than the cell's: {stray_torch.read_text(encoding='utf-8')}"
            check = replace(result.check, status="error", message=message, metrics={}, diagnosis=_OUTSIDE)
            return result._replace(check=check)
        return result._replace(used_gpu=gpu_mark.exists())


def with_guard(env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` with the folder of the probe's `sitecustomize` first on the Python path."""
    python_path = str(fit_for_search_path(_GUARD))
    if python_path in env.get("PYTHONPATH", "").split(os.pathsep):
        return dict(env)
    if env.get("PYTHONPATH"):
        python_path += os.pathsep + env["PYTHONPATH"]
    return {**env, "PYTHONPATH": python_path}


def _confined(env: Mapping[str, str], torch_site: str, stray_torch: Path, gpu_mark: Path) -> dict[str, str]:
    """Add the variables that load the guard into every Python, and that keep uv inside the venv."""
    venv = env["VIRTUAL_ENV"]
    return {
        **with_guard(env),
        "_ROCM_MATRIX_VENV": torch_site or venv,
        "_ROCM_MATRIX_STRAY": str(stray_torch),
        "_ROCM_MATRIX_USED_GPU": str(gpu_mark),
        # uv would otherwise make an environment of its own, or use the one that the user's shell names.
        "UV_PROJECT_ENVIRONMENT": venv,
        "UV_PYTHON": venv,
        "UV_SYSTEM_PYTHON": "0",
        "UV_NO_SYNC": "1",
    }


def _find_program(name: str, env: Mapping[str, str], cwd: Path) -> str:
    """Find a command's program. One that belongs to another Python would test some other torch, so it is refused."""
    if Path(name).name != name:
        return str(cwd / name)
    advice = "Add its package to `requirements` under [project]"
    found = shutil.which(name, path=env["PATH"])
    if found is None:
        raise OSError(f"there is no {name}. {advice}")
    is_in_venv = Path(found).parent.resolve().is_relative_to(Path(env["VIRTUAL_ENV"]).resolve())
    if not is_in_venv and _belongs_to_a_python(Path(found)):
        raise OSError(f"{found} belongs to another Python. {advice}")
    return found


def _belongs_to_a_python(program: Path) -> bool:
    if program.name.startswith("python") or program.parent.name == "Scripts":
        return True
    with program.open("rb") as file:
        head = file.read(400)
    return bool(_BOUND_SCRIPT.match(head)) or b"pyenv" in head
