"""A cell while it runs: what its stages read, and how they record what they find."""

from __future__ import annotations

import contextlib
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.context import RunContext
from rocm_matrix.cell.progress import Progress
from rocm_matrix.cell.recorder import Recorder
from rocm_matrix.cell.status import conclude
from rocm_matrix.diagnosis.causes import diagnosed
from rocm_matrix.diagnosis.key_line import key_line
from rocm_matrix.errors import BadWheels, RocmMatrixError, Unavailable
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.results import CellResult, CellStatus, Check, Diagnosis
from rocm_matrix.records.storage import cell_folder
from rocm_matrix.redaction import remember_command, remember_variables
from rocm_matrix.text import sanitize

_LONGEST_MESSAGE = 4000
_LONGEST_OUTPUT = 12_000
_OUR_BUG = Diagnosis(kind="internal-error", cause="A fault in rocm-matrix.", fix="Report it, with this cell's log.")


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
        self.recorder = Recorder(start, self.folder)
        self._planned: list[Check] = []

    @property
    def result(self) -> CellResult:
        return self.recorder.result

    @property
    def lock(self) -> Lock:
        """The lock that `resolve` recorded, with the files' hashes once they are downloaded."""
        lock = self.recorder.facts.lock
        assert lock
        return lock

    @property
    def wheels_gfx(self) -> str:
        """The target whose code the GPU loads: another than its own under HSA_OVERRIDE_GFX_VERSION."""
        facts = self.recorder.facts
        return facts.runs_as or facts.gfx

    def plan(self, checks: Iterable[Check]) -> None:
        """Say which checks the cell means to make, as they are to be recorded if it does not get to them."""
        self._planned = list(checks)

    def add(self, check: Check) -> Check:
        """Record and print a check. Returns it as recorded: with safe text and, if it needs one, a diagnosis."""
        self.progress.log(check.output)
        facts = self.recorder.facts
        check = diagnosed(_sanitized(check), host=facts.host, packages=facts.packages, gfx=self.wheels_gfx)
        check = replace(check, key_line=key_line(check))
        self.recorder.append(check)
        self.progress.show_check(check)
        if self.recorder.save_is_due:
            self.save()
        return check

    def require(self, check: Check) -> None:
        """Record a check, and stop the cell unless it passed."""
        if self.add(check).status != "passed":
            raise StopCell

    def note(self, text: str) -> None:
        """Record and print a remark that is no check."""
        self.progress.say(text)
        self.recorder.update(notes=(*self.recorder.facts.notes, sanitize(text, _LONGEST_MESSAGE)))

    def save(self) -> None:
        self.recorder.save(self.progress.tail)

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
        if any(recorded.name == name for recorded in self.result.checks):
            name = f"{name}[again]"
        with contextlib.suppress(OSError):  # On a full disk the result is still returned, and reported.
            self.add(replace(check, name=name, seconds=time.monotonic() - began))

    def _write_last(self, result: CellResult) -> CellResult:
        self.recorder.replace_result(result)
        try:
            self.save()
        except OSError as error:
            reason = f"the result cannot be written: {error}"
            self.recorder.update(status="error", reason=reason, finished=False)
            self.progress.say(reason)
        return self.result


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
