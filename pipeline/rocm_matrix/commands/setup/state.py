"""What the steps of one run of `setup` share."""

from __future__ import annotations

from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.plain_start import PlainStart
from rocm_matrix.cli.dialog import Dialog, warn
from rocm_matrix.commands.setup import mend
from rocm_matrix.commands.setup.variables import sort_variables
from rocm_matrix.environment import uv_project
from rocm_matrix.environment.journal import Journal
from rocm_matrix.environment.switch import AS_IT_WAS
from rocm_matrix.results.reading import recent_cells, standings_beside
from rocm_matrix.results.standing import Standing
from rocm_matrix.util.errors import NoVerdict


class Setup:
    """One run of `setup`. `journal` is None if there is no environment yet."""

    def __init__(self, path: Path, job: Job, dialog: Dialog, journal: Journal | None) -> None:
        self.path = path.absolute()
        self.dialog = dialog
        self.journal = journal
        self.asked = job.checking
        self.recent = recent_cells(job.cache)
        #: A failure in this host's earlier runs counts against a set, as it does for `best`.
        self.standings = standings_beside(self.recent)
        self.target, *self.other_targets = job.named
        self.variables = sort_variables(job.variables, journal.environment if journal else None)
        #: This shell's variables may say where the host's own ROCm is.
        self.shell_job = replace(job, command=())
        self.job = self.variables.for_environment(replace(self.shell_job, named=(self.target,)))
        self.mender = mend.Mender(self.job, job.command, dialog)
        self._cautions_given: set[str] = set()

    def caution(self, texts: list[str]) -> None:
        """Give those of the warnings that the user has not seen yet."""
        warn(self.dialog, [text for text in texts if text not in self._cautions_given])
        self._cautions_given.update(texts)

    def project_would_replace(self, present: Standing) -> bool:
        """Tell whether `uv run` would put another torch in the place of the present one."""
        return self.journal is not None and uv_project.would_replace(self.journal.top, present.result.packages["torch"])


def require_tested_gpu(start: PlainStart) -> None:
    if start.device_problem:
        raise NoVerdict(f"{start.device_problem} {AS_IT_WAS}")
