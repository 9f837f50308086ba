"""A history: a folder with one results file per night, which any CI can cache or publish."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from rocm_matrix.errors import UsageError
from rocm_matrix.files import write_atomically
from rocm_matrix.records import storage
from rocm_matrix.records.host import Host
from rocm_matrix.records.results import CellResult, Check, Results
from rocm_matrix.redaction import redact

#: How many nights a history keeps.
LENGTH = 400
_LONGEST_MESSAGE = 300
#: Files are named after their run's id, which starts with the time. Other files in the folder are not ours.
_NIGHT_FILE = re.compile(r"\d{8}T\d{6}[\w-]*\.json", re.ASCII)


def night_files(folder: Path) -> list[Path]:
    """List a history's files, oldest first."""
    return sorted(path for path in folder.glob("*.json") if _NIGHT_FILE.fullmatch(path.name))


def read_nights(folder: Path, before: str, problems: list[str]) -> Iterator[Results]:
    """Read the nights before the run `before`, oldest first and one at a time. What is wrong goes to `problems`."""
    earlier = [path for path in night_files(folder) if path.stem < before]
    if not earlier:
        problems.append(f"{folder} holds no earlier night, so nothing could be compared.")
    for path in earlier:
        try:
            yield storage.read_json(path, Results)
        except UsageError:
            problems.append(f"{path} is damaged or unreadable, and was left out. Delete it.")


def add_night(folder: Path, results: Results) -> None:
    """Store a night's results without their logs, and drop the nights beyond `LENGTH`."""
    name = f"{results.run}.json"
    if not _NIGHT_FILE.fullmatch(name):
        raise UsageError(f"{results.run!r} is not the id of a run.")
    night = replace(results, cells=tuple(map(_slim_cell, results.cells)))
    text = storage.encode_json(_without_defaults(night)).decode()
    write_atomically(folder / name, redact(text) + "\n")
    for path in night_files(folder)[:-LENGTH]:
        path.unlink(missing_ok=True)


def _slim_cell(cell: CellResult) -> CellResult:
    """Keep what a comparison needs."""
    host = Host(name=cell.host.name, os=cell.host.os) if cell.host else None
    lock = replace(cell.lock, files=cell.lock.wheel_set, requirements=(), notes=()) if cell.lock else None
    return replace(cell, checks=tuple(map(_slim_check, cell.checks)), host=host, lock=lock, log="", notes=(), rerun=())


def _slim_check(check: Check) -> Check:
    message = "" if check.status == "passed" else check.message[:_LONGEST_MESSAGE]
    return replace(check, message=message, metrics={}, diagnosis=None, alternatives=(), output="", seconds=0.0, uses=())


def _without_defaults(value: Any) -> Any:
    """Turn a record into plain values, leaving out each field that has its default. Most fields of a check do."""
    if isinstance(value, tuple):
        return [_without_defaults(item) for item in value]
    if not isinstance(value, msgspec.Struct):
        return value
    defaults = _defaults_of(type(value))
    fields = {}
    for name, item in msgspec.structs.asdict(value).items():
        if name not in defaults or item != defaults[name]:
            fields[name] = _without_defaults(item)
    return fields


@functools.cache
def _defaults_of(kind: type[msgspec.Struct]) -> dict[str, Any]:
    defaults = {}
    for field in msgspec.structs.fields(kind):
        if field.default_factory is not msgspec.NODEFAULT:
            defaults[field.name] = field.default_factory()
        elif not field.required:
            defaults[field.name] = field.default
    return defaults
