"""A cell's result as it grows, and its file. The file never says `passed` before the cell has ended."""

from __future__ import annotations

import datetime
import time
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rocm_matrix.records.results import CellResult, Check, mark_incomplete
from rocm_matrix.records.storage import RESULT, write_json

_SAVE_INTERVAL_SECONDS = 0.2


def now() -> str:
    """Return the time in UTC, in ISO 8601."""
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


class Recorder:
    """Holds the result, which reads as interrupted until it is replaced by a finished one."""

    def __init__(self, start: CellResult, folder: Path) -> None:
        unfinished = replace(start, status="error", finished=False, started=start.started or now(), checks=())
        self._result = mark_incomplete(unfinished, "interrupted")
        # Kept as a list, since a project may add a hundred thousand test cases one by one.
        self._checks = list(start.checks)
        self._path = folder / RESULT
        self._began = time.monotonic()
        self._next_save = 0.0

    @property
    def result(self) -> CellResult:
        return replace(self._result, checks=tuple(self._checks))

    @property
    def facts(self) -> CellResult:
        """The result without its checks, which is quick to get however many there are."""
        return self._result

    @property
    def save_is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def update(self, **fields: Any) -> None:
        """Set fields of the result."""
        self.replace_result(replace(self.result, **fields))

    def replace_result(self, result: CellResult) -> None:
        self._checks = list(result.checks)
        self._result = replace(result, checks=())

    def append(self, check: Check) -> None:
        self._checks.append(check)

    def save(self, log: str) -> None:
        """Write the result file. A check that has failed shows there at once, in case the process is killed."""
        began = time.monotonic()
        self.update(log=log, seconds=round(began - self._began, 3))
        result = self.result
        if any(check.status == "failed" for check in result.checks):
            result = replace(result, status="failed")
        write_json(self._path, result)
        ended = time.monotonic()
        # The longer a save takes, the rarer the optional ones become, so that saving stays a small share of the time.
        self._next_save = ended + max(_SAVE_INTERVAL_SECONDS, 10 * (ended - began))
