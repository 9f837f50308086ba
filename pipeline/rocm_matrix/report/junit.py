"""JUnit XML in the form that Jenkins, GitLab and the GitHub actions all read: one flat suite per cell."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from xml.sax.saxutils import escape

from msgspec.structs import replace

from rocm_matrix.matrix.schema import AXES
from rocm_matrix.records.results import CellResult, Check, Results, is_run
from rocm_matrix.report import wording
from rocm_matrix.text import shorten

# JUnit knows no warning. As a skipped case it shows in every consumer, fails nothing, and is not counted as a pass.
_ELEMENTS = {"failed": "failure", "error": "error", "skipped": "skipped", "warning": "skipped"}
_OUTPUT_LIMIT = 8000
_NOT_RUN = "not run on a GPU"
_PLAIN = re.compile(r"[\w .,:+()\[\]-]*", re.ASCII)


def render_junit(results: Results) -> str:
    total: Counter[str] = Counter()
    suites = []
    for name, cell in wording.entries(results):
        cases = _cases(cell)
        counts = Counter(_ELEMENTS.get(case.status, "passed") for case in cases)
        total += counts
        suites += [
            f'<testsuite name="{name}" {_totals(counts)} skipped="{counts["skipped"]}" time="{_time(cell.seconds)}">',
            "<properties>",
            *(f"<property name={_quote(key)} value={_quote(value)}/>" for key, value in _properties(cell)),
            "</properties>",
            *(_case(name, cell, case) for case in cases),
            "</testsuite>",
        ]
    seconds = _time(sum(cell.seconds for cell in results.cells))
    root = f'<testsuites name="rocm-matrix" {_totals(total)} time="{seconds}">'
    return "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', root, *suites, "</testsuites>", ""])


def _cases(cell: CellResult) -> list[Check]:
    """The checks, made to agree with the cell's status, since a consumer sees nothing but cases."""
    cases = list(cell.checks)
    if cell.status in ("resolved", "unavailable", "skipped"):
        prefix = f"{cell.status}, {_NOT_RUN}"
        cases = [
            replace(case, status="skipped", message=f"{prefix}; this step was sound. {case.message}".strip())
            if case.status == "passed"
            else case
            for case in cases
        ]
        cases.append(Check(name="cell", status="skipped", message=f"{prefix}: {cell.reason}".removesuffix(": ")))
    elif cell.status == "passed" and not cases:
        cases.append(Check(name="cell", status="passed"))
    else:
        cases += [case for case in wording.troubles(cell) if case.name == "cell" and case not in cases]
        if cell.action != "report" and not is_run(cell):
            cases.append(Check(name="gpu", status="skipped", message=f"{_NOT_RUN}: this was only the {cell.action}"))
    taken: set[str] = set()
    copies: Counter[str] = Counter()
    for position, case in enumerate(cases):  # GitLab keeps only the first case of a name.
        name = base = wording.one_line(case.name)
        while name in taken:
            copies[base] += 1
            name = f"{base} #{copies[base] + 1}"
        taken.add(name)
        cases[position] = replace(case, name=name)
    return cases


def _case(classname: str, cell: CellResult, check: Check) -> str:
    start = f'<testcase classname="{classname}" name={_quote(check.name)} time="{_time(check.seconds)}"'
    if check.status == "passed":
        said = wording.rate(check.benchmark) if check.benchmark else check.message
        return f"{start}><system-out>{_text(said)}</system-out></testcase>" if said else f"{start}/>"
    message = f"warning: {check.message}" if check.status == "warning" else check.message or check.status
    details = list(wording.advice(check))
    if check.status != "skipped":  # GitLab shows the body alone, so it must hold everything.
        details += [*wording.facts(cell), ("rerun", wording.rerun(cell))]
    output = check.output or (cell.log if check.name == "cell" and check.status != "skipped" else "")
    body = "\n".join([message, *(f"{label}: {text}" for label, text in details if text), "", output]).strip()
    element = _ELEMENTS[check.status]
    kind = "" if element == "skipped" else f" type={_quote(check.diagnosis.kind if check.diagnosis else check.status)}"
    return f"{start}><{element}{kind} message={_quote(wording.one_line(message))}>{_text(body)}</{element}></testcase>"


def _properties(cell: CellResult) -> Iterator[tuple[str, str]]:
    yield from wording.flatten({axis: getattr(cell, axis) for axis in (*AXES, "build", "release", "runs_as")})
    yield from wording.flatten({"status": cell.status, "action": cell.action, "started": cell.started})
    yield from wording.flatten({"host": cell.host and cell.host.name, "device": wording.device(cell)})
    yield from wording.flatten({"package": cell.packages, "capability": cell.capabilities})
    yield from wording.flatten({"note": dict(enumerate(wording.notes(cell)))})


def _totals(counts: Counter[str]) -> str:
    return f'tests="{counts.total()}" failures="{counts["failure"]}" errors="{counts["error"]}"'


def _time(seconds: float) -> str:
    return f"{seconds if math.isfinite(seconds) and seconds > 0 else 0:.3f}"


def _text(text: str) -> str:
    return escape(shorten(wording.clean(text), _OUTPUT_LIMIT))


def _quote(text: str) -> str:
    if not _PLAIN.fullmatch(text):
        text = escape(wording.clean(text), {'"': "&quot;", "\n": "&#10;", "\t": "&#9;"})
    return f'"{text}"'
