"""Results on disk.

OUT/run.json                 the plan: every selected cell, as "not reached"
OUT/cells/ID/result.json     written by the cell as it goes
OUT/results.json             the plan with the cells' results filled in
OUT/earlier-runs/RUN/        all of these, of a run that a later one replaced
CACHE/history/*.json         the recent runs: a copy of results.json for each
CACHE/locked/*.json          the same for `lock` and `audit`, where only `use` looks
"""

from __future__ import annotations

import contextlib
import datetime
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace

from rocm_matrix.results.signoff import SignOff
from rocm_matrix.results.types import RUN_ACTIONS, SCHEMA, CellResult, Results
from rocm_matrix.results.upgrade import upgraded
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import rename_patiently, write_atomically
from rocm_matrix.util.redaction import redact
from rocm_matrix.util.text import decode, human_size, printable

if TYPE_CHECKING:
    pass

PLAN = "run.json"
RESULTS = "results.json"
CELLS = "cells"
RESULT = "result.json"
EARLIER_RUNS = "earlier-runs"
LOCK = "lock.json"
SIGNOFF = "signoff.json"
SIGNOFF_MARKDOWN = "signoff.md"
EARLIER_SIGNOFFS = "earlier-signoffs"
#: The subfolders in which `setup` checks the user's own environment.
BEFORE = "before"
AFTER = "after"
#: The folders of the cache that hold copies of results.
RECENT_RUNS = "history"
RECENT_LOCKS = "locked"
_MOST_REMEMBERED = 100
# Reading a file takes several times its size in memory.
_MOST_BYTES = 10**9
T = TypeVar("T")
JUNIT = "junit.xml"
SUMMARY = "summary.md"
PAGE = "index.html"
REPORT_FILES = (RESULTS, JUNIT, SUMMARY, PAGE)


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
        return upgraded(msgspec.json.decode(text, type=kind))
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path}: damaged or not from rocm-matrix ({error}). Copy or make it again.") from None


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


def recent_runs(cache: Path) -> list[Path]:
    """List the results of this host's earlier runs and checks, oldest first."""
    return sorted((cache / RECENT_RUNS).glob("*.json"))


def recent_locks(cache: Path) -> list[Path]:
    """List the results of this host's earlier `lock` and `audit` commands, oldest first."""
    return sorted((cache / RECENT_LOCKS).glob("*.json"))


def remember(cache: Path, results: Results) -> None:
    """Keep a copy of a run's results among this host's recent ones."""
    is_test = results.action in RUN_ACTIONS
    if not is_test and not any(cell.lock for cell in results.cells):
        return
    folder = cache / (RECENT_RUNS if is_test else RECENT_LOCKS)
    write_json(folder / f"{results.run}.json", results)
    for old in sorted(folder.glob("*.json"))[:-_MOST_REMEMBERED]:  # Run ids sort by time.
        old.unlink(missing_ok=True)


def new_run_id() -> str:
    """Make an id that sorts by time."""
    return f"{datetime.datetime.now(datetime.timezone.utc):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}"


def earlier_plan(out: Path) -> Results | None:
    """Read the plan of the folder's last run, if it has one."""
    with contextlib.suppress(UsageError):
        return read_json(out / PLAN, Results)
    return None


def timestamp() -> str:
    """Return the time in UTC, in ISO 8601."""
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


def read_signoff(path: Path) -> SignOff:
    """Read a signoff.json, given the file or its folder."""
    return read_json(path / SIGNOFF if path.is_dir() else path, SignOff)


def set_signoff_aside(out: Path) -> Path | None:
    """Move a folder's sign-off to a new folder below it, so that it neither passes for the next one nor is lost."""
    present = [out / name for name in (SIGNOFF, SIGNOFF_MARKDOWN) if (out / name).is_file()]
    if not present:
        return None
    kept = out / EARLIER_SIGNOFFS / new_run_id()
    kept.mkdir(parents=True)
    for path in present:
        rename_patiently(path, kept / path.name)
    return kept
