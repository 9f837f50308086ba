"""JUnit XML in the form that Jenkins, GitLab and the GitHub actions all read: one flat suite per cell.

`junit.xml` holds every result, each as a class of its own. The files of `junit/` hold one result each, under one class
for all, which is what lets a reader such as junit2html line them up as checks by cells.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from msgspec.structs import replace

from rocm_matrix.report import wording
from rocm_matrix.report.grid import Entry, entries, unique
from rocm_matrix.report.night import Night, blocking
from rocm_matrix.report.problems import CELL, unexplained
from rocm_matrix.report.verdict import describe_gap
from rocm_matrix.results.junit_folder import root_name
from rocm_matrix.results.types import CellResult, Check, Results, is_run
from rocm_matrix.results.verdict import find_gap
from rocm_matrix.util.text import clean, one_line, sanitize

# JUnit knows no warning. As a skipped case it shows in every consumer, fails nothing, and is not counted as a pass.
_ELEMENTS = {"failed": "failure", "error": "error", "skipped": "skipped", "warning": "skipped"}
_OUTPUT_LIMIT = 8000
_SHARED_CLASS = "checks"
_VERDICT = "verdict"
# File systems allow 255 characters, and Windows only 260 for a whole path.
_LONGEST_FILE_STEM = 120
_NOT_RUN = "not run on a GPU"
_COORDINATES = ("rocm", "channel", "gfx", "os", "python", "torch", "build", "settings_name", "release", "runs_as")


def render_junit(results: Results, night: Night | None = None) -> str:
    """Write the results as `junit.xml`."""
    named = entries(results)
    suites = [_suite(entry, entry.name) for entry in named]
    return _document("rocm-matrix", named, [*suites, *_verdict_suites(results, night, _VERDICT)])


def render_junit_files(
    results: Results, present: Iterable[str], night: Night | None = None
) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each result's own file. The names avoid those of the files that are `present`."""
    # Lower case, since some file systems do not tell the cases apart.
    taken = Counter(name.lower().removesuffix(".xml") for name in present)
    for entry in entries(results):
        file_name = unique(entry.name[:_LONGEST_FILE_STEM].lower(), taken, "-") + ".xml"
        yield file_name, _document(root_name(file_name), [entry], [_suite(entry, _SHARED_CLASS)])
    for suite in _verdict_suites(results, night, _SHARED_CLASS):
        file_name = unique(_VERDICT, taken, "-") + ".xml"
        yield file_name, _document(root_name(file_name), [], [suite])


def _verdict_suites(results: Results, night: Night | None, classname: str) -> Iterator[Element]:
    """Yield a suite with one error if the gate or the run is not green, and yet no cell's case shows that."""
    if any(case.status in ("failed", "error") for cell in results.cells for case in _cases(cell)):
        return
    reasons = _why_not_green(results, night)
    if reasons:
        suite = Element("testsuite", name=_VERDICT, tests="1", failures="0", errors="1", skipped="0", time=_time(0))
        case = SubElement(suite, "testcase", classname=classname, name=_VERDICT, time=_time(0))
        check = Check(name=_VERDICT, status="error", message=reasons[0], output="\n".join(reasons[1:]))
        case.append(_problem(check, []))
        yield suite


def _why_not_green(results: Results, night: Night | None) -> list[str]:
    if night and night.judgement:
        return [f"Not qualified: {remark.about}: {remark.text}" for remark in blocking(night)]
    gap = find_gap(results)
    if gap is None or gap.kind == "nothing-verified":  # Then no case has passed either.
        return []
    return [f"No verdict: {describe_gap(gap)}"]


