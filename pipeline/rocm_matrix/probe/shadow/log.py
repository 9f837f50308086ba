"""The files in the hook's folder: its settings, and what each process finds. They are complete even after a crash."""

from __future__ import annotations

import contextlib
import dataclasses
import heapq
import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..comparison.ledger import Entry
from ..comparison.running import Running, read_running
from .costs import Cost
from .coverage import Count

#: A variable that marks the probe's own child processes, which are not compared.
UNHOOKED = "_ROCM_MATRIX_UNHOOKED"
SETTINGS_FILE = "shadow.json"
_HOOKED = ".hooked"
_ENTRIES = ".entries"
_DEVICES = ".devices"
_RUNNING = ".running"
_TOTALS = ".totals"
_COSTS = ".costs"
_CRASH = ".crash"
_CRASH_REPROS = ".repros"
_CRASH_REPRO_HEAD = "repro-head"
_CRASH_HEADING = re.compile(r"(?:Fatal Python error|Windows fatal exception): (.+)")


@dataclass(frozen=True)
class Settings:
    """What the orchestrator tells each process."""

    #: The folder of the probe, and that of the environment whose Pythons are compared.
    probe: str
    prefix: str
    device: str
    repros: str
    #: The hook's own folder, as it stands in PYTHONPATH.
    hook: str
    every_call: bool = False

    @property
    def repro_folder(self) -> Path:
        return Path(self.repros)


class ProcessLog:
    """The writer. After a fork, it writes to the child's own files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._began = time.time_ns()  # A later process may get the same id.

    @property
    def running_file(self) -> Path:
        return self._path(_RUNNING)

    @property
    def crash_file(self) -> Path:
        return self._path(_CRASH)

    def scratch_folder(self) -> Path:
        folder = self._path(".scratch")
        folder.mkdir(exist_ok=True)
        return folder

    def note_hooked(self) -> None:
        """Note that this is a Python of the environment under test."""
        with contextlib.suppress(OSError):
            self._path(_HOOKED).touch()

    def add(self, entry: Entry) -> None:
        self._append(_ENTRIES, dataclasses.asdict(entry))

    def add_device(self, device: dict[str, Any]) -> None:
        self._append(_DEVICES, device)

    def add_crash_repro(self, call: str, body: str) -> None:
        """Keep the script for a call before it runs, since a crash leaves no time for that."""
        self._append(_CRASH_REPROS, {"call": call, "body": body})

    def save_crash_repro_head(self, text: str) -> None:
        self._replace(self._folder / _CRASH_REPRO_HEAD, text)

    def save_totals(self, counts: Sequence[Count], entries: Sequence[Entry]) -> None:
        """Replace the counts, and the entries that a later call may still take back."""
        totals = {"counts": [vars(count) for count in counts], "entries": [vars(entry) for entry in entries]}
        self._replace(self._path(f"-{self._began}{_TOTALS}"), json.dumps(totals))

    def save_costs(self, costs: Sequence[Cost]) -> None:
        self._replace(self._path(f"-{self._began}{_COSTS}"), json.dumps([vars(cost) for cost in costs]))

    def _path(self, suffix: str) -> Path:
        return self._folder / f"{os.getpid()}{suffix}"

    def _replace(self, path: Path, text: str) -> None:
        with contextlib.suppress(OSError):
            unfinished = self._path(".unfinished")
            unfinished.write_text(text, encoding="utf-8")
            unfinished.replace(path)

    def _append(self, suffix: str, record: dict[str, Any]) -> None:
        # Opened anew each time, since a program may close all its descriptors. It may also outlive the folder.
        with contextlib.suppress(FileNotFoundError), self._path(suffix).open("a", encoding="utf-8") as file:
            file.write(json.dumps([time.time(), record]) + "\n")


class ProgramLog:
    """The reader of all processes' files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def was_hooked(self) -> bool:
        return any(self._folder.glob(f"*{_HOOKED}"))

    def is_hooked(self, pid: int) -> bool:
        return (self._folder / f"{pid}{_HOOKED}").exists()

    def entries(self) -> Iterator[Entry]:
        """Yield the entries in the order in which they were made, and then each process's first overflow and NaN."""
        for record in self._records(_ENTRIES):
            yield Entry(**record)
        for totals in self._totals():
            yield from (Entry(**record) for record in totals["entries"])

    def counts(self) -> list[Count]:
        """Add up the calls of all processes."""
        counts: dict[tuple[str, str], Count] = {}
        for totals in self._totals():
            for count in (Count(**record) for record in totals["counts"]):
                counts.setdefault((count.kind, count.name), Count(count.kind, count.name)).add(count)
        return list(counts.values())

    def costs(self) -> list[Cost]:
        """List what each signature cost in each process that came to its end."""
        files = [json.loads(path.read_text(encoding="utf-8")) for path in sorted(self._folder.glob(f"*{_COSTS}"))]
        return [Cost(**record) for records in files for record in records]

    def devices(self) -> list[dict[str, Any]]:
        """List the GPUs that were used, in the order of their first use."""
        return list(self._records(_DEVICES))

    def running(self) -> list[Running]:
        """List the calls that are running, or were when their process ended."""
        calls = []
        for path in sorted(self._folder.glob(f"*{_RUNNING}")):
            call = read_running(path)
            if call:
                calls.append(dataclasses.replace(call, crash=_crash_in(path.with_suffix(_CRASH))))
        return calls

    def crash_repro(self, call: Running) -> str | None:
        """Return a script that makes a call which did not end."""
        head = self._folder / _CRASH_REPRO_HEAD
        for record in self._records(_CRASH_REPROS):
            if record["call"].startswith(call.call) and head.exists():
                return head.read_text(encoding="utf-8") + str(record["body"])
        return None

    def _totals(self) -> list[Any]:
        return [json.loads(path.read_text(encoding="utf-8")) for path in sorted(self._folder.glob(f"*{_TOTALS}"))]

    def _records(self, suffix: str) -> Iterator[dict[str, Any]]:
        files = [_read_lines(path) for path in self._folder.glob(f"*{suffix}")]
        for _, record in heapq.merge(*files, key=lambda line: line[0]):
            yield record


def _crash_in(path: Path) -> str:
    heading = _CRASH_HEADING.search(path.read_text(encoding="utf-8", errors="replace")) if path.exists() else None
    return heading[1].strip() if heading else ""


def _read_lines(path: Path) -> list[Any]:
    lines = path.read_text(encoding="utf-8").split("\n")
    return [json.loads(line) for line in lines[:-1]]  # A process that was killed may have left half a line.
