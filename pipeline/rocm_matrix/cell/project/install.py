"""Installing the project's requirements on top of a wheel set, which is held fixed.

An installer builds in an environment of its own, with whatever torch the user's index has. That is right for plain
Python. Anything that compiles is built by the cell's Python instead, with its build tools in a folder beside it.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from rocm_matrix.cell.project.requirements import (
    SDK_PARTS,
    Entry,
    LocalProject,
    as_local_project,
    local_projects,
    name_of,
    sdk_extras,
    spelled_out,
)
from rocm_matrix.cell.project.workspace import Workspace
from rocm_matrix.cell.state import CellRun
from rocm_matrix.results.types import Check
from rocm_matrix.util import process
from rocm_matrix.util.files import fit_for_search_path
from rocm_matrix.wheels.installed import describe_python
from rocm_matrix.wheels.select.dependencies import find_block_page
from rocm_matrix.wheels.uv import DISK_FULL

INSTALL = "project[install]"
_LEAST_SECONDS = 3600
#: How uv says that it could not get a file, or the tools of a build. It may still say "Failed to build" first.
_NOT_OBTAINED = re.compile(r"Failed to (?:fetch|download `|(?:resolve|install) requirements from)")
#: How builds say that the host lacks a compiler, Python's headers or a GPU toolkit.
_NO_TOOLCHAIN = re.compile(
    r"(?:No such file or directory:|'which',) '[^'.]*(?:cc|\+\+)'"
    r"|(?:cc|\+\+)(?:' failed: No such file|: (?:command )?not found)"
    r"|Visual C\+\+ [\d.]+ or greater is required|Python\.h: No such file"
    r"|(?:CUDA|ROCM)_HOME environment variable is not set"
)
#: setuptools says this when it takes a folder, such as that of the reports, for one of the project's packages.
_FLAT_LAYOUT = "Multiple top-level packages discovered"
_FAILED_BUILD = re.compile(r"Failed to (?:download and )?build `([\w.-]+)(?:==| @)")
_BUILD_WANTS_TORCH = re.compile(r"No module named 'torch'|\btorch<0")
_UNSOLVED_TOOLS = re.compile(r"No solution found when resolving: (.*)")
#: Prints what a build backend needs besides that which pyproject.toml lists, such as CMake.
_ASK_BACKEND = """
import pkgutil, sys
backend, hook, *folders = sys.argv[1:]
sys.path[:1] = folders
for tool in getattr(pkgutil.resolve_name(backend), hook, list)():
    print("\\nbuild tool:", tool)
"""


class _UvFailed(Exception):
    def __init__(self, completed: process.Completed) -> None:
        self.completed = completed


def install_requirements(run: CellRun, workspace: Workspace, env: Mapping[str, str]) -> Check:
    """Install `requirements` of [project] with uv, and say how that went. `env` are the cell's variables."""
    began = time.monotonic()
    installer = _Installer(run, workspace, env)
    check = Check(name=INSTALL, status="passed", message=", ".join(run.job.project.requirements))
    try:
        installer.install()
    except _UvFailed as failure:
        check = replace(check, output=failure.completed.output)
        blocked = find_block_page(check.output, run.clients)
        if blocked:
            check = replace(check, status="error", message=str(blocked), output="")
        elif process.ending_of(failure.completed.exit_code) != "exited":
            how = process.describe_end(failure.completed.exit_code, installer.timeout)
            check = replace(check, status="error", message=f"{check.message} cannot be installed: {how}")
        else:
            check = explain_failure(check, installer.fixed)
    return replace(check, seconds=time.monotonic() - began)


