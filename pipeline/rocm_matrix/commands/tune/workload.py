"""Running the checks, the benchmarks or the user's command under one change of settings."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.command import run_as_check, with_guard
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.program_checks import NOTHING_COMPARED, PROGRAM
from rocm_matrix.cell.project import outcomes
from rocm_matrix.cell.stages.program import resolve_command
from rocm_matrix.cell.suite import select_checks
from rocm_matrix.cell.variables import activated_path
from rocm_matrix.commands.tune.candidates import files_written_by
from rocm_matrix.commands.tune.judge import Measurement, SettingsChange
from rocm_matrix.environment.startup_hook import CUDNN_SWITCH
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.schema import RunTable
from rocm_matrix.probe.checks import CHECKS
from rocm_matrix.probe.registry import Spec
from rocm_matrix.results.check_id import DEVICE, SHADOW, CheckId
from rocm_matrix.results.rates import measured_rates
from rocm_matrix.results.types import Benchmark, CellResult, Check
from rocm_matrix.workarounds.work import Work, checks_of_command, skipping

_COMMAND = "command"


class EnvironmentWorkload:
    """The work of one environment on one GPU. Each trial leaves its result and log in a folder of `job.out`."""

    def __init__(self, job: Job, cell: Cell) -> None:
        self._job = job
        self.work = Work(job, cell)
        #: Those of the baseline, which has all that was kept so far.
        self.variables = dict(job.variables)
        self._timed, self._of_values = split_checks(job.checking)
        #: With a command, the checks that no option asks for only guard against a setting that breaks other work.
        self._guards: list[str] = []
        if job.command and not (job.checking.suite or job.checking.checks or job.checking.uses):
            smoke = _names(select_checks("smoke", ()), timed=False)
            self._guards = [name for name in self._of_values if name not in smoke]
            self._of_values = smoke
        #: How long the user's command took the first time, by the change's label.
        self._first_runs: dict[str, float] = {}

    def keep(self, change: SettingsChange) -> None:
        """Make a change part of the baseline."""
        self.variables = self._variables_with(change)
        self._first_runs.clear()

    def identify(self) -> CellResult:
        """Find the device and the settings in effect, without any check."""
        return self.work.run_checks(self.variables, [DEVICE])

    def measure(self, change: SettingsChange, watched: Collection[str]) -> Measurement:
        """Time the benchmarks or the command, and run the checks that are `watched`."""
        variables = self._variables_with(change)
        watched_checks = [name for name in CHECKS if name in watched]
        if not self._job.command:
            result = self.work.run_checks(variables, [*self._timed, *watched_checks])
            return Measurement(checks=result.checks, rates=measured_rates(result))

        timed = self._time_command(change)
        checks = list(timed.checks)
        if watched_checks:
            checks += self.work.run_checks(variables, watched_checks).checks
        if any(CheckId.parse(name).name == SHADOW for name in watched):
            checks += checks_of_command(self.work.run_command(variables).checks)
        return replace(timed, checks=tuple(checks))

    def verify(self, change: SettingsChange) -> Measurement:
        """Check the values of the selected checks, and those of the command's own operator calls."""
        variables = self._variables_with(change)
        checks = list(self.work.run_checks(variables, self._of_values).checks)
        if not self._job.command:
            return Measurement(checks=tuple(checks))
        if change.names and self._guards:
            checks += self._broken_guards(variables)
        of_command = measurement_of_program(self.work.run_command(variables).checks)
        return replace(of_command, checks=(*checks, *of_command.checks))

    def _broken_guards(self, variables: Mapping[str, str]) -> list[Check]:
        """Return the guarding checks that go wrong under these variables, and not at the baseline."""
        checks = self.work.run_checks(variables, self._guards).checks
        wrong = [check for check in checks if check.status in ("failed", "error", "warning") and not check.settings]
        if not wrong:
            return []
        usual = self.work.run_checks(
            self.variables, [check.name for check in wrong if check.name in CHECKS] or [DEVICE]
        )
        as_usual = {(check.name, check.status) for check in usual.checks}
        return [check for check in wrong if (check.name, check.status) not in as_usual]

    def _variables_with(self, change: SettingsChange) -> dict[str, str]:
        variables = changed_variables(self.variables, change, self._job.out)
        return self.work.with_workarounds(variables, change.workarounds) if change.workarounds else variables

    def _time_command(self, change: SettingsChange) -> Measurement:
        """Time the command. Its first run under each change fills caches, so that one is timed apart."""
        if change.label not in self._first_runs:
            first = self._run_command(change)
            if first.status != "passed":
                return Measurement(checks=(first,))
            self._first_runs[change.label] = first.seconds
        check = self._run_command(change)
        if check.status != "passed":
            return Measurement(checks=(check,))

        work = shlex.join(self._job.command)
        reported = outcomes.read_rates(self._job.out / "rates.txt", work, drift=0.0)
        measured = {each.name: each.benchmark for each in reported if each.benchmark}
        if not measured:
            rate = 1 / check.seconds
            measured[_COMMAND] = Benchmark(unit="runs/s", work=work, samples=(rate,), median=rate, spread=0.0)
        name = next(iter(measured))
        measured[name] = replace(measured[name], first_call_seconds=self._first_runs[change.label])
        return Measurement(checks=(check, *reported), rates=measured)

    def _run_command(self, change: SettingsChange) -> Check:
        job = self._job
        assert job.environment
        rates_file = job.out / "rates.txt"
        rates_file.unlink(missing_ok=True)
        variables = self._variables_with(change)
        variables["PATH"] = activated_path(job.environment.interpreter, variables.get("PATH", ""))
        variables[outcomes.RATES_VARIABLE] = str(rates_file)
        command = resolve_command(job.command, job.environment.interpreter, variables)

        shown = shlex.join(job.command)
        check = run_as_check(_COMMAND, command, variables, job.checking.timeout, Path.cwd(), shown=shown).check
        if check.status == "passed":
            return check
        last_line = check.output.strip().rpartition("\n")[2]
        return replace(check, message=f"{check.message}: {last_line}".removesuffix(": "))


