"""The tests that pytest got through before it crashed, hung or was killed."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from rocm_matrix.cell.project.outcomes import case_name
from rocm_matrix.probe import pytest_journal
from rocm_matrix.results.types import Check
from rocm_matrix.util.files import fit_for_search_path

_PLUGIN = "rocm_matrix_journal"


class _Entry(msgspec.Struct):
    title: str
    outcome: Literal["passed", "failed", "skipped"]
    seconds: float
    ended: bool = False
    message: str = ""
    output: str = ""


class Journal:
    """The journal of one run of a command."""

    def __init__(self, folder: Path) -> None:
        """Put the plugin into `folder`. As an entry point, it is merely missed if a script replaces PYTHONPATH."""
        self._folder = folder
        self._file = folder / "journal.jsonl"
        info = folder / f"{_PLUGIN}-0.dist-info"
        info.mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {_PLUGIN}\nVersion: 0\n", encoding="utf-8")
        (info / "entry_points.txt").write_text(f"[pytest11]\n{_PLUGIN} = {_PLUGIN}\n", encoding="utf-8")
        shutil.copyfile(pytest_journal.__file__, folder / f"{_PLUGIN}.py")
        self._file.write_bytes(b"")

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to `env`, so that any pytest keeps this journal."""
        folders = filter(None, [env.get("PYTHONPATH"), str(fit_for_search_path(self._folder))])
        return {"PYTHONPATH": os.pathsep.join(folders), pytest_journal.VARIABLE: str(self._file)}

    def cases(self, command: Check) -> list[Check]:
        """Return a check for each test that began. One that never ended shares the command's fate."""
        return [_as_check(entry, command) for entry in self._entries()]

    def is_cut_short(self) -> bool:
        """Return whether a test began and never ended."""
        return not all(entry.ended for entry in self._entries())

    def _entries(self) -> list[_Entry]:
        latest = {}
        for line in self._file.read_bytes().splitlines():
            try:
                entry = msgspec.json.decode(line, type=_Entry)
            except msgspec.DecodeError:  # The process may have died in the middle of a line.
                continue
            latest[entry.title] = entry
        return list(latest.values())


def _as_check(entry: _Entry, command: Check) -> Check:
    check = Check(name=case_name(command.name, entry.title), status="passed", seconds=entry.seconds)
    if not entry.ended:
        message = f"{command.message}, while this test ran"
        if command.status == "passed":
            message = f"command failed: {command.message} exited while this test ran"
        status: Literal["error", "failed"] = "error" if command.status == "error" else "failed"
        return replace(check, status=status, message=message, output=command.output)
    if entry.outcome == "failed":
        return replace(check, status="failed", message=f"command failed: {entry.message}", output=entry.output)
    if entry.outcome == "skipped":
        return replace(check, status="skipped", skip_reason="test-skipped", message=entry.message)
    return check
