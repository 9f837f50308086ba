"""Judging a change of settings: what it fixes, what it breaks, and whether it is faster beyond the noise."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from rocm_matrix.results.check_id import STAGES
from rocm_matrix.results.rates import DEFAULT_THRESHOLD, overall_ratio, percent_change, rate_change
from rocm_matrix.results.types import Benchmark, Check
from rocm_matrix.results.workarounds import Workaround, WorkaroundFile


class SettingsChange(msgspec.Struct, frozen=True, kw_only=True):
    """Settings to add and to remove, together."""

    settings: dict[str, str] = {}
    remove: tuple[str, ...] = ()
    #: What it does, from the catalog.
    effect: str = ""
    #: All the workarounds to have with it, if they are not those of the baseline.
    workarounds: WorkaroundFile | None = None

    @property
    def names(self) -> set[str]:
        return {*self.settings, *self.remove}

    @property
    def label(self) -> str:
        added = [f"{name}={value}" for name, value in self.settings.items()]
        removed = [f"without {name}" for name in self.remove]
        return " ".join([*added, *removed, *(["other ways for the costliest calls"] if self.workarounds else [])])


class Measurement(msgspec.Struct, frozen=True, kw_only=True):
    """What one fresh process showed under one choice of settings."""

    checks: tuple[Check, ...]
    rates: dict[str, Benchmark] = {}
    #: Why the values of the user's command got no verdict, although it may have computed on the device.
    no_verdict: str = ""


class Cost(msgspec.Struct, frozen=True):
    """Something that is better low, without a change and with it."""

    baseline: float
    trial: float


class SettingsTrial(msgspec.Struct, frozen=True, kw_only=True):
    """What became of one change."""

    settings: dict[str, str]
    remove: tuple[str, ...]
    kept: bool = False
    #: False if the time budget ran out before there was an answer.
    finished: bool = True
    #: True if it cures a fault at a cost, or at an unknown one, and so was put off until after the workarounds.
    deferred: bool = False
    workarounds: WorkaroundFile | None = None
    reason: str
    effect: str = ""
    #: The checks that failed, or warned of a cliff, without the change and pass with it.
    fixed: tuple[str, ...] = ()
    #: The rates that moved beyond the noise, by how many percent.
    faster: dict[str, float] = {}
    slower: dict[str, float] = {}
    #: The first calls of all benchmarks together, or the first run of the user's command.
    first_call_seconds: Cost | None = None
    peak_memory_bytes: Cost | None = None

    @property
    def change(self) -> SettingsChange:
        return SettingsChange(
            settings=self.settings, remove=self.remove, effect=self.effect, workarounds=self.workarounds
        )

    @property
    def gain(self) -> float:
        """The geometric mean of the rates that moved, as a ratio to the baseline."""
        return overall_ratio([*self.faster.values(), *self.slower.values()])

    @property
    def helps(self) -> bool:
        return bool(self.fixed) or self.gain > 1 + DEFAULT_THRESHOLD / 100


class Tuning(msgspec.Struct, frozen=True, kw_only=True):
    """The answer of `tune`, which is also its JSON."""

    #: What was kept.
    settings: dict[str, str] = {}
    #: The settings that the user has, and is better off without.
    remove: tuple[str, ...] = ()
    #: All that the environment is to have, with those that it had.
    workarounds: tuple[Workaround, ...] = ()
    #: For each faulty call without a workaround, why it has none.
    uncured: dict[str, str] = {}
    trials: tuple[SettingsTrial, ...] = ()
    #: The checks that still fail with what was kept.
    failing: tuple[str, ...] = ()


def untried(change: SettingsChange, reason: str) -> SettingsTrial:
    """Make the trial of a change about which nothing was measured."""
    return SettingsTrial(
        settings=change.settings,
        remove=change.remove,
        effect=change.effect,
        workarounds=change.workarounds,
        reason=reason,
    )


def problems(measurement: Measurement) -> set[str]:
    """Name the checks that a better setting could fix: those that failed, erred or hit a performance cliff."""
    return {check.name for check in measurement.checks if _is_problem(check)}


def newly_wrong(baseline: Iterable[Measurement], trial: Measurement) -> list[Check]:
    """List the checks that go wrong with a change, and never went wrong in that way without it."""
    before = {(check.name, check.status) for measurement in baseline for check in measurement.checks}
    wrong = []
    for check in trial.checks:
        is_regression = check.status == "warning" and (check.name, "passed") in before and not check.settings
        if (check.status in ("failed", "error") or is_regression) and (check.name, check.status) not in before:
            wrong.append(check)
    return wrong


def is_promising(pairs: Sequence[tuple[Measurement, Measurement]]) -> bool:
    """Say whether one problem was fixed, or one rate was faster by the threshold, in every pair so far."""
    gains = [_fixed(baseline, trial) | _looks_faster(baseline, trial) for baseline, trial in pairs]
    return bool(set.intersection(*gains))


def judge(change: SettingsChange, pairs: Sequence[tuple[Measurement, Measurement]]) -> SettingsTrial:
    """Compare the turns of the baseline with those of a change. Whether to keep it also needs its values checked."""
    baselines = [baseline for baseline, _ in pairs]
    trials = [trial for _, trial in pairs]
    faster = {}
    slower = {}
    shared = [name for name in baselines[0].rates if all(name in each.rates for each in (*baselines, *trials))]
    for name in shared:
        old = _across_turns([each.rates[name] for each in baselines])
        new = _across_turns([each.rates[name] for each in trials])
        moved = rate_change(old, new)
        if moved == "faster":
            faster[name] = round(percent_change(old, new), 1)
        elif moved == "slower":
            slower[name] = max(round(percent_change(old, new), 1), -99.9)
    fixed = set.intersection(*(_fixed(baseline, trial) for baseline, trial in pairs))
    return replace(
        untried(change, ""),
        fixed=tuple(sorted(fixed)),
        faster=faster,
        slower=slower,
        first_call_seconds=Cost(_first_calls(baselines, shared), _first_calls(trials, shared)) if shared else None,
        peak_memory_bytes=_peak_memory(baselines[0], trials[0], shared),
    )


def combined(trials: Sequence[SettingsTrial]) -> list[SettingsTrial]:
    """Pick the trials to use together: the best first, and none that touches a setting of a better one."""
    chosen = []
    taken: set[str] = set()
    for trial in sorted(trials, key=lambda trial: (len(trial.fixed), trial.gain), reverse=True):
        if taken.isdisjoint(trial.change.names):
            chosen.append(trial)
            taken |= trial.change.names
    return chosen


def together(trials: Iterable[SettingsTrial]) -> SettingsChange:
    """Join the changes of several trials."""
    settings: dict[str, str] = {}
    remove: list[str] = []
    workarounds = None
    for trial in trials:
        workarounds = trial.workarounds or workarounds
        settings |= trial.settings
        remove += trial.remove
    return SettingsChange(settings=settings, remove=tuple(remove), workarounds=workarounds)


def _is_problem(check: Check) -> bool:
    is_cliff = check.warning_reason == "slow" and not check.settings
    return check.status in ("failed", "error") or is_cliff


def _fixed(baseline: Measurement, trial: Measurement) -> set[str]:
    passed = {check.name for check in trial.checks if check.status == "passed"}
    if not problems(trial):
        passed.update(STAGES)  # A stage such as `host` is recorded only when it goes wrong.
    return problems(baseline) & passed


def _looks_faster(baseline: Measurement, trial: Measurement) -> set[str]:
    names = set()
    for name, old in baseline.rates.items():
        new = trial.rates.get(name)
        if new and new.work == old.work and percent_change(old, new) > DEFAULT_THRESHOLD:
            names.add(name)
    return names


def _across_turns(rates: Sequence[Benchmark]) -> Benchmark:
    """Make one rate of several turns. The turns show the noise between processes, so no allowance for drift is made."""
    medians = [rate.median for rate in rates]
    median = statistics.median(medians)
    spread = max((max(medians) - min(medians)) / 2 / median, min(rate.spread for rate in rates) / 2)
    work = " and ".join(sorted({rate.work for rate in rates}))
    return Benchmark(unit=rates[0].unit, work=work, samples=tuple(medians), median=median, spread=spread)


def _first_calls(turns: Sequence[Measurement], names: Sequence[str]) -> float:
    totals = [sum(turn.rates[name].first_call_seconds for name in names) for turn in turns]
    return round(statistics.median(totals), 3)


def _peak_memory(baseline: Measurement, trial: Measurement, names: Sequence[str]) -> Cost | None:
    """Give the peak memory of the benchmark in which it changes most."""
    costs = []
    for name in names:
        before = baseline.rates[name].peak_memory_bytes
        after = trial.rates[name].peak_memory_bytes
        if before and after:
            costs.append(Cost(before, after))
    return max(costs, key=lambda cost: abs(cost.trial - cost.baseline), default=None)
