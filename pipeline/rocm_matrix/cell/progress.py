"""What a cell prints while it runs, and its log file."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rocm_matrix.cell.time_left import TimeLeft
from rocm_matrix.report.terminal import describe_check
from rocm_matrix.results.check_id import DEVICE, STAGES
from rocm_matrix.results.types import CellResult, Check
from rocm_matrix.util import live
from rocm_matrix.util.live import DownloadProgress
from rocm_matrix.util.text import one_line, sanitize

LOG = "cell.log"
_HEARTBEAT_SECONDS = 15
_LONGEST_LINE = 2000
_LONGEST_LOG_ENTRY = 100_000
_TAIL_LENGTH = 8000


class Progress:
    """Writes to stderr and to `cell.log`."""

    def __init__(self, folder: Path, label: str = "", *, verbose: bool = False, quiet: bool = False) -> None:
        """`label` starts each line, where several cells share a terminal.

        `verbose` prints passed checks too. `quiet` prints nothing but downloads and signs of life.
        """
        self._quiet = quiet
        self._verbose = verbose
        self._folder = folder
        self._label = label
        self._tail = ""
        self._last_spoke = time.monotonic()
        self._time_left = TimeLeft((), {})
        self._checks_began: float | None = None

    @property
    def tail(self) -> str:
        """The end of the log."""
        return self._tail

    def say(self, text: str) -> None:
        """Print a line, and log it."""
        if self._quiet:
            self.log(text)
        else:
            self._print(text)

    def _print(self, text: str) -> None:
        self._last_spoke = time.monotonic()
        live.print_line(f"{self._label}  {sanitize(text, _LONGEST_LINE)}")
        self.log(text)

    def expect(self, time_left: TimeLeft) -> None:
        """Take note of the checks to come. They are counted from the moment at which the device has answered."""
        self._time_left = time_left

    def show_check(self, check: Check) -> None:
        """Print a stage or a problem. A check that passed or was skipped goes to the log alone."""
        self._time_left.note_done(check.name)
        if check.id.name == DEVICE and self._checks_began is None:
            self._checks_began = time.monotonic()
        is_routine = check.status in ("passed", "skipped") and not check.flaky and check.id.name not in STAGES
        if is_routine and not self._verbose:
            self.log(describe_check(check))
        else:
            self.say(describe_check(check))

    def show_end(self, result: CellResult) -> None:
        """Print how a cell that reached its device ended, with the number of its checks by status."""
        if result.device is None:
            return
        counts = Counter(check.status for check in result.checks)
        tally = ", ".join(f"{number} {status}" for status, number in counts.most_common())
        self.say(f"{result.status} after {result.seconds:.0f} s (checks: {tally})")

    def download(self) -> DownloadProgress:
        """Give what shows the progress of this cell's downloads."""
        return live.download_progress(self._print)

    def log(self, text: str) -> None:
        """Append text to the log alone."""
        if not text:
            return
        entry = sanitize(text, _LONGEST_LOG_ENTRY) + "\n"
        self._tail = (self._tail + entry)[-_TAIL_LENGTH:]
        with contextlib.suppress(OSError):  # A full disk is reported by the stage that needs the space.
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / LOG).open("a", encoding="utf-8") as file:
                file.write(entry)

    def running(self, step: str) -> contextlib.AbstractContextManager[None]:
        """Show signs of life during a step that may take minutes."""
        position = self._position()
        if live.is_live():
            return live.spinner(one_line(f"{self._label} {position}: {step}" if position else f"{self._label} {step}"))
        if position and time.monotonic() - self._last_spoke >= _HEARTBEAT_SECONDS:
            self._print(f"{position}; next: {step}")
        return self._heartbeat(step)

    def _position(self) -> str:
        if self._checks_began is None:
            return ""
        return self._time_left.describe(time.monotonic() - self._checks_began)

    @contextlib.contextmanager
    def _heartbeat(self, step: str) -> Iterator[None]:
        finished = threading.Event()
        began = time.monotonic()

        def beat() -> None:
            while not finished.wait(_HEARTBEAT_SECONDS / 3):
                now = time.monotonic()
                if now - self._last_spoke >= _HEARTBEAT_SECONDS:
                    self._print(f"{step}: still running after {now - began:.0f} s")

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            finished.set()
