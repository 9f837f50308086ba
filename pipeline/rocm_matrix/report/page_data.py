"""What the page's script knows of each cell."""

from __future__ import annotations

from typing import Any

from rocm_matrix.records import settings
from rocm_matrix.records.results import CellResult, Check, Metric
from rocm_matrix.report import wording
from rocm_matrix.report.entries import Entry
from rocm_matrix.report.problems import unexplained
from rocm_matrix.text import human_size, sanitize

_TEXT_LIMIT = 20_000


def cell_data(entry: Entry, row: str) -> dict[str, Any]:
    """Describe a result for its panel, the filters and the search."""
    cell = entry.cell
    return {
        "name": entry.name,
        "row": row,
        "gfx": cell.gfx_label,
        "channel": cell.channel,
        "mark": wording.mark(cell),
        "status": wording.status_words(cell),
        "meaning": wording.meaning(cell),
        "reason": cell.reason,
        "versions": f"{cell.rocm} {cell.release or ''} {cell.python} {wording.main_packages(cell)}",
        "hostName": cell.host.name if cell.host else None,
        "about": _about(cell),
        "checks": [_check(check) for check in (*unexplained(cell), *cell.checks)],
        "capabilities": list(cell.capabilities.items()),
        "packages": list(cell.packages.items()),
        "files": _files(cell),
        "host": list(wording.flatten(cell.host)),
        "rerun": wording.rerun(cell),
        "log": cell.log,
    }


def cleaned(value: Any, seen: dict[str, str]) -> Any:
    """Make every text in the data printable, and drop every empty field. `seen` saves work on texts that repeat."""
    if isinstance(value, str):
        if value not in seen:
            seen[value] = sanitize(value, _TEXT_LIMIT)
        return seen[value]
    if isinstance(value, dict):
        return {key: cleaned(item, seen) for key, item in value.items() if item}
    if isinstance(value, (list, tuple)):
        return [cleaned(item, seen) for item in value]
    return value


def _about(cell: CellResult) -> list[tuple[str, str]]:
    about = {
        "device": wording.device(cell),
        "uses": wording.uses(cell.uses),
        "settings": settings.describe(cell.settings or {}),
        "project": wording.project(cell),
        "project tests": wording.project_tests(cell),
        "ROCm release found": cell.release,
        "nightly of": cell.lock.date if cell.lock else None,
        "OS and Python": f"{cell.os}, Python {cell.python}" if cell.python else None,
        "command": cell.action,
        "started": cell.started,
        "took": f"{cell.seconds:.1f} s" if cell.seconds else None,
    }
    notes = [("note", note) for note in wording.notes(cell)]
    return [*wording.flatten(about), *notes]


def _files(cell: CellResult) -> list[list[str]]:
    rows = []
    for file in cell.lock.wheel_set if cell.lock else ():
        size = human_size(file.size) if file.size else ""
        rows.append([file.filename, size, file.sha256 or "not fetched", file.url])
    return rows


def _check(check: Check) -> dict[str, Any]:
    return {
        "name": check.name,
        "status": "warning" if check.flaky else wording.check_mark(check),
        "message": wording.outcome(check),
        "seconds": round(check.seconds, 2),
        "advice": list(wording.advice(check)),
        "metrics": _metrics(check),
        "output": check.output,
    }


def _metrics(check: Check) -> list[tuple[str, str]]:
    """List a check's numbers. `error` gets its `limit` beside it, `gradient_error` its `gradient_limit`, and so on."""
    shown = {name: _number(value) for name, value in check.metrics.items()}
    for name in check.metrics:
        limit = name.removesuffix("error") + "limit"
        if name.endswith("error") and limit in shown:
            shown[name] += f" (limit {shown.pop(limit)})"
    if check.benchmark:
        shown["work"] = check.benchmark.work
    return list(shown.items())


def _number(value: Metric) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
