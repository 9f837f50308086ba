"""A cell while it runs: what its stages read, and how they record what they find."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rocm_matrix.cell.checksums import guarded_bytecode
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.progress import Progress
from rocm_matrix.cell.status import conclude
from rocm_matrix.cell.time_left import TimeLeft
from rocm_matrix.diagnosis.causes import diagnosed, key_line
from rocm_matrix.diagnosis.known_bugs import BuildFacts, with_known_bug
from rocm_matrix.environment.startup_hook import CUDNN_SWITCH
from rocm_matrix.host.facts import describe_host
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.results.check_id import STAGES
from rocm_matrix.results.host import Host
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.reading import recent_check_seconds
from rocm_matrix.results.storage import RESULT, cell_folder, timestamp, write_json
from rocm_matrix.results.types import (
    CellResult,
    CellStatus,
    Check,
    Device,
    Diagnosis,
    GpuCount,
    ProjectVersion,
    Scope,
    mark_incomplete,
)
from rocm_matrix.results.workarounds import CostlyCall, Workaround
from rocm_matrix.util.errors import BadWheels, RocmMatrixError, Unavailable
from rocm_matrix.util.interrupt import in_use
from rocm_matrix.util.redaction import remember_command, remember_variables
from rocm_matrix.util.text import sanitize
from rocm_matrix.util.threads import BackgroundTasks
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.installed import Environment

_LONGEST_MESSAGE = 4000
_LONGEST_OUTPUT = 12_000
_OUR_BUG = Diagnosis(kind="internal-error", cause="A fault in rocm-matrix.", fix="Report it, with this cell's log.")
_SAVE_INTERVAL_SECONDS = 0.2


class StopCell(Exception):
    """The remaining stages must not run. A recorded check that failed or erred overrules `status`."""

    def __init__(self, status: CellStatus = "error", reason: str = "") -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason


class CellRun:
    """The one argument that every stage takes."""

    def __init__(self, cell: Cell, start: CellResult, context: RunContext) -> None:
        source = context.job.local_source(cell)
        if source:
            cell = replace(cell, env=source.env | cell.env)
        remember_variables(cell.env)
        for command in context.job.matrix.file.project.all_commands:
            remember_command(command.run)
        self.cell = cell
        self.context = context
        self.job = context.job
        self.clients = context.clients
        self.folder: Path = cell_folder(self.job.out, cell.id)
        self.progress = Progress(
            self.folder, f"{cell.id}:" if context.labelled else "", verbose=self.job.verbose, quiet=self.job.quiet
        )
        self.draft = Draft.of(start)
        # The file reads as interrupted, and never as passed, until the cell has ended.
        unfinished = replace(start, status="error", finished=False, started=start.started or timestamp())
        self._unfinished = mark_incomplete(unfinished, "interrupted")
        self._began = time.monotonic()
        self._next_save = 0.0
        self._planned: list[Check] = []

    @property
    def result(self) -> CellResult:
        """The result so far."""
        return self.draft.applied_to(self._unfinished)

    @property
    def host(self) -> Host:
        """The host as the `host` stage recorded it, with the cell's own variables."""
        assert self.draft.host
        return self.draft.host

    @property
    def lock(self) -> Lock:
        """The lock that `resolve` recorded, with the files' hashes once they are downloaded."""
        assert self.draft.lock
        return self.draft.lock

    @property
    def environment(self) -> Environment:
        """The user's environment, in the modes that have one."""
        assert self.job.environment
        return self.job.environment

    @property
    def wheels_gfx(self) -> str:
        """The target whose code the GPU loads: another than its own under HSA_OVERRIDE_GFX_VERSION."""
        return self.draft.runs_as or self.draft.gfx

    def plan(self, checks: Iterable[Check]) -> None:
        """Say which checks the cell means to make, as they are to be recorded if it does not get to them."""
        self._planned = list(checks)
        names = [check.name for check in self._planned if check.id.name not in STAGES]
        self.progress.expect(TimeLeft(names, recent_check_seconds(self.job.cache, self.cell.gfx)))

    def add(self, check: Check) -> Check:
        """Record and print a check. Returns it as recorded: with safe text and, if it needs one, a diagnosis."""
        self.progress.log(check.output)
        check = self.with_diagnosis(_sanitized(check), without_miopen=self.has_miopen_off)
        self.draft.checks.append(check)
        self.progress.show_check(check)
        if time.monotonic() >= self._next_save:
            self.save()
        return check

    @property
    def has_miopen_off(self) -> bool:
        return (self.draft.settings or {}).get(CUDNN_SWITCH) == "False"

    def with_diagnosis(self, check: Check, *, without_miopen: bool) -> Check:
        """Return the check with its cause, its known bug and its key line, if it needs them."""
        draft, gfx = self.draft, self.wheels_gfx
        check = diagnosed(check, host=draft.host, packages=draft.packages, gfx=gfx, without_miopen=without_miopen)
        check = with_known_bug(check, BuildFacts(gfx, self.cell.os, draft.release, draft.packages.get("torch")))
        return replace(check, key_line=key_line(check))

    def require(self, check: Check) -> None:
        """Record a check, and stop the cell unless it passed."""
        if self.add(check).status != "passed":
            raise StopCell

    def note(self, text: str) -> None:
        """Record and print a remark that is no check."""
        self.progress.say(text)
        self.draft.notes += (sanitize(text, _LONGEST_MESSAGE),)

    def save(self) -> None:
        """Write the result so far. A check that has failed shows there at once, in case the process is killed."""
        began = time.monotonic()
        result = self._stamped(self.result)
        if any(check.status == "failed" for check in result.checks):
            result = replace(result, status="failed")
        write_json(self.folder / RESULT, result)
        ended = time.monotonic()
        # The longer a save takes, the rarer the optional ones become, so that saving stays a small share of the time.
        self._next_save = ended + max(_SAVE_INTERVAL_SECONDS, 10 * (ended - began))

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Wrap something that may take minutes. The result is saved first, so that a kill loses nothing before it."""
        self.save()
        with self.progress.running(name):
            yield

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[Callable[[str], None]]:
        """Wrap a stage: what it raises becomes the check `name`. To record success, call what is yielded."""
        began = time.monotonic()

        def passed(message: str) -> None:
            self._add_stage(Check(name=name, status="passed", message=message), began)

        with self.recording_errors_as(name), self.step(name):
            yield passed

    @contextlib.contextmanager
    def recording_errors_as(self, name: str) -> Iterator[None]:
        """Turn any exception into the check `name`, and stop the cell."""
        began = time.monotonic()
        try:
            yield
        except StopCell:
            raise
        except Unavailable as error:
            self._add_stage(Check(name=name, status="skipped", skip_reason="unavailable", message=str(error)), began)
            raise StopCell("unavailable", str(error)) from None
        except Exception as error:  # noqa: BLE001  (a bug here must cost one cell, and leave its trace)
            self._add_stage(_check_for(name, error), began)
            raise StopCell from None

    def finish(self, status: CellStatus, reason: str = "") -> CellResult:
        """End the cell, and write its final result."""
        final = conclude(self.result, self._planned, status, reason)
        result = self._write_last(replace(final, finished=True, incomplete=None))
        self.progress.show_end(result)
        return result

    def interrupt(self) -> CellResult:
        """Write what there is after Ctrl-C."""
        result = self.result
        return self._write_last(conclude(result, self._planned, "error", result.reason))

    def _add_stage(self, check: Check, began: float) -> None:
        name = check.name
        if any(recorded.name == name for recorded in self.draft.checks):
            name = f"{name}[again]"
        with contextlib.suppress(OSError):  # On a full disk the result is still returned, and reported.
            self.add(replace(check, name=name, seconds=time.monotonic() - began))

    def _write_last(self, result: CellResult) -> CellResult:
        result = self._stamped(result)
        try:
            write_json(self.folder / RESULT, result)
        except OSError as error:
            result = replace(result, status="error", reason=f"the result cannot be written: {error}", finished=False)
            self.progress.say(result.reason)
        return result

    def _stamped(self, result: CellResult) -> CellResult:
        return replace(result, log=self.progress.tail, seconds=round(time.monotonic() - self._began, 3))


def _sanitized(check: Check) -> Check:
    """Make a check's text safe to store. What a passing check printed stays in the log alone."""
    output = "" if check.status == "passed" else sanitize(check.output, _LONGEST_OUTPUT)
    message = sanitize(check.message, _LONGEST_MESSAGE)
    return replace(check, message=message, output=output, seconds=round(check.seconds, 3))


