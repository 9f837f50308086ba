"""docs/checks.md maps every reported fault to a check, and says the truth about suites and tests."""

import json
import re

import pytest

import planted
from rocm_matrix.probe.addons import KERNELS
from rocm_matrix.probe.registry import CHECKS, USES
from support import ROOT, shared

PAGE = (ROOT / "docs/checks.md").read_text(encoding="utf-8")
ROW = re.compile(
    r"^\| \[(?P<name>.+?)]\((?P<url>.+?)\) \| .+? \| `(?P<check>.+?)` \| (?P<suite>\w+) \| (?P<planted>\w+) \|",
    re.MULTILINE,
)
ROWS = [match.groupdict() for match in ROW.finditer(PAGE)]


def test_the_page_has_every_reported_fault():
    files = [shared("silent-faults.jsonl"), shared("silent-faults-2.jsonl")]
    reports = [json.loads(line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    assert {row["name"]: row["url"] for row in ROWS} == {report["id"]: report["url"] for report in reports}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["name"])
def test_the_named_check_is_in_the_named_suite(row):
    addons = {f"addon[{name}]": "default" for name in KERNELS}
    suites = {name: spec.suite for name, spec in CHECKS.items()} | addons
    assert suites[row["check"]] == row["suite"]


def test_the_page_says_which_faults_are_planted():
    said = {row["name"]: row["check"] for row in ROWS if row["planted"] != "no"}
    assert said == {fault.label: fault.check for fault in planted.faults_of("public_reports")}


def test_the_default_suite_reaches_as_many_as_the_page_says():
    reached = sum(row["suite"] == "default" for row in ROWS)
    assert reached >= 30
    assert f"{reached} in the default suite" in PAGE


@pytest.mark.parametrize("use", USES)
def test_each_use_has_a_model_of_its_own_that_a_cpu_runs_by_default(use):
    models = [spec for spec in CHECKS.values() if spec.base_name == "model" and spec.suite == "default"]
    assert any(spec.uses == (use,) and spec.gpus == 0 for spec in models)
