"""Running an environment's checks, or a program in it, with workarounds that it does not hold yet."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.command import with_guard
from rocm_matrix.cell.device_run import DeviceRun, StopDevice
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.pipeline import run_cell
from rocm_matrix.cell.program_checks import PROGRAM
from rocm_matrix.cell.stages import device, host, user_environment
from rocm_matrix.cell.state import CellRun, RunContext, StopCell
from rocm_matrix.cell.supervise.supervisor import supervising
from rocm_matrix.cell.supervise.worker import LAUNCHER
from rocm_matrix.environment.startup_hook import SKIP, WORKAROUNDS
from rocm_matrix.matrix.cell import CPU, Cell
from rocm_matrix.probe.workarounds.loading import ON_TRIAL
from rocm_matrix.results.check_id import SHADOW
from rocm_matrix.results.storage import cell_folder
from rocm_matrix.results.types import CellResult, Check, first_problem
from rocm_matrix.results.workarounds import CostlyCall, WorkaroundFile
from rocm_matrix.run.plan import planned_result
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.files import short_digest
from rocm_matrix.workarounds.trials import Trials

# One call needs less time than a check, and each way that hangs costs this much.
_LONGEST_TRIAL_SECONDS = 120


class Work:
    """The work of one environment on one GPU. Each run leaves its result and log in a folder of `job.out`."""

    def __init__(self, job: Job, cell: Cell) -> None:
        self.job = job
        self._cell = cell
        self._numbers = itertools.count(1)
        #: Of the last run of the user's command.
        self.costly_calls: tuple[CostlyCall, ...] = ()

    def run_checks(self, variables: Mapping[str, str], names: Sequence[str]) -> CellResult:
        """Run some checks. The result names its scripts by their whole paths."""
        job = self._next_job(variables)
        return self._run(replace(job, mode="check-environment", checking=replace(job.checking, checks=tuple(names))))

    def run_command(self, variables: Mapping[str, str], command: Sequence[str] = ()) -> CellResult:
        """Compare the calls of the user's command, or of another one."""
        job = self._next_job(variables)
        checking = replace(job.checking, checks=())
        result = self._run(replace(job, mode="check-program", command=tuple(command or job.command), checking=checking))
        self.costly_calls = self.costly_calls if command else result.costly_calls
        return result

    def run_as_program(self, variables: Mapping[str, str], names: Sequence[str], found: CellResult) -> CellResult:
        """Compare the calls that some checks make. `found` is any result of this environment."""
        command = ["python", str(LAUNCHER), "workarounds.as_program", _device_type(found.gfx), *names]
        return self.run_command({**variables, **found.gpu_choice}, command)

    def with_workarounds(self, variables: Mapping[str, str], workarounds: WorkaroundFile) -> dict[str, str]:
        """Return the variables under which each Python has these workarounds in place of the environment's own."""
        content = workarounds.encode()
        path = self.job.out.absolute() / f"trial-workarounds-{short_digest(content.decode())[:8]}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return {**with_guard(skipping(variables, [WORKAROUNDS])), ON_TRIAL: str(path)}

    @contextlib.contextmanager
    def trials(self, variables: Mapping[str, str], deadline: float) -> Iterator[Trials]:
        """Hold the device for trials of single calls. Their worker starts without any workaround."""
        job = self._next_job(
            skipping({name: value for name, value in variables.items() if name != ON_TRIAL}, [WORKAROUNDS])
        )
        assert job.environment
        with contextlib.closing(RunContext(job)) as context:
            run = CellRun(self._cell, planned_result(self._cell, job, None), context)
            host.record(run)
            python = user_environment.prepare(run, job.environment)
            try:
                with supervising(python, min(job.checking.timeout, _LONGEST_TRIAL_SECONDS)) as supervisor:
                    on_device = DeviceRun(run, supervisor, device.find(run, supervisor, needs_gpu=False), data=None)
                    with on_device.holding_one():
                        yield Trials(supervisor, _device_type(on_device.device.gfx), deadline, run.progress.log)
            except (StopCell, StopDevice):
                problem = first_problem(run.draft.checks)
                raise NoVerdict(f"the search cannot go on: {problem.message if problem else 'no device'}") from None

    def _next_job(self, variables: Mapping[str, str]) -> Job:
        out = self.job.out / f"trial-{next(self._numbers)}"
        return replace(self.job, out=out, variables=dict(variables), quiet=True, retests_without_miopen=False)

    def _run(self, job: Job) -> CellResult:
        with contextlib.closing(RunContext(job)) as context:
            result = run_cell(self._cell, planned_result(self._cell, job, None), context)
        return with_whole_paths(result, job.out)


def with_whole_paths(result: CellResult, out: Path) -> CellResult:
    """Name the scripts of a result, which was written to `out`, by their whole paths."""
    folder = cell_folder(out.absolute(), result.id)
    checks = [replace(check, repros=tuple(str(folder / name) for name in check.repros)) for check in result.checks]
    costly = [replace(each, script=each.script and str(folder / each.script)) for each in result.costly_calls]
    return replace(result, checks=tuple(checks), costly_calls=tuple(costly))


def checks_of_command(made: Iterable[Check]) -> list[Check]:
    """Return what a comparison says of a command. One that makes no operator call, as a script may, has no fault."""
    checks = []
    for check in made:
        if check.name == PROGRAM and check.metrics.get("exit_status") != 0:
            checks.append(replace(check, status="failed"))
        elif check.name == PROGRAM and not check.metrics.get("calls"):
            continue
        elif check.id.name == SHADOW and check.status != "skipped":
            checks.append(check)
    return checks


def skipping(variables: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Return variables under which the environment's hook leaves out these settings too."""
    skipped = variables.get(SKIP, "")
    if skipped == "all":
        return dict(variables)
    return {**variables, SKIP: ",".join(sorted({*filter(None, skipped.split(",")), *names}))}


def _device_type(gfx: str) -> str:
    return "cpu" if gfx == CPU else "cuda"