class _Installer:
    def __init__(self, run: CellRun, workspace: Workspace, env: Mapping[str, str]) -> None:
        self._run = run
        self._workspace = workspace
        self._env = workspace.variables(env)
        self._home = run.job.matrix.folder
        self._requirements = run.job.project.requirements
        self._tools = fit_for_search_path(workspace.folder) / "tools"
        #: The packages that the cell's own Python builds.
        self._built_here: list[str] = []
        self.timeout = max(run.job.project_timeout, _LEAST_SECONDS)
        #: The versions that no requirement may change.
        self.fixed = _wheel_set(run)

    def install(self) -> None:
        """Build what compiles, and then install all the requirements together. Raises _UvFailed."""
        first = self._sdk_requirements()
        if self._workspace.compiled:
            first += self._listed_before_any_folder()
        if first:
            self._install(first)
        self._built_here += self._build_compiled_projects()
        self._install(self._requirements)

    def _install(self, requirements: Sequence[str]) -> None:
        """Install requirements. A dependency that turns out to build with torch is then built by the cell's Python."""
        while True:
            try:
                self._install_once(requirements)
            except _UvFailed as failure:
                self._built_here.append(self._prepare_to_build_here(failure))
            else:
                return

    def _sdk_requirements(self) -> list[str]:
        """Ask for the parts of ROCm before any build needs them, so that a lock without them is named as the cause."""
        extras = sdk_extras(self._requirements, self._home)
        if extras and "rocm" not in self.fixed:
            self._run.note(f"rocm[{','.join(extras)}] is left out: this torch does not use the `rocm` package.")
            return []
        return [SDK_PARTS[extra] for extra in extras]

    def _listed_before_any_folder(self) -> list[str]:
        """List the requirements that a build may count on without declaring them."""
        earlier = []
        for requirement in self._requirements:
            if local_projects([requirement], self._home):
                break
            if not Entry.parse(requirement).option:
                earlier.append(requirement)
        return earlier

    def _build_compiled_projects(self) -> list[str]:
        """Build and install them without their dependencies, and return their names, which only a build can tell."""
        workspace = self._workspace
        if not workspace.compiled:
            return []
        for project in workspace.compiled:
            self._install_tools(project.build_system.requires)
            self._install_tools(self._further_tools(project))
            line = project.as_line(workspace.source_of(project.folder))
            self._pip("--no-deps", "--no-build-isolation", self._file_option("requirements", [line]))
        installed = describe_python(workspace.interpreter, isolated=True).installed()
        return [name for name, package in installed.items() if '"dir_info"' in package.read("direct_url.json")]

    def _further_tools(self, project: LocalProject) -> list[str]:
        """Ask the build backend. setuptools is not asked: it would run setup.py once more, and it fetches its own."""
        system = project.build_system
        if system.build_backend.startswith("setuptools."):
            return []
        hook = "get_requires_for_build_editable" if project.editable else "get_requires_for_build_wheel"
        python = str(self._workspace.interpreter)
        command = [python, "-c", _ASK_BACKEND, system.build_backend, hook, *system.backend_path]
        folder = self._workspace.source_of(project.folder)
        completed = process.run(command, self._with_tools(), timeout=self.timeout, cwd=folder)
        # If the backend fails, the build will too, and say why.
        return re.findall(r"(?m)^build tool: (.+?)\s*$", completed.output)

    def _prepare_to_build_here(self, failure: _UvFailed) -> str:
        """Return the dependency whose isolated build stopped for want of torch, with its tools installed."""
        output = failure.completed.output
        package = _FAILED_BUILD.search(output)
        if package is None or package[1] in self._built_here or not _BUILD_WANTS_TORCH.search(output):
            raise failure
        declared = re.findall(r"`([^`]+)`", " ".join(_UNSOLVED_TOOLS.findall(output)))
        self._install_tools(["setuptools", *declared])
        return package[1]

    def _install_tools(self, tools: Iterable[str]) -> None:
        """Install build tools outside the venv, where they cannot stand in for a missing dependency."""
        from_the_cell = {*self.fixed, *SDK_PARTS.values(), "rocm"}
        wanted = [tool for tool in tools if name_of(tool) not in from_the_cell]
        if wanted:
            excludes = self._file_option("excludes", from_the_cell)
            self._pip(f"--target={self._tools}", excludes, self._file_option("requirements", wanted))

    def _install_once(self, requirements: Iterable[str]) -> None:
        """Install requirements of the matrix file. No part of ROCm may come from the user's index."""
        lines: list[str] = []
        arguments = [f"--no-build-isolation-package={name}" for name in self._built_here]
        for requirement in requirements:
            if local_projects([requirement], self._home):  # On the command line, a folder would be built again.
                lines += map(self._line_for_this_cell, spelled_out(requirement, self._home))
            else:
                arguments += filter(None, Entry.parse(requirement))
        if lines:
            arguments.append(self._file_option("requirements", lines))

        constraints = [f"{name}=={version}" for name, version in self.fixed.items()]
        if "rocm" in self.fixed:
            constraints += [f"{name}<0" for name in SDK_PARTS.values() if name not in self.fixed]
        else:
            arguments.append(self._file_option("excludes", ["rocm", *SDK_PARTS.values()]))
        self._pip(self._file_option("constraints", constraints), *arguments)

    def _line_for_this_cell(self, entry: Entry) -> str:
        """Return an entry as a line of a requirements file. A folder is replaced with the cell's copy of it."""
        project = as_local_project(entry, self._home)
        if project is None:
            return " ".join(filter(None, entry))
        return project.as_line(self._workspace.source_of(project.folder))

    def _pip(self, *arguments: str) -> None:
        """Run `uv pip install` under the cell's variables. No isolated build can get a torch."""
        run = self._run
        inherited = {name: value for name, value in run.job.variables.items() if name != "PYTHONPATH"}
        # The inherited ones reach uv anyway, but for those that would change its indexes or its cache.
        env = {name: value for name, value in self._with_tools().items() if inherited.get(name) != value}
        completed = self._workspace.uv.pip(
            "install",
            f"--python={self._workspace.interpreter}",
            self._file_option("build-constraints", ["torch<0"]),
            *arguments,
            env=env | (run.draft.lock.build_env if run.draft.lock else {}),
            cwd=self._workspace.source_of(self._home),
            timeout=self.timeout,
        )
        if completed.exit_code != 0:
            raise _UvFailed(completed)
        run.progress.log(completed.output)

    def _with_tools(self) -> dict[str, str]:
        env = dict(self._env)
        if self._tools.exists():
            for name, folder in (("PYTHONPATH", self._tools), ("PATH", self._tools / "bin")):
                env[name] = os.pathsep.join(filter(None, [str(folder), env.get(name)]))
        return env

    def _file_option(self, option: str, lines: Iterable[str]) -> str:
        """Write the file of one of uv's options, and return that option."""
        file = self._workspace.folder / f"{option}.txt"
        file.write_text("\n".join(lines), encoding="utf-8")
        return f"--{option}={file.as_uri()}"


