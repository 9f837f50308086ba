"""`index.html`: one file that works offline.

The answers, the grid and the problems are plain HTML, since Jenkins serves reports with scripts turned off. A cell's
details and the charts are drawn on demand from embedded JSON, which keeps a page of 50,000 checks light.
"""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import msgspec
from markupsafe import Markup

from rocm_matrix.report import gate, problems, recipes, wording
from rocm_matrix.report import night as news
from rocm_matrix.report.best import answers, cautions, subject, why
from rocm_matrix.report.charts import TREND_HEIGHT, charts, trends
from rocm_matrix.report.grid import Entry, arrange, entries, row_labels
from rocm_matrix.report.night import Night
from rocm_matrix.report.problems import unexplained
from rocm_matrix.report.verdict import gpu_caveat, outcome
from rocm_matrix.results.best import Choice
from rocm_matrix.results.gate import Judgement
from rocm_matrix.results.rates import DEFAULT_THRESHOLD
from rocm_matrix.results.types import CellResult, Check, Metric, Results
from rocm_matrix.results.verdict import verdict
from rocm_matrix.results.waivers import is_known
from rocm_matrix.util.text import assignments, clean, count, human_size, one_line, sanitize, some

_SIGNS = dict(zip(wording.MEANINGS, "✕!≈△✓◇∅\u2013", strict=True))
_USE_MARKS = {"works": "passed", "slow": "warning", "limited": "warning", "broken": "failed", "untested": "skipped"}
_MARKS_BY_EXIT_CODE = {0: "passed", 1: "failed", 3: "error"}
# They run as one script, in this order.
_SCRIPTS = ("elements.js", "panel.js", "charts.js", "filters.js", "keyboard.js", "main.js")
_TEXT_LIMIT = 20_000


class _Headline(NamedTuple):
    mark: str
    title: str
    detail: str


class _Answer(NamedTuple):
    subject: str
    choice: Choice
    #: The name of the chosen result, and the commands that install it. Both are empty if none was chosen.
    name: str
    commands: str


def render_page(results: Results, night: Night | None = None) -> str:
    """Write the results as `index.html`."""
    night = night or Night()
    named = entries(results)
    grid = arrange(named)
    script = "\n".join(map(_asset, _SCRIPTS))
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    return environment.get_template("index.html.jinja").render(
        results=results,
        headline=_gate_headline(results, night.judgement) if night.judgement else _headline(results),
        night=night,
        news=news,
        trends=trends(night.history) if night.history else [],
        trend_height=TREND_HEIGHT,
        answers=[_answer(choice, named) for choice in answers(results)],
        grid=grid,
        problems=problems.problems(named),
        counts=Counter(wording.mark(cell) for cell in results.cells),
        hosts=sorted({clean(cell.host.name) for cell in results.cells if cell.host}),
        channels=sorted({cell.channel for cell in results.cells}),
        signs=_SIGNS,
        use_marks=_USE_MARKS,
        threshold=DEFAULT_THRESHOLD,
        wording=wording,
        count=count,
        some=some,
        one_line=one_line,
        why=why,
        cautions=cautions,
        reservations=wording.reservations,
        style=Markup(_asset("style.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_data(named, row_labels(grid)),
    )


def _headline(results: Results) -> _Headline:
    """Lead with the verdict or, where no ROCm cell ran, with that. The banner is then never green."""
    judged = verdict(results)
    mark = _MARKS_BY_EXIT_CODE[judged.exit_code]
    if mark == "passed" and any(map(is_known, results.cells)):
        mark = "known"
    caveat = gpu_caveat(judged)
    if judged.doubted and mark == "passed":
        mark = "warning"
    if not caveat:
        return _Headline(mark, outcome(judged), "")
    if mark == "passed":
        mark = "resolved"
    return _Headline(mark, caveat, outcome(judged))


def _gate_headline(results: Results, judgement: Judgement) -> _Headline:
    """Lead with the gate's verdict. The banner is green only if the cells' own would be too."""
    of_cells = _headline(results)
    if not judgement.passed:
        mark = "failed"
    elif of_cells.mark in ("failed", "error"):
        mark = "warning"
    else:
        mark = of_cells.mark
    return _Headline(mark, gate.title(judgement), gate.details(judgement))


def _answer(choice: Choice, named: Sequence[Entry]) -> _Answer:
    cell = choice.cell
    if cell is None or cell.lock is None:
        return _Answer(subject(choice), choice, "", "")
    name = next(entry.name for entry in named if entry.cell is cell)
    return _Answer(subject(choice), choice, name, recipes.commands(cell, "pip", wording.shell_of(cell)))


def _data(named: Sequence[Entry], rows: Mapping[str, str]) -> Markup:
    data = {
        "signs": _SIGNS,
        "cells": [cell_data(entry, rows[entry.name]) for entry in named],
        "charts": msgspec.to_builtins(charts(named, rows)),
    }
    text = msgspec.json.encode(cleaned(data, {})).decode()
    return Markup(text.replace("<", "\\u003c"))  # With no `<` left, nothing in the data can end its element.


def _asset(name: str) -> str:
    return (resources.files("rocm_matrix.report") / "page" / name).read_text(encoding="utf-8")


def _shown(value: object) -> object:
    """Clean each text that the template prints. Markup, a subclass of str, is this tool's own."""
    return clean(value) if type(value) is str else value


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
        "avoid": "; ".join(wording.limits(cell.checks)),
        "left out by --skip": wording.left_out(cell),
        "settings": assignments(cell.settings or {}),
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
