"""The order of a tuning: screen each change, time the promising ones in turns, check their values, then join them."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from msgspec.structs import replace

from rocm_matrix.commands.tune import judge
from rocm_matrix.commands.tune.judge import Measurement, SettingsChange, SettingsTrial, Tuning
from rocm_matrix.results.types import Check

#: After a change has looked good once, it must do so in this many further turns with the baseline.
TURNS = 3
_BASELINE = SettingsChange()
_OUT_OF_TIME = "not tried to the end: the time budget ran out"


class TunedWork(Protocol):
    """What is tuned. Each call starts fresh processes."""

    def measure(self, change: SettingsChange, watched: Collection[str]) -> Measurement:
        """Time the work, and run the checks that are `watched`."""

    def verify(self, change: SettingsChange) -> Measurement:
        """Run every check of values."""


class _OutOfTime(Exception):
    """The budget allows no further process."""


class TuningSearch:
    def __init__(
        self,
        workload: TunedWork,
        verified: Measurement,
        deadline: float,
        say: Callable[[str], None],
        defers_costly_cures: bool = False,
    ) -> None:
        """`verified` is the baseline's check of values. `deadline` is on the clock of `time.monotonic`."""
        self._workload = workload
        self._deadline = deadline
        self._say = say
        self._defers_costly_cures = defers_costly_cures
        #: What `run` has kept.
        self.kept = _BASELINE
        self._watched = judge.problems(verified)
        self._verified = verified
        #: Every turn of the baseline. What goes wrong in any of them is not held against a change.
        self._baselines: list[Measurement] = []
        #: The check of values of each change that got that far, by its label.
        self._verifications = {_BASELINE.label: verified}

    @property
    def verified(self) -> Measurement:
        """The check of values with what was kept."""
        return self._verifications[self.kept.label]

    def run(self, changes: Sequence[SettingsChange]) -> Tuning:
        """Try each change, and give those that help and are right together."""
        trials = []
        for position, change in enumerate(changes, 1):
            self._say(f"[{position}/{len(changes)}] {change.label}")
            trials.append(self._try(change))
            self._say(f"  {trials[-1].reason}")

        chosen = judge.combined([trial for trial in trials if trial.kept])
        joint = []
        if len(chosen) > 1:
            self._say("verifying the kept settings together")
            joint = [self._try_together(chosen)]
            if not joint[0].kept:
                chosen = chosen[:1]
        trials = [_unless_chosen(trial, chosen) for trial in trials]
        kept = self.kept = judge.together(chosen)
        failing = [check.name for check in self.verified.checks if check.status == "failed"]
        return Tuning(settings=kept.settings, remove=kept.remove, trials=(*trials, *joint), failing=tuple(failing))

    def _try_together(self, chosen: Sequence[SettingsTrial]) -> SettingsTrial:
        """Try the kept changes as one. They must do at least what the best of them does alone."""
        joint = self._try(judge.together(chosen))
        if joint.kept and not set(chosen[0].fixed) <= set(joint.fixed):
            return replace(joint, kept=False, reason="together they fix less than the best one does alone")
        return replace(joint, reason=f"together: {joint.reason}")

    def _try(self, change: SettingsChange) -> SettingsTrial:
        try:
            return self._judge(change)
        except _OutOfTime:
            return replace(judge.untried(change, _OUT_OF_TIME), finished=False)

    def _judge(self, change: SettingsChange) -> SettingsTrial:
        if not self._baselines:
            self._measure(_BASELINE)
        pairs = [(self._baselines[-1], self._measure(change))]
        while len(pairs) <= TURNS and judge.is_promising(pairs) and not self._newly_wrong(pairs[-1][1]):
            pairs.append((self._measure(_BASELINE), self._measure(change)))

        # The first pair only picked the change out. Judging by it too would favour a lucky start.
        trial = judge.judge(change, pairs[1:] or pairs)
        wrong = self._newly_wrong(pairs[-1][1])
        if wrong:
            return _refused(judge.untried(change, ""), wrong[0])
        if len(pairs) <= TURNS or not judge.is_promising(pairs):
            return replace(trial, fixed=(), faster={}, reason=_why_not(replace(trial, faster={})))
        if not trial.helps:
            return replace(trial, reason=_why_not(trial))
        is_free = trial.first_call_seconds is not None and not trial.slower
        if self._defers_costly_cures and trial.fixed and not is_free:
            return replace(trial, deferred=True, reason="it cures a fault, but may cost more than a workaround")

        self._require_time()
        verified = self._workload.verify(change)
        wrong = self._newly_wrong(verified)
        if wrong:
            return _refused(trial, wrong[0])
        if verified.no_verdict:
            return replace(
                trial, reason=f"refused: your command's values got no verdict with it: {verified.no_verdict}"
            )
        self._verifications[change.label] = verified
        trial = replace(trial, fixed=tuple(name for name in trial.fixed if name not in judge.problems(verified)))
        if not trial.helps:
            return replace(trial, reason="what it seemed to fix went wrong again")
        return replace(trial, kept=True, reason=_why(trial))

    def _measure(self, change: SettingsChange) -> Measurement:
        self._require_time()
        measurement = self._workload.measure(change, self._watched)
        if change is _BASELINE:
            self._baselines.append(measurement)
        return measurement

    def _newly_wrong(self, measurement: Measurement) -> list[Check]:
        return judge.newly_wrong([self._verified, *self._baselines], measurement)

    def _require_time(self) -> None:
        if time.monotonic() >= self._deadline:
            raise _OutOfTime


def _refused(trial: SettingsTrial, wrong: Check) -> SettingsTrial:
    first_line = wrong.message.partition("\n")[0]
    return replace(trial, reason=f"refused: {wrong.name} does not pass with it: {first_line[:200]}")


def _why(trial: SettingsTrial) -> str:
    if trial.fixed:
        return f"it makes {', '.join(trial.fixed)} pass, and no value goes wrong"
    return "it is faster beyond the noise, and no value goes wrong"


def _why_not(trial: SettingsTrial) -> str:
    if trial.faster:
        return "it loses about as much as it gains, or more"
    if trial.slower:
        return "it measured slower, and faster in nothing"
    return "no gain beyond the noise"


def _unless_chosen(trial: SettingsTrial, chosen: Sequence[SettingsTrial]) -> SettingsTrial:
    if trial.kept and trial not in chosen:
        return replace(
            trial, kept=False, reason=f"it helps alone, but was not verified beside {chosen[0].change.label}"
        )
    return trial
