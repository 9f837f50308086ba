import pytest
from msgspec.structs import replace

from rocm_matrix.analysis.history import NightHistory
from rocm_matrix.analysis.news import news_of
from rocm_matrix.records.results import KnownFailure
from support.results import bench, cell, check, lock, results

KNOWN = KnownFailure(reason="Known.", link="ticket-1", expires="2999-01-01")
PASSES = check("train")
FAILS = check("train", "failed")
COMMAND_FAILS = check("project[pytest]", "failed")
TEST_FAILS = check("project[pytest:a]", "failed")


def night(day, *checks, **fields):
    """The result of the nightly of a day in January."""
    status = "failed" if any(each.status == "failed" for each in checks) else "passed"
    dated = replace(lock(torch=f"2.12.0+rocm10.3.0a202601{day:02}"), date=f"2026-01-{day:02}")
    return cell(status, rocm="latest", channel="nightly", checks=checks, lock=dated, **fields)


def sick():
    return cell("error", rocm="latest", channel="nightly")


def news(*nights):
    """The news of the last of these nights."""
    *earlier, last = [results(each, started=f"2026-01-{day:02}T05:00:00Z") for day, each in enumerate(nights, 1)]
    return news_of(last, NightHistory(earlier), 10)


@pytest.mark.parametrize(
    ("before", "now", "kinds"),
    [
        ([PASSES], [PASSES], []),
        ([PASSES], [FAILS], ["newly broken"]),
        ([FAILS], [FAILS], ["still broken"]),
        ([FAILS], [PASSES], ["fixed"]),
        ([FAILS], [check("numpy")], ["no verdict"]),
        ([FAILS], [check("train", flaky=True)], ["flaky"]),
        ([PASSES], [check("train", "failed", known=KNOWN)], ["known"]),
        ([FAILS], [PASSES, check("numpy", "failed")], ["newly broken", "fixed"]),
        ([bench(100)], [bench(50)], ["slower"]),
        ([bench(100)], [bench(50, 0.6)], ["perhaps slower"]),
        ([check("triton")], [check("triton", "skipped", skip_reason="not-claimed")], ["lost a feature"]),
        ([COMMAND_FAILS, TEST_FAILS], [COMMAND_FAILS, TEST_FAILS], ["still broken"]),
        ([COMMAND_FAILS, TEST_FAILS], [COMMAND_FAILS], ["newly broken"]),
    ],
)
def test_kinds_of_news(before, now, kinds):
    assert [item.kind for item in news(night(1, *before), night(2, *now))] == kinds


def test_a_night_without_a_verdict_is_told():
    (item,) = news(night(1, PASSES), sick())
    assert item.kind == "no verdict"


def test_the_last_good_build_is_one_that_passed_the_check():
    (item,) = news(night(1, PASSES), night(2, check("numpy")), sick(), night(4, FAILS))
    assert item.last_good.endswith("20260101")
    assert item.first_bad.endswith("20260104")
    assert " ".join(item.bisect).startswith("rocm-matrix bisect --good 2026-01-01 --bad 2026-01-04")
    assert " ".join(item.bisect).endswith("--torch 2.12 --checks train")


def test_an_older_failure_keeps_its_first_bad_build():
    (item,) = news(night(1, PASSES), night(2, FAILS), sick(), night(4, FAILS))
    assert item.kind == "still broken"
    assert item.since == "2026-01-02"
    assert item.first_bad.endswith("20260102")


def test_a_build_that_passed_before_is_not_bisected():
    (item,) = news(night(1, PASSES), night(1, FAILS, host="beta"))
    assert item.last_good == item.first_bad
    assert not item.bisect


def test_a_change_of_settings_is_told_with_a_slowdown():
    (item,) = news(night(1, bench(100), settings={"MIOPEN_FIND_MODE": "2"}), night(2, bench(50), settings={}))
    assert item.other_settings == ("MIOPEN_FIND_MODE 2 -> unset",)
