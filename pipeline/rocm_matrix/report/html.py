"""`index.html`: one file that works offline.

The grid and the problems are plain HTML, since Jenkins serves reports with scripts turned off. A cell's details
and the charts are drawn on demand from embedded JSON, which keeps a page of 50,000 checks light.
"""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from importlib import resources
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from rocm_matrix.analysis.verdict import verdict
from rocm_matrix.records.results import Check, Results
from rocm_matrix.report import wording
from rocm_matrix.report.grid import arrange
from rocm_matrix.report.wording import Entry
from rocm_matrix.text import human_size, shorten

_SIGNS = dict(zip(wording.MEANINGS, "✕!△✓◇∅\u2013", strict=True))
_TEXT_LIMIT = 20_000


def render_page(results: Results) -> str:
    named = wording.entries(results)
    grid = arrange(named)
    labels = {entry.name: row.label for row in grid.rows for together in row.cells.values() for entry in together}
    data = {"signs": _SIGNS, "meanings": wording.MEANINGS, "cells": [_cell(each, labels[each.name]) for each in named]}
    style, script = _asset("style.css"), _asset("script.js")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_shown
    )
    return environment.from_string(_asset("index.html.jinja")).render(
        results=results,
        verdict=verdict(results),
        grid=grid,
        problems=wording.problems(named),
        counts=Counter(wording.mark(cell) for cell in results.cells),
        hosts=sorted({wording.clean(cell.host.name) for cell in results.cells if cell.host}),
        channels=sorted({cell.channel for cell in results.cells}),
        signs=_SIGNS,
        words=wording,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no `<` left, nothing in the data can end its element.
        data=Markup(msgspec.json.encode(_cleaned(data, {})).decode().replace("<", "\\u003c")),
    )


def _asset(name: str) -> str:
    return (resources.files("rocm_matrix.report") / "page" / name).read_text(encoding="utf-8")


def _shown(value: object) -> object:
    return wording.clean(value) if type(value) is str else value


def _cleaned(value: Any, seen: dict[str, str]) -> Any:
    """Every text made printable, and every empty field dropped."""
    if isinstance(value, str):
        if value not in seen:
            seen[value] = shorten(wording.clean(value), _TEXT_LIMIT)
        return seen[value]
    if isinstance(value, dict):
        return {key: _cleaned(item, seen) for key, item in value.items() if item}
    return [_cleaned(item, seen) for item in value] if isinstance(value, (list, tuple)) else value


def _cell(entry: Entry, row: str) -> dict[str, Any]:
    cell = entry.cell
    about = {
        "device": wording.device(cell),
        "ROCm release found": cell.release,
        "nightly of": cell.lock and cell.lock.date,
        "OS and Python": cell.python and f"{cell.os}, Python {cell.python}",
        "command": cell.action,
        "started": cell.started,
        "took": f"{cell.seconds:.1f} s" if cell.seconds else None,
    }
    unexplained = [check for check in wording.troubles(cell) if check.name == "cell" and check not in cell.checks]
    return {
        "name": entry.name,
        "row": row,
        "gfx": cell.gfx_label,
        "channel": cell.channel,
        "mark": wording.mark(cell),
        "status": wording.status_words(cell),
        "reason": cell.reason,
        "torch": cell.packages.get("torch"),
        "device": wording.device(cell),
        "hostName": cell.host and cell.host.name,
        "about": [*wording.flatten(about), *(("note", note) for note in wording.notes(cell))],
        "checks": [_check(check) for check in (*unexplained, *cell.checks)],
        "capabilities": list(cell.capabilities.items()),
        "packages": list(cell.packages.items()),
        "files": [
            [file.filename, human_size(file.size) if file.size else "", file.sha256 or "not fetched", file.url]
            for file in (cell.lock.wheel_set if cell.lock else ())
        ],
        "host": list(wording.flatten(cell.host)),
        "rerun": wording.rerun(cell),
        "log": cell.log,
    }


def _check(check: Check) -> dict[str, Any]:
    rate = check.benchmark
    return {
        "name": check.name,
        "status": check.status,
        "message": check.message,
        "seconds": round(check.seconds, 2),
        "advice": list(wording.advice(check)),
        "metrics": [
            (name, f"{value:.4g}" if isinstance(value, float) else str(value)) for name, value in check.metrics.items()
        ],
        "output": check.output,
        "rate": rate and {"median": rate.median, "spread": rate.spread, "work": rate.work, "text": wording.rate(rate)},
    }