def _wheel_set(run: CellRun) -> dict[str, str]:
    if run.job.environment:
        is_of_the_set = run.job.matrix.catalog.is_channel_package
        return {name: version for name, version in run.draft.packages.items() if is_of_the_set(name)}
    return {file.name: file.version for file in run.lock.wheel_set}


def explain_failure(check: Check, wheel_set: Mapping[str, str]) -> Check:
    """Read uv's output. A conflict with the wheel set or a failed build is a failure, and all else is an error."""
    unsolvable = check.output.partition("No solution found")[2]
    cause = " ".join(unsolvable.partition("\n")[2].split()) or _last_error(check.output)
    if any(trouble.search(check.output) for trouble in (_NOT_OBTAINED, DISK_FULL, _NO_TOOLCHAIN)):
        return replace(check, status="error", message=f"{check.message} cannot be installed: {cause}")
    for extra, package in SDK_PARTS.items():
        if package in unsolvable and package not in wheel_set:
            advice = "List it in `requirements` and lock the cell again or, with --env, install it there"
            message = f"{check.message} needs rocm[{extra}], which these wheels lack. {advice}."
            return replace(check, status="error", message=message)
    in_conflict = []
    for name, version in wheel_set.items():
        if re.search(rf"(?<![\w-]){re.escape(name)}[=<>!~\[]", unsolvable):
            in_conflict.append(f"{name} {version}")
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
