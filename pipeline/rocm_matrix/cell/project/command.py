"""Running a command of the user's so that it cannot leave the cell's venv."""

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

from rocm_matrix import probe, process
from rocm_matrix.files import fit_for_search_path
from rocm_matrix.records.results import Check, Diagnosis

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


def run_command(
    name: str, arguments: Sequence[str], env: Mapping[str, str], timeout: float, cwd: Path
) -> CommandResult:
    """Run a command without a shell, and describe its end as the check `name`."""
    began = time.monotonic()
    shown = shlex.join(arguments)
    with tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as folder:
        stray_torch = Path(folder, "stray")
        gpu_mark = Path(folder, "used-gpu")
        try:
            command = [_find_program(arguments[0], env, cwd), *arguments[1:]]
            completed = process.run(command, _confined(env, stray_torch, gpu_mark), timeout=timeout, cwd=cwd)
        except OSError as error:
            message = f"{shown} cannot be started: {error}"
            return CommandResult(Check(name=name, status="error", message=message, diagnosis=_OUTSIDE))

        check = Check(name=name, status="passed", message=shown, output=completed.output)
        check = replace(check, seconds=time.monotonic() - began)
        if stray_torch.exists():
            message = f"{shown} imported another torch than the cell's: {stray_torch.read_text(encoding='utf-8')}"
            check = replace(check, status="error", message=message, diagnosis=_OUTSIDE)
            return CommandResult(check, completed.killable)
        if completed.status is not None:
            check = replace(check, metrics={"exit_status": completed.status})
        if completed.status != 0:
            how = process.describe_end(completed.status, timeout)
            check = replace(check, status="failed", message=f"command failed: {shown}: {how}")
            if process.was_killed_from_outside(completed.status):
                check = replace(check, status="error", message=f"{shown} was killed from outside: {how}")
        return CommandResult(check, completed.killable, gpu_mark.exists())


def with_guard(env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` with the folder of the probe's `sitecustomize` first on the Python path."""
    python_path = str(fit_for_search_path(_GUARD))
    if env.get("PYTHONPATH"):
        python_path += os.pathsep + env["PYTHONPATH"]
    return {**env, "PYTHONPATH": python_path}


def _confined(env: Mapping[str, str], stray_torch: Path, gpu_mark: Path) -> dict[str, str]:
    """Add the variables that load the guard into every Python, and that keep uv inside the venv."""
    venv = env["VIRTUAL_ENV"]
    return {
        **with_guard(env),
        "_ROCM_MATRIX_VENV": venv,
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
