"""Turning what the audit found into checks."""

from __future__ import annotations

from collections.abc import Iterable

from rocm_matrix.records.results import Check, CheckStatus, Diagnosis, Metric
from rocm_matrix.text import sanitize


def check(
    name: str,
    status: CheckStatus,
    message: str,
    diagnosis: Diagnosis | None = None,
    metrics: dict[str, Metric] | None = None,
) -> Check:
    """The message may quote a wheel; the diagnosis never does."""
    return Check(
        name=name,
        status=status,
        skip_reason="not-claimed" if status == "skipped" else None,
        message=sanitize(message, 2000),
        diagnosis=diagnosis,
        metrics=metrics or {},
    )


def unknown(name: str, reason: str, metrics: dict[str, Metric] | None = None) -> Check:
    diagnosis = Diagnosis(
        kind="audit-unknown",
        cause="The audit could not read or interpret a file, so it cannot tell either way.",
        fix="Fetch the file again. If it is sound, its format is new to this tool: run the cell on the GPU.",
    )
    return check(name, "warning", f"unknown: {reason}", diagnosis, metrics)


def some(names: Iterable[str], most: int = 4, separator: str = ", ") -> str:
    listed = list(dict.fromkeys(names))
    return separator.join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
