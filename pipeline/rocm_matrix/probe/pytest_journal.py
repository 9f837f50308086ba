"""A pytest plugin that writes down each test as it goes. pytest writes its JUnit file only at the end.

Each line of the journal is JSON, and a later line about a test replaces the earlier ones.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

#: Names the journal's file.
VARIABLE = "_ROCM_MATRIX_TEST_JOURNAL"


def pytest_configure(config: Any) -> None:
    """Start the journal. The variable is taken away, so that xdist's workers and a test's own pytest write none."""
    file = os.environ.pop(VARIABLE, None)
    if file:
        config.pluginmanager.register(_Journal(Path(file), getattr(config.option, "junitprefix", None)))


class _Journal:
    def __init__(self, file: Path, prefix: str | None) -> None:
        # Opened now, since a test may replace `open`.
        self._file = file.open("a", encoding="utf-8")
        self._prefix = prefix
        self._entries: dict[str, dict[str, Any]] = {}

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._entries[nodeid] = {"title": self._title(nodeid), "outcome": "passed", "seconds": 0.0}
        self._write(self._entries[nodeid])

    def pytest_runtest_logreport(self, report: Any) -> None:
        entry = self._entries.get(report.nodeid)
        if entry is None:
            return
        entry["seconds"] += report.duration
        if (report.failed or report.skipped) and entry["outcome"] != "failed":
            entry.update(outcome=report.outcome, message=_message(report), output=report.longreprtext)
        # xdist reports a worker's crash in place of a phase, and nothing follows for that test.
        if report.when not in ("setup", "call"):
            self._write({**entry, "ended": True})

    def pytest_unconfigure(self) -> None:
        self._file.close()

    def _title(self, nodeid: str) -> str:
        """Return the class and name that the test has in pytest's JUnit file, joined by a dot."""
        address, bracket, parameters = nodeid.partition("[")
        file, *names = address.split("::")
        module = file.removesuffix(".py").replace("/", ".")
        return ".".join(filter(None, [self._prefix, module, *names])) + bracket + parameters

    def _write(self, entry: dict[str, Any]) -> None:
        self._file.write(json.dumps(entry) + "\n")
        self._file.flush()


def _message(report: Any) -> str:
    if isinstance(report.longrepr, tuple):  # A skip's file, line and reason.
        return str(report.longrepr[-1]).removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message if crash else report.longrepr)