def _check_for(name: str, error: Exception) -> Check:
    """Describe an exception as a check. Only BadWheels blames the wheels."""
    if not isinstance(error, (RocmMatrixError, OSError)):
        trace = "".join(traceback.format_exception(error))
        return Check(name=name, status="error", message=repr(error), output=trace, diagnosis=_OUR_BUG)
    message, _, output = str(error).partition("\n")
    if isinstance(error, BadWheels):
        return Check(name=name, status="failed", message=message, output=output)
    return Check(name=name, status="error", message=message, output=output)


@dataclasses.dataclass(kw_only=True)
class Draft:
    """The fields of a result that the stages fill in. Each has the meaning of its namesake in `CellResult`."""

    gfx: str
    host: Host | None
    suite: str | None
    scope: Scope | None
    settings: dict[str, str] | None
    named_settings: tuple[str, ...]
    #: A list, since a project may add a hundred thousand test cases one by one.
    checks: list[Check]
    notes: tuple[str, ...]
    release: str | None
    runs_as: str | None
    packages: dict[str, str]
    project: ProjectVersion | None
    device: Device | None
    gpu_choice: dict[str, str]
    gpu_count: GpuCount | None
    removed_files: tuple[str, ...]
    lock: Lock | None
    installed: str | None
    workarounds: tuple[Workaround, ...]
    costly_calls: tuple[CostlyCall, ...]

    @classmethod
    def of(cls, result: CellResult) -> Draft:
        fields: dict[str, Any] = {field.name: getattr(result, field.name) for field in dataclasses.fields(cls)}
        fields["checks"] = list(result.checks)
        return cls(**fields)

    def applied_to(self, result: CellResult) -> CellResult:
        return replace(result, **vars(self) | {"checks": tuple(self.checks)})


