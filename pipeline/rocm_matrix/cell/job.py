"""What a run asks of each of its cells. It is plain data, so that it can travel to another process or node."""

from __future__ import annotations

from pathlib import Path

import msgspec

from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.local import local_source
from rocm_matrix.matrix.schema import LocalSource, RunSettings
from rocm_matrix.records.results import Action
from rocm_matrix.wheels.environment import Environment
from rocm_matrix.wheels.fetch import FILES


class JobOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The options that reach the cells just as they were given."""

    keep_venvs: bool = False
    reuse_venvs: bool = False
    rebuild: bool = False
    no_build: bool = False
    #: Whether failures that the policy waives count as known, and so do not fail the run.
    waivers: bool = False
    verbose: bool = False
    #: The words after `--`: a command that judges a nightly, or the program that `check` follows.
    command: tuple[str, ...] = ()


class Job(JobOptions, frozen=True, kw_only=True):
    action: Action
    run: str
    matrix: Matrix
    out: Path
    cache: Path
    settings: RunSettings = RunSettings()
    #: The targets that an option named: such a cell runs even where detection cannot tell the GPU.
    named: tuple[str, ...] = ()
    #: The options to repeat in a rerun command.
    arguments: tuple[str, ...] = ()
    #: The output of `lock` or `audit`, or a wheelhouse, to install from instead of choosing anew.
    locks: Path | None = None
    #: The wheelhouse to make.
    download: Path | None = None
    #: Whether `--data` was given, and so also applies to the reference cell.
    data_named: bool = False
    #: Whether a cell prints nothing but downloads and signs of life, since its caller tells the user the outcome.
    quiet: bool = False
    #: The user's own environment, to check or audit in place of a wheel set.
    environment: Environment | None = None
    #: An interpreter of the cells' Python version, to make their venvs from if uv can find or fetch no other.
    spare_interpreter: Path | None = None

    @property
    def each_gpu(self) -> bool:
        return self.settings.each_gpu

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
