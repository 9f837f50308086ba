"""Turning what the audit found into checks."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from rocm_matrix.records.results import Check, CheckStatus, Diagnosis
from rocm_matrix.text import sanitize

_UNKNOWN = Diagnosis(
    kind="audit-unknown",
    cause="The audit could not read or interpret a file, so it gives no verdict on it.",
    fix="Fetch the file again. If it is intact, its format is new to this tool: run the cell on the GPU.",
)


def make_check(name: str, status: CheckStatus, message: str, diagnosis: Diagnosis | None = None) -> Check:
    """Make a check whose message is safe to print. The message may quote a wheel; the diagnosis must not."""
    check = Check(name=name, status=status, message=sanitize(message, 2000), diagnosis=diagnosis)
    if status == "skipped":
        return replace(check, skip_reason="not-claimed")
    return check


def unknown_check(name: str, problems: Iterable[str], remark: str = "") -> Check:
    """Make the warning for a check that these problems keep from a verdict."""
    return make_check(name, "warning", f"unknown: {list_first(problems, 3, '; ')}{remark}", _UNKNOWN)


def list_first(names: Iterable[str], most: int = 4, separator: str = ", ") -> str:
    """Join the first few distinct names, and count the rest."""
    distinct = list(dict.fromkeys(names))
    text = separator.join(distinct[:most])
    if len(distinct) > most:
        text += f" and {len(distinct) - most} more"
    return text
