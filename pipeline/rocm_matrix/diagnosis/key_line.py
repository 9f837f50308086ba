"""Finding the line of a failure's output that one would search the web for."""

from __future__ import annotations

from rocm_matrix.diagnosis.causes import UNKNOWN, diagnose
from rocm_matrix.records.results import Check

_LONGEST_LINE = 300
# A cause tends to come first, and a Python exception last.
_LINES_AT_EACH_END = 60


def key_line(check: Check) -> str:
    """Give the first printed line that by itself points to the check's diagnosis, or else to any known cause.

    It is empty if there is none, or if the check's message says it already.
    """
    if check.diagnosis is None:
        return ""
    lines = [line.strip() for line in check.output.splitlines() if line.strip()]
    candidates = dict.fromkeys(lines[:_LINES_AT_EACH_END] + lines[-_LINES_AT_EACH_END:])
    found = ""
    for line in candidates:
        kinds = [cause.kind for cause in diagnose(line) if cause.kind != UNKNOWN]
        if check.diagnosis.kind in kinds:
            found = line
            break
        if kinds and not found:
            found = line
    if found in check.message:
        return ""
    return found[:_LONGEST_LINE]
