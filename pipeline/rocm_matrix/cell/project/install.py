"""Installing the project's requirements on top of a wheel set, which is held fixed."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.state import CellRun
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.types import Check
from rocm_matrix.util.interrupt import locked
from rocm_matrix.util.process import Completed
from rocm_matrix.wheels.install import install_folders
from rocm_matrix.wheels.select.dependencies import find_block_page
from rocm_matrix.wheels.uv import DISK_FULL
from rocm_matrix.wheels.verify import packages_unlike_their_record

INSTALL = "project[install]"
#: How uv says that it could not get a file, or the tools of a build. It may still say "Failed to build" first.
_NOT_OBTAINED = re.compile(r"Failed to (?:fetch|download `|(?:resolve|install) requirements from)")
#: setuptools says this when it takes a folder, such as that of the reports, for one of the project's packages.
_FLAT_LAYOUT = "Multiple top-level packages discovered"


def install_requirements(run: CellRun, interpreter: Path) -> Check:
    """Install `requirements` of [project] with uv, and say how that went."""
    job = run.job
    requirements = job.matrix.file.project.requirements
    began = time.monotonic()
    constraints = run.folder / "constraints.txt"
    constraints.write_text("\n".join(run.lock.pins), encoding="utf-8")
    arguments = [f"--python={interpreter}", f"--constraints={constraints.as_uri()}", *_as_arguments(requirements)]
    with locked(job.scratch / "project.lock"):  # Build backends write into the project's folder.
        completed = _install_undamaged(run, interpreter, arguments)
    check = Check(
        name=INSTALL,
        status="passed",
        message=", ".join(requirements),
        output=completed.output,
        seconds=time.monotonic() - began,
    )
    if completed.exit_code == 0:
        return check
    blocked = find_block_page(completed.output, run.clients)
    if blocked:
        return replace(check, status="error", message=str(blocked), output="")
    return explain_failure(check, run.lock)


def _install_undamaged(run: CellRun, interpreter: Path, arguments: list[str]) -> Completed:
    """Run uv. A package that came damaged or edited from uv's cache is fetched and installed again."""
    uv = run.clients.uv
    install = functools.partial(uv.pip, "install", *arguments, env=run.lock.build_env, cwd=run.job.matrix.folder)
    completed = install()
    if completed.exit_code != 0:
        return completed
    damaged = packages_unlike_their_record(install_folders(interpreter), skipped=run.lock.packages)
    if not damaged:
        return completed
    uv.empty_cache(damaged)
    return install(*(f"--reinstall-package={name}" for name in damaged))


def _as_arguments(requirements: Iterable[str]) -> list[str]:
    arguments = []
    for requirement in requirements:
        if requirement.startswith(("-r ", "-e ")):
            arguments.extend(requirement.split(maxsplit=1))
        else:
            arguments.append(requirement)
    return arguments


def explain_failure(check: Check, lock: Lock) -> Check:
    """Read uv's output. A conflict with the wheel set or a failed build is a failure, and all else is an error."""
    unsolvable = check.output.partition("No solution found")[2]
    cause = " ".join(unsolvable.partition("\n")[2].split()) or _last_error(check.output)
    if _NOT_OBTAINED.search(check.output) or DISK_FULL.search(check.output):
        return replace(check, status="error", message=f"{check.message} cannot be installed: {cause}")
    in_conflict = []
    for file in lock.wheel_set:
        if re.search(rf"(?<![\w-]){re.escape(file.name)}[=<>!~\[]", unsolvable):
            in_conflict.append(f"{file.name} {file.version}")
    if in_conflict:
        message = f"{check.message} would replace {', '.join(in_conflict)}: {cause}"
        return replace(check, status="failed", message=message)
    status = "failed" if "Failed to build" in check.output and _FLAT_LAYOUT not in check.output else "error"
    return replace(check, status=status, message=f"{check.message} cannot be installed: {cause}")


def _last_error(output: str) -> str:
    """Find the build backend's own words, which come before uv's general hint."""
    errors: list[str] = re.findall(r"(?m)^\W*(?:\w*Error|error): (.+)", output)
    if errors:
        return errors[-1].strip()
    return output.strip().rpartition("\n")[2]
