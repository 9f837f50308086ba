"""The test cases of a project's command, read from its JUnit file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from msgspec.structs import replace

from rocm_matrix.records.check_id import CheckId
from rocm_matrix.records.results import Check, Diagnosis

_ALL_SKIPPED = Diagnosis(
    kind="tests-skipped",
    cause="The command succeeded, but none of its tests ran.",
    fix="Read the reasons of the skipped cases, and see that the tests accept this device.",
)
_NO_TESTS = replace(_ALL_SKIPPED, fix="See that the command's options and patterns select some tests, and run them.")
# These follow `project[` in the names of this tool's own checks.
_RESERVED = ("install", "tag", "gpu-use")


def numbered(names: Iterable[str], separator: str) -> list[str]:
    """Add a number to each name that repeats an earlier one, since report consumers lose cases that share a name."""
    seen = Counter(_RESERVED)
    unique = []
    for name in names:
        seen[name] += 1
        if seen[name] == 1:
            unique.append(name)
        else:
            unique.append(f"{name}{separator}{seen[name]}")
    return unique


def read_cases(command_name: str, junit: Path) -> list[Check]:
    """Turn each case of a JUnit file into a check, named like `project[pytest:tests.test_a.test_b]`."""
    try:
        elements = list(ElementTree.parse(junit).iter("testcase"))
    except ElementTree.ParseError as error:
        message = f"{junit.name} is not valid XML: {error}"
        return [Check(name=_case_name(command_name, "junit"), status="error", message=message)]
    titles = numbered([_title(element) for element in elements], " #")
    return [
        _as_check(_case_name(command_name, title), element) for title, element in zip(titles, elements, strict=True)
    ]


def with_counts(command: Check, cases: Sequence[Check]) -> Check:
    """Add to a command's check how many of its tests passed, failed and were skipped."""
    if not cases:
        return command
    counts = Counter(case.status for case in cases)
    summary = f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped"
    flaky = sum(case.flaky for case in cases)
    if flaky:
        summary += f", {flaky} flaky"
    metrics = {f"tests_{status}": counts[status] for status in ("passed", "failed", "skipped")}
    command = replace(command, message=f"{command.message} ({summary})", metrics=command.metrics | metrics)
    if command.status == "passed" and counts["skipped"] == len(cases):
        message = f"{command.message}: every test was skipped"
        return replace(command, status="warning", message=message, diagnosis=_ALL_SKIPPED)
    return command


def without_tests(command: Check) -> Check:
    """Warn of a command that succeeded with a JUnit file that holds no case, as `pytest --collect-only` does."""
    if command.status != "passed":
        return command
    metrics = command.metrics | {"tests_passed": 0, "tests_failed": 0, "tests_skipped": 0}
    message = f"{command.message}: it reported no test"
    return replace(command, status="warning", message=message, metrics=metrics, diagnosis=_NO_TESTS)


def _case_name(command_name: str, title: str) -> str:
    command = CheckId.parse(command_name)
    return str(replace(command, variant=f"{command.variant}:{title}"))


def _title(element: ElementTree.Element) -> str:
    parts = [element.get("classname"), element.get("name")]
    return ".".join(part for part in parts if part)


def _as_check(name: str, element: ElementTree.Element) -> Check:
    time = element.get("time", "")
    seconds = float(time) if re.fullmatch(r"\d{1,9}(\.\d+)?", time) else 0.0
    for child in element:
        if child.tag in ("failure", "error"):
            message = f"command failed: {child.get('message', '')}"
            return Check(name=name, status="failed", message=message, output=child.text or "", seconds=seconds)
    skipped = element.find("skipped")
    if skipped is None:
        return Check(name=name, status="passed", seconds=seconds)
    message = skipped.get("message", "")
    output = skipped.text or ""
    return Check(
        name=name, status="skipped", skip_reason="test-skipped", message=message, output=output, seconds=seconds
    )
