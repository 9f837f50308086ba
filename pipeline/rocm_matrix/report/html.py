"""`index.html`: one file that works offline.

The answers, the grid and the problems are plain HTML, since Jenkins serves reports with scripts turned off. A cell's
details and the charts are drawn on demand from embedded JSON, which keeps a page of 50,000 checks light.
"""

from __future__ import annotations

import base64
import functools
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from rocm_matrix.report import lead, problems, wording
from rocm_matrix.report import night as news
from rocm_matrix.report.best import answers, why
from rocm_matrix.report.charts import charts
from rocm_matrix.report.grid import Entry, arrange, entries, grouped, names, outside, row_labels, without_absent
from rocm_matrix.report.grid_cell import USE_MARKS, face
from rocm_matrix.report.night import Night
from rocm_matrix.report.problems import unexplained
from rocm_matrix.report.trends import TREND_HEIGHT, Trend, trends
from rocm_matrix.results.evidence import owner
from rocm_matrix.results.rates import DEFAULT_THRESHOLD
from rocm_matrix.results.types import CellResult, Check, Metric, Results
from rocm_matrix.results.verdict import verdict
from rocm_matrix.util.text import assignments, clean, count, human_size, one_line, sanitize

_SIGNS = dict(zip(wording.MEANINGS, "✕!≈△✓◇∅\u2013", strict=True))
# They run as one script, in this order.
_SCRIPTS = ("elements.js", "panel.js", "charts.js", "filters.js", "keyboard.js", "main.js")
_TEXT_LIMIT = 20_000


def render_page(results: Results, night: Night | None = None) -> str:
    """Write the results as `index.html`."""
    night = night or Night()
    named = entries(results)
    names_by_key = {_key(cell): name for name, cell in named}
    grid = without_absent(arrange(named), results)
    rows = row_labels(grid)
    in_grid = [cell for name, cell in named if name in rows]
    judged = verdict(results)
    choices = answers(results)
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
        headline=lead.headline(judged, choices, night),
        answers=[lead.answer(choice) for choice in choices],
        night=night,
        news=news,
        trends=_trends(night, named),
        trend_height=TREND_HEIGHT,
        grid=grid,
        face=functools.partial(face, judged=judged),
        absent=grouped(outside(named, grid), "skipped", wording.reason),
        problems=problems.problems(named),
        counts=Counter(wording.mark(cell) for cell in in_grid),
        hosts=sorted({clean(cell.host.name) for cell in in_grid if cell.host}),
        channels=sorted({cell.channel for cell in in_grid}),
        name_of=lambda cell: names_by_key[_key(cell)],
        signs=_SIGNS,
        use_marks=USE_MARKS,
        threshold=DEFAULT_THRESHOLD,
        wording=wording,
        count=count,
        one_line=one_line,
        why=why,
        names=names,
        style=Markup(_asset("style.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_data(named, rows, [names_by_key[_key(choice.cell)] for choice in choices if choice.cell]),
    )


def _key(cell: CellResult) -> tuple[str, ...]:
    """Return what tells a result from the others of a report."""
    return cell.id, cell.action, cell.run, owner(cell)


def _trends(night: Night, named: Sequence[Entry]) -> list[tuple[Trend, list[str]]]:
    """Pair each trend with the names of tonight's results by which the filters show or hide it."""
    by_id: dict[str, list[Entry]] = {}
    for entry in named:
        by_id.setdefault(entry.cell.id, []).append(entry)
    paired = []
    for trend in trends(night.history) if night.history else []:
        tonight = by_id.get(trend.cell, [])
        of_its_hosts = [entry for entry in tonight if entry.cell.host and entry.cell.host.name in trend.hosts]
        paired.append((trend, [entry.name for entry in of_its_hosts or tonight]))
    return paired


def _data(named: Sequence[Entry], rows: Mapping[str, str], best_sets: Sequence[str]) -> Markup:
    data = {
        "signs": _SIGNS,
        "threshold": DEFAULT_THRESHOLD,
        "bestSets": best_sets,
        "results": [cell_data(entry, rows.get(entry.name, "")) for entry in named],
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
    """Describe a result for its panel, the filters and the search. `row` is empty if it is not in the grid."""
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
        "shell": wording.shell_name(cell),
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
