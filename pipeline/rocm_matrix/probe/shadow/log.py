"""The files in which each process of the program records what it finds. They are complete even after a crash."""

from __future__ import annotations

import contextlib
import dataclasses
import heapq
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..comparison.ledger import Entry
from ..comparison.running import Running, read_running

_HOOKED = "hooked"
_ENTRIES = ".entries"
_DEVICES = ".devices"
_RUNNING = ".running"


def note_hooked(folder: Path) -> None:
    """Note that a Python of the environment under test has started."""
    with contextlib.suppress(OSError):
        (folder / _HOOKED).touch()


class ProcessLog:
    """The writer. After a fork, it writes to the child's own files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def running_file(self) -> Path:
        return self._path(_RUNNING)

    def add(self, entry: Entry) -> None:
        self._append(_ENTRIES, dataclasses.asdict(entry))

    def add_device(self, device: dict[str, Any]) -> None:
        self._append(_DEVICES, device)

    def _path(self, suffix: str) -> Path:
        return self._folder / f"{os.getpid()}{suffix}"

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
        return (self._folder / _HOOKED).exists()

    def entries(self) -> Iterator[Entry]:
        """Yield the entries in the order in which they were made."""
        for record in self._records(_ENTRIES):
            yield Entry(**record)

    def devices(self) -> list[dict[str, Any]]:
        """List the GPUs that were used, in the order of their first use."""
        return list(self._records(_DEVICES))

    def running(self) -> list[Running]:
        """List the calls that are running, or were when their process ended."""
        calls = [read_running(path) for path in sorted(self._folder.glob(f"*{_RUNNING}"))]
        return [call for call in calls if call]

    def _records(self, suffix: str) -> Iterator[dict[str, Any]]:
        files = [_read_lines(path) for path in self._folder.glob(f"*{suffix}")]
        for _, record in heapq.merge(*files, key=lambda line: line[0]):
            yield record


def _read_lines(path: Path) -> list[Any]:
    lines = path.read_text(encoding="utf-8").split("\n")
    return [json.loads(line) for line in lines[:-1]]  # A process that was killed may have left half a line.
