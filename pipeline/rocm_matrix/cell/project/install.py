"""Installing the project's requirements on top of a wheel set, which is held fixed."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.state import CellRun
from rocm_matrix.interrupt import locked
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.results import Check

INSTALL = "project[install]"


def install_requirements(run: CellRun, interpreter: Path) -> Check:
    """Install `requirements` of [project] with uv, and say how that went."""
    job = run.job
    requirements = job.matrix.file.project.requirements
    began = time.monotonic()
    constraints = run.folder / "constraints.txt"
    constraints.write_text("\n".join(run.lock.pins), encoding="utf-8")
    arguments = [f"--python={interpreter}", f"--constraints={constraints.as_uri()}", *_as_arguments(requirements)]
    with locked(job.scratch / "project.lock"):  # Build backends write into the project's folder.
        completed = run.clients.uv.pip("install", *arguments, env=run.lock.build_env, cwd=job.matrix.folder)
    check = Check(
        name=INSTALL,
        status="passed",
        message=", ".join(requirements),
        output=completed.output,
        seconds=time.monotonic() - began,
    )
    if completed.status == 0:
        return check
    return _explain_failure(check, run.lock)


def _as_arguments(requirements: Iterable[str]) -> list[str]:
    arguments = []
    for requirement in requirements:
        if requirement.startswith(("-r ", "-e ")):
            arguments.extend(requirement.split(maxsplit=1))
        else:
            arguments.append(requirement)
    return arguments


def _explain_failure(check: Check, lock: Lock) -> Check:
    """Read uv's output. A conflict with the wheel set or a failed build is a failure, and all else is an error."""
    unsolvable = check.output.partition("No solution found")[2]
    cause = " ".join(unsolvable.partition("\n")[2].split()) or _last_error(check.output)
    in_conflict = []
    for file in lock.wheel_set:
        if re.search(rf"(?<![\w-]){re.escape(file.name)}[=<>!~\[]", unsolvable):
            in_conflict.append(f"{file.name} {file.version}")
    if in_conflict:
        message = f"{check.message} would replace {', '.join(in_conflict)}: {cause}"
        return replace(check, status="failed", message=message)
    status = "failed" if "Failed to build" in check.output else "error"
    return replace(check, status=status, message=f"{check.message} cannot be installed: {cause}")


def _last_error(output: str) -> str:
    """Find the build backend's own words, which come before uv's general hint."""
    errors: list[str] = re.findall(r"(?m)^\W*(?:\w*Error|error): (.+)", output)
    if errors:
        return errors[-1].strip()
    return output.strip().rpartition("\n")[2]
