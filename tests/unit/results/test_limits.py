"""A use is limited where only an extreme size or a rare feature is wrong, and a skipped check is never a pass."""

import pytest
from msgspec.structs import replace

from rocm_matrix.cell.status import conclude
from rocm_matrix.cell.suite import left_out, select_checks
from rocm_matrix.report.html import render_page
from rocm_matrix.report.junit import render_junit
from rocm_matrix.report.summary import render_markdown
from rocm_matrix.results.best import best_per_gpu
from rocm_matrix.results.reading import standings_beside
from rocm_matrix.results.types import Scope
from rocm_matrix.results.verdict import verdict
from support.environments import InProcess
from support.results import LATER, cell, check, lock, results, save

AVOID = "products of a planted size"
TALL = check("tall", "failed", uses=("image",), avoid=AVOID, failure="wrong")
ORDINARY = check("planted", "failed", uses=("image",), failure="raised")


def result_of(*more, suite=True, **fields):
    passes = [check(spec.name, uses=spec.uses) for spec in select_checks("default", ())] if suite else []
    return conclude(cell(checks=(check("device"), *passes, *more), **fields), [], "passed", "")


def skipped(planted):
    return replace(left_out(planted.name, [planted.name]), uses=planted.uses, avoid=planted.avoid)


@pytest.mark.parametrize(
    ("planted", "expected"),
    [
        ([TALL], "limited"),
        ([replace(TALL, status="warning")], "limited"),
        ([replace(TALL, status="error")], "limited"),
        ([skipped(TALL)], "limited"),
        ([replace(TALL, status="warning", warning_reason="slow")], "slow"),
        ([replace(TALL, status="warning", settings={"A": "1"})], "works"),
        ([replace(TALL, status="skipped", skip_reason="not-claimed")], "works"),
        ([replace(TALL, status="skipped", skip_reason="cut-off")], "untested"),
        ([TALL, ORDINARY], "broken"),
        ([skipped(ORDINARY)], "untested"),
    ],
)
def test_what_a_check_makes_of_its_use(planted, expected):
    uses = result_of(*planted).uses
    assert (uses["image"], uses["text"]) == (expected, "works")


def test_a_limit_alone_does_not_show_that_the_ordinary_work_is_right():
    assert result_of(TALL, suite=False).uses["image"] == "untested"


@pytest.mark.parametrize("asked", [(), ("image",)])
def test_a_limited_set_fails_its_run_and_serves_but_loses_to_an_older_one_without_limits(asked):
    limited = result_of(TALL, rocm="7.14", release="7.14.0", lock=lock(sha256="b" * 64))
    assert verdict(results(limited)).exit_code == 1
    (alone,) = best_per_gpu(results(limited), asked)
    assert (alone.cell, alone.exit_code) == (limited, 0)
    whole = result_of(release="7.2.0")
    assert best_per_gpu(results(limited, whole), asked)[0].cell == whole


def test_a_limit_that_an_earlier_run_of_a_few_checks_found_still_limits():
    standing = standings_beside([result_of(TALL, suite=False)]).of(result_of(run=LATER))
    assert standing.uses["image"] == "limited"
    assert not standing.passed


@pytest.mark.parametrize("name", ["planted", "exit[after-checks]"])
def test_skipping_a_check_does_not_undo_its_failure(name):
    failed = result_of(replace(ORDINARY, name=name), scope=Scope())
    later = result_of(skipped(ORDINARY), run=LATER, scope=Scope(skip=("planted", "exit")))
    assert standings_beside([failed]).of(later).uses["image"] == "broken"


def test_every_report_says_what_to_avoid_and_what_was_left_out(tmp_path):
    limited = result_of(TALL, skipped(replace(ORDINARY, name="hanging", uses=("audio",))))
    run = results(limited)
    folder = save(tmp_path / "run", limited)
    texts = [render(run) for render in (render_page, render_junit, render_markdown)]
    texts += [
        InProcess("best", folder).text,
        InProcess("best", folder, "--json").text,
        InProcess("report", folder).text,
    ]
    for text in texts:
        assert "limited" in text
        assert AVOID in text
        assert "hanging" in text
