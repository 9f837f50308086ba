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
from typing import NamedTuple

import jinja2
import msgspec
from markupsafe import Markup

from rocm_matrix.analysis.best import Choice
from rocm_matrix.analysis.gate.record import SignOff
from rocm_matrix.analysis.morning import Morning
from rocm_matrix.analysis.rates import DEFAULT_THRESHOLD
from rocm_matrix.analysis.verdict import gpu_caveat, verdict
from rocm_matrix.analysis.waivers import is_known
from rocm_matrix.records.results import Results
from rocm_matrix.report import morning as news
from rocm_matrix.report import problems, recipes, trends, wording
from rocm_matrix.report.answers import answers, subject
from rocm_matrix.report.charts import charts
from rocm_matrix.report.entries import Entry, entries
from rocm_matrix.report.grid import arrange, row_labels
from rocm_matrix.report.page_data import cell_data, cleaned

_SIGNS = dict(zip(wording.MEANINGS, "✕!≈△✓◇∅\u2013", strict=True))
_USE_MARKS = {"works": "passed", "slow": "warning", "broken": "failed", "untested": "skipped"}
_MARKS_BY_EXIT_CODE = {0: "passed", 1: "failed", 3: "error"}
# They run as one script, in this order.
_SCRIPTS = ("elements.js", "panel.js", "charts.js", "filters.js", "keyboard.js", "main.js")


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


def render_page(results: Results, morning: Morning | None = None) -> str:
    """Write the results as `index.html`."""
    morning = morning or Morning()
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
        headline=_gate_headline(results, morning.signoff) if morning.signoff else _headline(results),
        morning=morning,
        news=news,
        trends=trends.trends(morning.history) if morning.history else [],
        trend_height=trends.HEIGHT,
        answers=[_answer(choice, named) for choice in answers(results)],
        grid=grid,
        problems=problems.problems(named),
        counts=Counter(wording.mark(cell) for cell in results.cells),
        hosts=sorted({wording.clean(cell.host.name) for cell in results.cells if cell.host}),
        channels=sorted({cell.channel for cell in results.cells}),
        signs=_SIGNS,
        use_marks=_USE_MARKS,
        threshold=DEFAULT_THRESHOLD,
        wording=wording,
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
    caveat = gpu_caveat(results)
    if caveat is None:
        return _Headline(mark, judged.summary, "")
    if mark == "passed":
        mark = "resolved"
    return _Headline(mark, caveat, judged.summary.replace(caveat, "").strip())


def _gate_headline(results: Results, signoff: SignOff) -> _Headline:
    """Lead with the gate's verdict. The banner is green only if the cells' own would be too."""
    of_cells = _headline(results)
    if not signoff.passed:
        mark = "failed"
    elif of_cells.mark in ("failed", "error"):
        mark = "warning"
    else:
        mark = of_cells.mark
    title = "Qualified" if signoff.passed else "Not qualified"
    return _Headline(mark, title, signoff.summary.removeprefix(title).lstrip(".: "))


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
    return wording.clean(value) if type(value) is str else value
