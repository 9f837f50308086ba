"""Results on disk.

OUT/run.json                 the plan: every selected cell, as "not reached"
OUT/cells/ID/result.json     written by the cell as it goes
OUT/results.json             the plan with the cells' results filled in
OUT/earlier-runs/RUN/        all of these, of a run that a later one replaced
CACHE/history/*.json         a copy of results.json per run
CACHE/locked/*.json          the same for `lock` and `audit`, where only `use` looks
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from rocm_matrix.errors import UsageError
from rocm_matrix.files import write_atomically
from rocm_matrix.records.results import SCHEMA, CellResult, Results
from rocm_matrix.records.upgrade import upgrade_cell
from rocm_matrix.text import decode, human_size, printable, redact

PLAN = "run.json"
RESULTS = "results.json"
CELLS = "cells"
RESULT = "result.json"
EARLIER_RUNS = "earlier-runs"
LOCK = "lock.json"
#: The subfolders in which `setup` checks the user's own environment.
BEFORE = "before"
AFTER = "after"
_HISTORY_LENGTH = 100
# Reading a file takes several times its size in memory.
_MOST_BYTES = 10**9
T = TypeVar("T")


class _Versioned(msgspec.Struct):
    schema: int = SCHEMA


def write_json(path: Path, record: msgspec.Struct) -> None:
    """Every record passes through here, so no stored file holds a URL's credentials."""
    write_atomically(path, redact(msgspec.json.format(encode_json(record), indent=1).decode()) + "\n")


def encode_json(record: object) -> bytes:
    """Encode a record. The bytes of a path or a variable that are not UTF-8, which JSON cannot hold, are spelt out."""
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:
        return msgspec.json.encode(_with_printable_text(msgspec.to_builtins(record)))


def _with_printable_text(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {_with_printable_text(key): _with_printable_text(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_with_printable_text(item) for item in value]
    return value


def read_json(path: Path, kind: type[T]) -> T:
    try:
        size = path.stat().st_size
        if size > _MOST_BYTES:
            raise UsageError(
                f"{path}: too large for a file of rocm-matrix ({human_size(size)}; the limit is "
                f"{human_size(_MOST_BYTES)}). Check that it is the right file, and copy or make it again."
            )
        text = decode(path.read_bytes())
        if (schema := msgspec.json.decode(text, type=_Versioned).schema) > SCHEMA:
            raise UsageError(f"{path}: schema {schema} comes from a newer rocm-matrix. Upgrade to read it.")
        return _upgraded(msgspec.json.decode(text, type=kind))
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path}: damaged or not from rocm-matrix ({error}). Copy or make it again.") from None


def _upgraded(record: T) -> T:
    if isinstance(record, Results):
        cells = tuple(upgrade_cell(cell) for cell in record.cells)
        return replace(record, cells=cells)
    if isinstance(record, CellResult):
        return cast(T, upgrade_cell(record))
    return record


def cell_folder(out: Path, cell_id: str) -> Path:
    return out / CELLS / cell_id


def outcome(out: Path, planned: CellResult) -> CellResult:
    """What the cell has written so far. A file of another run is ignored."""
    path = cell_folder(out, planned.id) / RESULT
    if not path.exists():
        return planned
    try:
        result = read_json(path, CellResult)
    except UsageError as error:
        return replace(planned, status="error", reason=f"unreadable result: {error}", finished=False, incomplete=None)
    return result if result.run == planned.run else planned


def collect(out: Path, plan: Results) -> Results:
    return replace(plan, cells=tuple(outcome(out, replace(planned, run=plan.run)) for planned in plan.cells))


def history(cache: Path) -> list[Path]:
    """Earlier runs on this host, oldest first."""
    return sorted((cache / "history").glob("*.json"))


def remember(cache: Path, results: Results) -> None:
    write_json(cache / "history" / f"{results.run}.json", results)  # Run ids sort by time.
    for old in history(cache)[:-_HISTORY_LENGTH]:
        old.unlink(missing_ok=True)


def lock_history(cache: Path) -> list[Path]:
    """List the results of this host's earlier `lock` and `audit` commands, oldest first."""
    return sorted((cache / "locked").glob("*.json"))


def remember_locks(cache: Path, results: Results) -> None:
    write_json(cache / "locked" / f"{results.run}.json", results)
    for old in lock_history(cache)[:-_HISTORY_LENGTH]:
        old.unlink(missing_ok=True)