class RunContext:
    """A job, its network clients and the facts of this host. The cache counts as in use until `close`."""

    def __init__(self, job: Job, *, labelled: bool = False, queue: Sequence[Cell] = ()) -> None:
        """`labelled` starts each line of progress with its cell's id, for cells that run at once.

        `queue` lists cells that will run one after another, so that each can fetch the files of the next.
        """
        self.job = job
        self.labelled = labelled
        self.clients = Clients(job.matrix.catalog, job.cache, job.scratch)
        self.background = BackgroundTasks()
        self._next_cells = {cell.id: following for cell, following in itertools.pairwise(queue)}
        self._guarded: set[Path] = set()
        self._cleanup = contextlib.ExitStack()
        self._cleanup.enter_context(in_use(job.cache))
        self._cleanup.callback(self.background.close)

    @functools.cached_property
    def host(self) -> Host:
        return describe_host(self.job.cache, self.job.variables)

    def cell_after(self, cell: Cell) -> Cell | None:
        """Give the cell that will run next, if that is known."""
        return self._next_cells.get(cell.id)

    def guard_bytecode(self, folder: Path) -> None:
        """Rid a folder of damaged bytecode now, and record what it holds when the run ends."""
        if folder not in self._guarded:
            self._guarded.add(folder)
            self._cleanup.enter_context(guarded_bytecode(folder))

    def close(self) -> None:
        self._cleanup.close()