def _document(name: str, named: Sequence[Entry], suites: Iterable[Element]) -> str:
    root = Element("testsuites", name=name)
    root.extend(suites)
    for total in ("tests", "failures", "errors"):
        root.set(total, str(sum(int(suite.attrib[total]) for suite in root)))
    root.set("time", _time(sum(entry.cell.seconds for entry in named)))
    ElementTree.indent(root, space="")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _suite(entry: Entry, classname: str) -> Element:
    cases = _cases(entry.cell)
    counts = Counter(_ELEMENTS.get(case.status) for case in cases)
    suite = Element(
        "testsuite",
        name=entry.name,
        tests=str(len(cases)),
        failures=str(counts["failure"]),
        errors=str(counts["error"]),
        skipped=str(counts["skipped"]),
        time=_time(entry.cell.seconds),
    )
    properties = SubElement(suite, "properties")
    for name, value in _properties(entry.cell):
        SubElement(properties, "property", name=clean(name), value=clean(value))

    # GitLab shows a failure's body alone, so that must hold everything.
    context = [*wording.facts(entry.cell), ("rerun", wording.rerun(entry.cell))]
    taken: Counter[str] = Counter()
    for case in cases:
        name = unique(one_line(case.name), taken, " #")  # GitLab keeps only the first case of a name.
        element = SubElement(suite, "testcase", classname=classname, name=name, time=_time(case.seconds))
        if case.status != "passed":
            element.append(_problem(case, context))
        elif wording.outcome(case):
            SubElement(element, "system-out").text = sanitize(wording.outcome(case), _OUTPUT_LIMIT)
    return suite


def _cases(cell: CellResult) -> list[Check]:
    """List the checks, made to agree with the cell's status, since a consumer sees nothing but cases."""
    if cell.status in ("resolved", "unavailable", "skipped"):
        return _cases_of_cell_that_did_not_run(cell)
    if cell.status == "passed" and not cell.checks:
        return [Check(name=CELL, status="passed")]
    cases = [_skipped_if_known(check) for check in cell.checks]
    cases += [replace(check, output=cell.log) for check in unexplained(cell)]
    if cell.action != "report" and not is_run(cell):
        cases.append(Check(name="gpu", status="skipped", message=f"{_NOT_RUN}: this was only the {cell.action}"))
    return cases


def _skipped_if_known(check: Check) -> Check:
    """Turn a known failure into a skipped case, as pytest does with an expected one."""
    if check.known is None:
        return check
    return replace(check, status="skipped", message=f"known failure, {wording.waiver(check.known)}: {check.message}")


def _cases_of_cell_that_did_not_run(cell: CellResult) -> list[Check]:
    prefix = f"{cell.status}, {_NOT_RUN}"
    cases = []
    for check in cell.checks:
        if check.status == "passed":
            message = f"{prefix}; this step found no fault. {check.message}".strip()
            cases.append(replace(check, status="skipped", message=message))
        else:
            cases.append(check)
    cases.append(Check(name=CELL, status="skipped", message=f"{prefix}: {cell.reason}".removesuffix(": ")))
    return cases


def _problem(check: Check, context: list[tuple[str, str]]) -> Element:
    """Make the `failure`, `error` or `skipped` element of a case."""
    message = check.message or check.status
    if check.status == "warning":
        message = f"warning: {check.message}"
    details = list(wording.advice(check))
    if check.status != "skipped":
        details += context
    lines = [message]
    lines += [f"{label}: {text}" for label, text in details if text]
    lines += ["", check.output]

    element = Element(_ELEMENTS[check.status])
    if element.tag != "skipped":
        element.set("type", clean(check.diagnosis.kind if check.diagnosis else check.status))
    element.set("message", one_line(message))
    element.text = sanitize("\n".join(lines).strip(), _OUTPUT_LIMIT)
    return element


def _properties(cell: CellResult) -> Iterator[tuple[str, str]]:
    values: dict[str, object] = {name: getattr(cell, name) for name in _COORDINATES}
    values |= {
        "status": cell.status,
        "action": cell.action,
        "started": cell.started,
        "host": cell.host.name if cell.host else None,
        "device": wording.device(cell),
        "package": cell.packages,
        "capability": cell.capabilities,
        "use": cell.uses,
        "avoid": dict(enumerate(wording.limits(cell.checks))),
        "left_out": wording.left_out(cell),
        "setting": cell.settings,
        "project": wording.project(cell),
        "note": dict(enumerate(wording.notes(cell))),
    }
    return wording.flatten(values)


def _time(seconds: float) -> str:
    if math.isfinite(seconds) and seconds > 0:
        return f"{seconds:.3f}"
    return "0.000"
