"""A cell's result as it grows: on disk after every step, and never `passed` before its end."""

from __future__ import annotations

import contextlib
import datetime
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rocm_matrix.cell.suite import capabilities
from rocm_matrix.diagnosis.causes import diagnosed
from rocm_matrix.records.results import INTERRUPTED, CellResult, CellStatus, Check, first_problem
from rocm_matrix.records.storage import RESULT, write_json
from rocm_matrix.report.terminal import describe_check
from rocm_matrix.text import printable, redact, shorten

LOG = "cell.log"
_HEARTBEAT_SECONDS = 15
_SAVE_SECONDS = 0.2


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


def _clean(text: str, limit: int) -> str:
    return shorten(redact(printable(text)), limit)


class Journal:
    def __init__(self, start: CellResult, folder: Path, *, label: str = "") -> None:
        """`label` starts each line of progress, where several cells share a terminal."""
        self.result = replace(start, status="error", reason=INTERRUPTED, finished=False)
        self.result = replace(self.result, started=now())
        self.folder = folder
        #: The checks that the cell means to make. Those it does not get to are recorded as not run.
        self.planned: list[str] = []
        self._label = label
        self._log = ""
        self._began = self._spoke = time.monotonic()
        self._saved = 0.0

    def say(self, text: str) -> None:
        self._spoke = time.monotonic()
        sys.stderr.write(f"{self._label}  {_clean(text, 2000)}\n")
        sys.stderr.flush()
        self.log(text)

    def log(self, text: str) -> None:
        if text:
            text = _clean(text, 100_000) + "\n"
            self._log = (self._log + text)[-8000:]
            with contextlib.suppress(OSError):  # A full disk is reported by the step that needs it.
                self.folder.mkdir(parents=True, exist_ok=True)
                with (self.folder / LOG).open("a", encoding="utf-8") as file:
                    file.write(text)

    @contextlib.contextmanager
    def busy(self, step: str) -> Iterator[None]:
        """Save, and show signs of life during a step that may take minutes."""
        self.save()  # A kill during the step then costs nothing that came before it.
        over, began = threading.Event(), time.monotonic()

        def beat() -> None:
            while not over.wait(_HEARTBEAT_SECONDS / 3):
                if time.monotonic() - self._spoke >= _HEARTBEAT_SECONDS:
                    self.say(f"{step}: still running after {time.monotonic() - began:.0f} s")

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def update(self, **fields: Any) -> None:
        self.result = replace(self.result, **fields)

    def note(self, *notes: str) -> None:
        for note in notes:
            self.say(note)
        self.update(notes=(*self.result.notes, *(_clean(note, 4000) for note in notes)))

    def add(self, check: Check) -> Check:
        self.log(check.output)
        output = "" if check.status == "passed" else _clean(check.output, 12_000)
        check = replace(check, message=_clean(check.message, 4000), output=output, seconds=round(check.seconds, 3))
        result = self.result
        check = diagnosed(check, host=result.host, packages=result.packages, gfx=result.runs_as or result.gfx)
        self.update(checks=(*result.checks, check))
        self.say(describe_check(check))
        if time.monotonic() - self._saved > _SAVE_SECONDS:  # A project may bring thousands of cases at once.
            self.save()
        return check

    def finish(self, status: CellStatus, reason: str = "") -> CellResult:
        """A check that failed or erred overrules `status`."""
        self._conclude(status, reason)
        self.update(finished=True)
        return self._last_save()

    def interrupted(self) -> CellResult:
        self._conclude("error", self.result.reason)
        return self._last_save()

    def save(self) -> None:
        self._saved = time.monotonic()
        problem = first_problem(self.result.checks)
        failed = problem is not None and problem.status == "failed"
        self.update(log=self._log, seconds=round(self._saved - self._began, 3))
        write_json(self.folder / RESULT, replace(self.result, status="failed") if failed else self.result)

    def _conclude(self, status: CellStatus, reason: str) -> None:
        if problem := first_problem(self.result.checks):
            status = "failed" if problem.status == "failed" else "error"
            reason = f"{problem.name}: {problem.message.partition(chr(10))[0]}"
        checks = (*self.result.checks, *self._not_run(self.planned, reason))
        self.update(status=status, reason=_clean(reason, 2000), checks=checks, capabilities=capabilities(checks))

    def _not_run(self, names: Iterable[str], reason: str) -> Iterator[Check]:
        made = {check.name for check in self.result.checks}
        why = f"not run: {_clean(reason, 2000)[:160]}"
        return (Check(name=name, status="skipped", message=why) for name in names if name not in made)

    def _last_save(self) -> CellResult:
        try:
            self.save()
        except OSError as error:
            self.update(status="error", reason=f"the result cannot be written: {error}", finished=False)
            self.say(self.result.reason)
        return self.result
