import pytest
from lxml import etree

from rocm_matrix.report.junit import render_junit
from support import shared
from support.results import LATER, cell, check, every_status, hostile, results


def parse(*cells):
    return etree.fromstring(render_junit(results(*cells)).encode())


def classnames(*cells):
    return [suite.find("testcase").get("classname") for suite in parse(*cells)]


@pytest.mark.parametrize("cells", [(), (*every_status().cells, hostile(), cell(rocm="7.0", seconds=1e-7))])
def test_valid_for_jenkins(cells):
    etree.XMLSchema(file=str(shared("junit-10.xsd"))).assertValid(parse(*cells))


def test_totals_are_right_and_cases_unique():
    twice = (check("a"), check("a"), check("a #2"))
    root = parse(*every_status().cells, cell(checks=twice), cell(checks=twice, run=LATER))
    for element in (root, *root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            assert int(element.get(total)) == len(element.findall(f".//{tag}"))
    cases = [(case.get("classname"), case.get("name")) for case in root.iter("testcase")]
    assert len(set(cases)) == len(cases)


@pytest.mark.parametrize("status", ["resolved", "unavailable", "skipped"])
@pytest.mark.parametrize("checks", [(), (check("resolve"),)])
def test_what_did_not_run_has_no_passing_case(status, checks):
    (suite,) = parse(cell(status, checks=checks))
    assert suite.get("tests") != "0"
    assert suite.get("skipped") == suite.get("tests")
    assert all("not run on a GPU" in each.get("message") for each in suite.iter("skipped"))


@pytest.mark.parametrize(("status", "tag"), [("failed", "failure"), ("error", "error")])
def test_a_status_that_no_check_explains_still_shows(status, tag):
    (found,) = parse(cell(status, checks=(check(),), log="the end of the log")).iter(tag)
    assert found.get("message") == f"planted {status}"
    assert "the end of the log" in found.text


def test_a_failures_body_stands_alone():
    (failure,) = parse(cell("failed")).iter("failure")
    assert failure.get("type") == "planted-kind"
    for part in ("went wrong", "A planted cause.", "A planted fix.", "2.9.1+rocm7.2.0", "rocm-matrix run --cell"):
        assert part in failure.text


def test_a_warning_is_neither_a_pass_nor_a_failure():
    root = parse(cell(checks=(check(), check("triton", "warning"))))
    assert root.get("failures") == "0"
    assert root.get("errors") == "0"
    assert root.find(".//skipped").get("message") == "warning: triton went wrong"


def test_classnames_are_stable():
    name = cell().id
    assert classnames(cell()) == classnames(cell(host="beta", run=LATER)) == [name]
    assert classnames(cell(host="b.lan"), cell()) == [f"{name}-b_lan", f"{name}-alpha"]
    assert classnames(cell("resolved", action="audit"), cell()) == [f"{name}-audit", name]


def test_outside_text_stays_text():
    text = parse(hostile()).find(".//failure").text
    assert "<script>alert(1)</script> ]]>" in text
    assert r"\x00\x07\u202e" in text
    assert "hunter2" not in text