def measurement_of_program(checks: Sequence[Check]) -> Measurement:
    """Sum up the comparison of the command. One that makes no call at all, as a shell script may, is no fault here."""
    judged = tuple(checks_of_command(checks))
    whole = next((check for check in checks if check.name == PROGRAM), None)
    if whole is None:
        return Measurement(checks=judged, no_verdict="it did not run under the comparison")
    is_idle = whole.diagnosis == NOTHING_COMPARED and not whole.metrics.get("calls")
    return Measurement(checks=judged, no_verdict="" if whole.status == "passed" or is_idle else whole.message)


def split_checks(checking: RunTable) -> tuple[list[str], list[str]]:
    """Name the benchmarks to time, and the checks of values. The default suite fills a kind that was not selected.

    The smoke suite is always among the checks of values, since a setting must never be kept on its speed alone.
    """
    selected = select_checks(checking.suite, checking.checks, uses=checking.uses)
    default = select_checks("default", (), uses=checking.uses)
    timed = _names(selected, timed=True) or _names(default, timed=True)
    of_values = _names(selected, timed=False) or _names(default, timed=False)
    return timed, [*_names(select_checks("smoke", ()), timed=False), *of_values]


def _names(specs: Sequence[Spec], *, timed: bool) -> list[str]:
    return [spec.name for spec in specs if (spec.base_name == "bench") == timed]


def changed_variables(environ: Mapping[str, str], change: SettingsChange, folder: Path) -> dict[str, str]:
    """Apply a change to some variables. The files that its settings write go to `folder`."""
    variables = {name: value for name, value in environ.items() if name not in change.remove}
    variables |= change.settings
    for name in files_written_by(change):
        variables.setdefault(name, str(folder / name.lower()))

    # The environment's own settings file must not put back what the change removes or replaces.
    if change.names:
        variables = skipping(variables, change.names)

    # No variable sets this switch, so each Python gets a hook that does.
    switch = variables.pop(CUDNN_SWITCH, None)
    if switch:
        variables = with_guard(variables)
        variables["_TRIAL_CUDNN_ENABLED"] = switch
    return variables
