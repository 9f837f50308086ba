"""What a project's command reports: its test cases and its rates, joined over the attempts of `--retries`."""

from __future__ import annotations

import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from msgspec.structs import replace

from rocm_matrix.results.check_id import CheckId
from rocm_matrix.results.project import numbered
from rocm_matrix.results.types import Benchmark, Check, Diagnosis
from rocm_matrix.util.text import decode

_ALL_SKIPPED = Diagnosis(
    kind="tests-skipped",
    cause="The command succeeded, but none of its tests ran.",
    fix="Read the reasons of the skipped cases, and see that the tests accept this device.",
)
_NO_TESTS = replace(_ALL_SKIPPED, fix="See that the command's options and patterns select some tests, and run them.")
#: Names the file to which a command appends lines such as `decode 41.5 tokens/s`.
RATES_VARIABLE = "ROCM_MATRIX_RATES"
_LINE = re.compile(r"(?P<name>[\w.-]+)\s+(?P<value>[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?)\s+(?P<unit>\S.*)")


def read_cases(command_name: str, junit: Path) -> list[Check]:
    """Turn each case of a JUnit file into a check, named like `project[pytest:tests.test_a.test_b]`."""
    try:
        elements = list(ElementTree.parse(junit).iter("testcase"))
    except ElementTree.ParseError as error:
        message = f"{junit.name} is not valid XML: {error}"
        return [Check(name=case_name(command_name, "junit"), status="error", message=message)]
    titles = numbered([_title(element) for element in elements], " #")
    return [_as_check(case_name(command_name, title), element) for title, element in zip(titles, elements, strict=True)]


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


def case_name(command_name: str, title: str) -> str:
    """Name the check of one test of a command."""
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


class Attempt(NamedTuple):
    """What one run of a command showed, or several runs together."""

    command: Check
    cases: list[Check]
    rates: list[Check]
    used_gpu: bool

    @property
    def failed(self) -> bool:
        return any(check.status == "failed" for check in (self.command, *self.cases))


def flaky(passed: Check, failed: Check) -> Check:
    """Mark a check that both passed and failed, and keep the failure's message."""
    message = f"flaky: it passed once, and failed once with: {failed.message}"
    return replace(passed, flaky=True, message=message)


def join_attempts(earlier: Attempt, later: Attempt) -> Attempt:
    """Join a failed attempt and the next. A test that passed in one and failed in the other is flaky."""
    cases = {case.name: case for case in earlier.cases}
    for case in later.cases:
        cases[case.name] = _join_case(cases.get(case.name), case)
    still_failing = any(case.status == "failed" for case in cases.values())

    command = later.command
    if command.status == "passed":
        command = earlier.command if still_failing else flaky(command, earlier.command)
    elif not still_failing and _failed_only_by_its_tests(later):
        # Other tests failed this time, and each of them passed before.
        command = replace(command, status="passed", flaky=True, message=f"flaky: {command.message}")
    return Attempt(command, list(cases.values()), later.rates, earlier.used_gpu or later.used_gpu)


def _join_case(earlier: Check | None, later: Check) -> Check:
    if earlier is None:
        return later
    if earlier.flaky or later.status == "skipped":
        return earlier
    if earlier.status == "failed" and later.status == "passed":
        return flaky(later, earlier)
    if earlier.status == "passed" and later.status == "failed":
        return flaky(earlier, later)
    return later


def _failed_only_by_its_tests(attempt: Attempt) -> bool:
    """Test runners exit with 1 when tests fail, and with other codes when they abort."""
    has_failed_case = any(case.status == "failed" for case in attempt.cases)
    return has_failed_case and attempt.command.metrics.get("exit_status") == 1


def read_rates(file: Path, work: str, drift: float) -> list[Check]:
    """Make one benchmark per name in the file. Several lines of one name are its samples."""
    if not file.is_file():
        return []
    samples: dict[str, list[float]] = {}
    units: dict[str, str] = {}
    for line in decode(file.read_bytes()).splitlines():
        if not line.strip():
            continue
        match = _LINE.fullmatch(line.strip())
        if match is None or not 0 < float(match["value"]) < math.inf:
            return [_refusal(line, "is no name, positive rate and unit. Write it like `decode 41.5 tokens/s`")]
        name = match["name"]
        if units.setdefault(name, match["unit"]) != match["unit"]:
            return [_refusal(line, f"has another unit than the earlier {units[name]}. Keep to one")]
        samples.setdefault(name, []).append(float(match["value"]))

    checks = []
    for name, values in samples.items():
        benchmark = _benchmark(values, units[name], work, drift)
        checks.append(Check(name=f"bench[project:{name}]", status="passed", benchmark=benchmark))
    return checks


def _refusal(line: str, problem: str) -> Check:
    return Check(
        name="bench[project]", status="error", message=f"the line {line[:80]!r} in {RATES_VARIABLE} {problem}."
    )


def _benchmark(samples: list[float], unit: str, work: str, drift: float) -> Benchmark:
    median = statistics.median(samples)
    spread = 0.0
    if len(samples) > 1:
        low, _, high = statistics.quantiles(samples, n=4, method="inclusive")
        spread = (high - low) / median
    return Benchmark(unit=unit, work=work, samples=tuple(samples), median=median, spread=spread, drift=drift)
