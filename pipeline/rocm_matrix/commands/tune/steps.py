"""The order of a tuning: settings that cost nothing, workarounds for faults, costly cures, and then faster ways."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.program_checks import PROGRAM
from rocm_matrix.commands.tune.judge import Measurement, SettingsChange, Tuning
from rocm_matrix.commands.tune.search import TuningSearch
from rocm_matrix.commands.tune.workload import EnvironmentWorkload
from rocm_matrix.results.types import CellResult
from rocm_matrix.results.workarounds import WorkaroundFile
from rocm_matrix.util.live import Say
from rocm_matrix.workarounds.mending import Mended, Mending, mendable
from rocm_matrix.workarounds.speedups import find_speedups
from rocm_matrix.workarounds.trials import OutOfTime, Subject


class Tuner:
    """Each step takes what the earlier ones kept as its baseline."""

    def __init__(
        self, workload: EnvironmentWorkload, found: CellResult, installed: WorkaroundFile, deadline: float, say: Say
    ) -> None:
        self._workload = workload
        self._found = found
        self._deadline = deadline
        self._say = say
        say("checking the environment as it is")
        self._first = self._verified = workload.verify(SettingsChange())
        self._workarounds = installed
        self._tuning = Tuning()

    @property
    def mended(self) -> Mended:
        """The workarounds, and the checks as they end with all that was kept."""
        passing = {check.name for check in self._verified.checks if check.status == "passed"}
        cured = tuple(check.name for check in mendable(self._first.checks) if check.name in passing)
        return Mended(self._workarounds, self._verified.checks, cured)

    def run(self, changes: Sequence[SettingsChange]) -> Tuning:
        has_faults = bool(mendable(self._verified.checks))
        halfway = (time.monotonic() + self._deadline) / 2
        self._try(changes, halfway if has_faults else self._deadline, defers_costly_cures=has_faults)
        if self._found.status == "passed" or self._tuning.settings or self._tuning.remove:
            self._mend()
        deferred = [trial for trial in self._tuning.trials if trial.deferred and mendable(self._verified.checks)]
        self._tuning = replace(self._tuning, trials=tuple(each for each in self._tuning.trials if each not in deferred))
        self._try([trial.change for trial in deferred], self._deadline)
        with contextlib.suppress(OutOfTime):
            self._speed_up()
        failing = tuple(check.name for check in self._verified.checks if check.status == "failed")
        return replace(self._tuning, workarounds=self._workarounds.workarounds, failing=failing)

    def _try(self, changes: Sequence[SettingsChange], deadline: float, *, defers_costly_cures: bool = False) -> None:
        if not changes:
            return
        search = TuningSearch(self._workload, self._verified, deadline, self._say, defers_costly_cures)
        tried = search.run(changes)
        self._verified = search.verified
        kept = search.kept
        self._workarounds = kept.workarounds or self._workarounds
        self._workload.keep(kept)
        self._tuning = replace(
            self._tuning,
            settings=self._tuning.settings | tried.settings,
            remove=(*self._tuning.remove, *tried.remove),
            trials=(*self._tuning.trials, *tried.trials),
        )

    def _mend(self) -> None:
        workload = self._workload
        mending = Mending(workload.work, workload.variables, self._found, self._deadline, self._say)
        mended = mending.mend(self._verified.checks, self._workarounds)
        self._tuning = replace(self._tuning, uncured=dict(mended.uncured))
        if mended.workarounds != self._workarounds:
            self._workarounds = mended.workarounds
            self._verified = Measurement(checks=mended.checks)
            workload.keep(SettingsChange(workarounds=mended.workarounds))

    def _speed_up(self) -> None:
        """Try faster ways on the command's costliest calls, and keep them if the whole command gains."""
        costly = [each for each in self._workload.work.costly_calls if each.script]
        if not costly or any(check.name == PROGRAM for check in mendable(self._verified.checks)):
            return
        self._say("timing other ways to compute the costliest calls")
        kept = self._workarounds.workarounds
        with self._workload.work.trials(self._workload.variables, self._deadline) as trials:
            faster = find_speedups(
                trials, [(Subject(Path(each.script), each.place), each.share) for each in costly], kept
            )
        if faster.workarounds:
            together = replace(faster, workarounds=(*kept, *faster.workarounds))
            self._try([SettingsChange(workarounds=together)], self._deadline)
