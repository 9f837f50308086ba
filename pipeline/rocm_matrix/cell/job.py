"""What a run asks of each of its cells. It is plain data, so that it can travel to another process or node."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import msgspec

from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.local import local_source
from rocm_matrix.matrix.schema import LocalSource, Project, RunTable
from rocm_matrix.results.types import Action
from rocm_matrix.wheels.fetch import FILES
from rocm_matrix.wheels.installed import Environment

#: What a job does with each cell. `pipeline.py` has one function for each.
Mode = Literal["test-set", "run-command", "lock", "audit", "check-environment", "check-program", "audit-environment"]
_ACTIONS: dict[Mode, Action] = {
    "test-set": "run",
    "run-command": "run",
    "lock": "lock",
    "audit": "audit",
    "check-environment": "check",
    "check-program": "check",
    "audit-environment": "audit",
}
_PROJECT_SECONDS = 3 * 3600


class JobOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The options that reach the cells just as they were given."""

    keep_venvs: bool = False
    reuse_venvs: bool = False
    rebuild: bool = False
    no_build: bool = False
    #: Whether failures that the policy waives count as known, and so do not fail the run.
    waivers: bool = False
    verbose: bool = False
    #: Whether every call of the user's program is compared, however long that takes.
    every_call: bool = False
    #: The words after `--`: a command that judges a nightly, or the program that `check` follows.
    command: tuple[str, ...] = ()


class Job(JobOptions, frozen=True, kw_only=True):
    mode: Mode
    run: str
    matrix: Matrix
    out: Path
    cache: Path
    #: The variables that the cells inherit. No stage reads `os.environ`, so a job can have others than this process.
    variables: dict[str, str] = {}
    #: What to check, and how: the matrix file's [run] table, with the options in place of its values.
    checking: RunTable = RunTable()
    #: The targets that an option named: such a cell runs even where detection cannot tell the GPU.
    named: tuple[str, ...] = ()
    #: The options to repeat in a rerun command.
    arguments: tuple[str, ...] = ()
    #: Those of them that chose the cells, which `qualify` takes too.
    chosen_by: tuple[str, ...] = ()
    #: The output of `lock` or `audit`, or a wheelhouse, to install from instead of choosing anew.
    locks: Path | None = None
    #: The wheelhouse to make.
    download: Path | None = None
    #: Whether `--data` was given, and so also applies to the reference cell.
    data_named: bool = False
    #: Whether a cell prints nothing but downloads and signs of life, since its caller tells the user the outcome.
    quiet: bool = False
    #: Whether the checks that go wrong are tried again with MIOpen off, to learn whether that would help.
    retests_without_miopen: bool = False
    #: Whether an environment's add-ons are checked although the checks were chosen by name.
    with_addons: bool = False
    #: The user's own environment, to check or audit in place of a wheel set.
    environment: Environment | None = None
    #: Whether the project is tested on top of that environment, as by `check`. Trials of settings leave it out.
    with_project: bool = False
    #: An interpreter of the cells' Python version, to make their venvs from if uv can find or fetch no other.
    spare_interpreter: Path | None = None

    @property
    def action(self) -> Action:
        """The command that the results name, and that runs a cell again."""
        return _ACTIONS[self.mode]

    @property
    def project(self) -> Project:
        """The project that the cells test. It is empty if they test none."""
        if self.environment and not self.with_project:
            return Project()
        return self.matrix.file.project

    @property
    def project_timeout(self) -> float:
        """The deadline of a project's command. That of the checks counts only if the user has changed it."""
        if self.project.timeout:
            return self.project.timeout
        return _PROJECT_SECONDS if self.checking.timeout == RunTable().timeout else self.checking.timeout

    @property
    def wheelhouse(self) -> Path | None:
        """`locks`, if that folder holds the files too."""
        if self.locks and (self.locks / FILES).is_dir():
            return self.locks
        return None

    def local_source(self, cell: Cell) -> LocalSource | None:
        """Give the folder of wheels that a local cell installs from."""
        if cell.source is None:
            return None
        return local_source(self.matrix, cell.source, cell.gfx, cell.python)

    @property
    def scratch(self) -> Path:
        """What the cells of the run share. It is beside the results, which every node of a cluster can reach."""
        return self.out / ".scratch"
