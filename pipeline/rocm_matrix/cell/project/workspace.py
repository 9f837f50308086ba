"""Where, and under which variables, one cell builds and tests the project. It shares nothing with another cell."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from rocm_matrix.cell.project.overlay import make_overlay, remove_placeholders
from rocm_matrix.cell.project.requirements import SDK_PARTS, LocalProject, local_projects
from rocm_matrix.cell.project.sources import SourceCopy, has_compiled_sources
from rocm_matrix.cell.state import CellRun
from rocm_matrix.cell.variables import activated_path
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.util import process
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.files import remove_tree
from rocm_matrix.util.text import decode
from rocm_matrix.wheels.uv import Uv

_SOURCES = "src"
#: The first call of `rocm-sdk path` unpacks gigabytes.
_SDK_SECONDS = 1800
_FIND_SECONDS = 60
_FIND_TORCH = "import importlib.util, sys; del sys.path[0]; print(); print(importlib.util.find_spec('torch').origin)"


class Workspace:
    def __init__(self, run: CellRun, folder: Path, interpreter: Path) -> None:
        """`interpreter` is that of the cell's venv or, over a user's environment, that of a venv to be in `folder`."""
        self._run = run
        self.folder = folder
        self.interpreter = interpreter
        #: It has a cache of its own, since uv would reuse a wheel that it built against another torch.
        self.uv = Uv(run.clients.uv.network, folder / "uv")
        #: Whether the commands can run. None until the project is installed, or has failed to be.
        self.is_ready: bool | None = None
        #: The requirements that are built from sources, and those of them that need the cell's torch or a compiler.
        self.projects: list[LocalProject] = []
        self.compiled: list[LocalProject] = []
        #: The folder of the torch under test, if that is a user's.
        self.torch_site = ""
        self._variables: dict[str, str] = {}
        self._copy: SourceCopy | None = None
        self._works_in_copy = False
        self._times: dict[Path, int] = {}

    def prepare(self, env: Mapping[str, str]) -> None:
        """Make the venv and the copy of the sources, where they are needed. `env` are the cell's variables."""
        environment = self._run.job.environment
        if environment:
            make_overlay(environment, self.interpreter, self.uv)
            self.torch_site = _site_of_torch(environment.interpreter, env)
        self._variables = self._own_variables(env)
        self._copy_sources()

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the cell's variables, with those for building and running the project."""
        return {**env, **self._variables}

    def source_of(self, folder: Path) -> Path:
        """Return the folder to build in, for one of the user's."""
        return self._copy.place_of(folder.resolve()) if self._copy else folder

    def working_folder(self, folder: Path) -> Path:
        """Return the folder to run a command in, for one of the user's."""
        return self.source_of(folder) if self._works_in_copy else folder

    def finish_install(self) -> None:
        """Get ready for the commands. Tests that import from the sources need any module that the build generated."""
        if self._run.job.environment:
            remove_placeholders(self.interpreter)
        if any(path.suffix == ".py" for path in self._newly_written()):
            self._works_in_copy = True

    def close(self) -> None:
        """Delete the workspace. The sources stay if commands wrote there, or if a kept venv may refer to them."""
        job = self._run.job
        written = self._newly_written() if self.is_ready and self._works_in_copy else []
        if not (written or (self._copy and (job.keep_venvs or job.reuse_venvs))):
            remove_tree(self.folder)
            return
        for path in self.folder.iterdir():
            if path.name != _SOURCES:
                remove_tree(path)
        if written:
            place = self.source_of(job.matrix.folder)
            self._run.note(f"What the project's commands wrote is in {place}, until this cell runs again.")

    def _newly_written(self) -> list[Path]:
        """List the files of the copy that were written since the last call."""
        before = self._times
        self._times = self._copy.times() if self._copy else {}
        return [path for path, time in self._times.items() if before.get(path) != time]

    def _copy_sources(self) -> None:
        job = self._run.job
        home = job.matrix.folder.resolve()
        ignored = {job.out, job.cache.resolve()}
        self.projects = local_projects(job.project.requirements, home)
        folders = {home, *(project.folder for project in self.projects)}
        native = {folder for folder in folders if has_compiled_sources(folder, ignored)}
        self.compiled = [each for each in self.projects if each.folder in native or each.builds_with_torch]
        compiles = bool(native or self.compiled)
        if not compiles and all(project.editable for project in self.projects):
            return
        self._copy = SourceCopy(list(folders), self.folder / _SOURCES)
        self._copy.make(ignored, with_binaries=not compiles)
        self._works_in_copy = compiles or any(project.editable for project in self.projects)
        self._times = self._copy.times()

    def _own_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that tie a build to this cell. The matrix file may name another target or ROCm."""
        run = self._run
        defaults = {}
        if is_amd(run.wheels_gfx):
            defaults["PYTORCH_ROCM_ARCH"] = run.wheels_gfx
        sdk = self._sdk_folder(env)
        if sdk:
            defaults |= {"ROCM_HOME": sdk, "ROCM_PATH": sdk}
        variables = {name: value for name, value in defaults.items() if name not in run.cell.env}
        variables["TORCH_EXTENSIONS_DIR"] = str(self.folder / "extensions")
        if run.job.environment:
            variables["VIRTUAL_ENV"] = str(self.folder)
            variables["PATH"] = activated_path(self.interpreter, env.get("PATH", os.defpath))
        return variables

    def _sdk_folder(self, env: Mapping[str, str]) -> str | None:
        """Unpack the cell's `rocm[devel]`, and return its root. In a user's environment, that would change files."""
        run = self._run
        if run.job.environment or SDK_PARTS["devel"] not in run.lock.packages:
            return None
        command = [str(self.interpreter), "-I", "-m", "rocm_sdk", "path", "--root"]
        answer = process.capture(command, env=env, timeout=_SDK_SECONDS)
        if answer.exit_code != 0:
            run.progress.log(decode(answer.stderr))
            run.note("`rocm-sdk path --root` failed, so the project is built without ROCM_HOME set to rocm[devel].")
            return None
        return _last_line(answer)


def _site_of_torch(interpreter: Path, env: Mapping[str, str]) -> str:
    """Ask a Python where it imports torch from. That of an editable install is not beside its metadata."""
    answer = process.capture([str(interpreter), "-c", _FIND_TORCH], env=env, timeout=_FIND_SECONDS)
    if answer.exit_code != 0:
        raise NoVerdict(f"{interpreter} does not say where its torch is\n{decode(answer.stderr)}")
    return str(Path(_last_line(answer)).parents[1])


def _last_line(answer: process.Captured) -> str:
    return decode(answer.stdout).strip().rpartition("\n")[2]
