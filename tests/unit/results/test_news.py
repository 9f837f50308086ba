import pytest
from msgspec.structs import replace

from rocm_matrix.report.night import background, bisect_command
from rocm_matrix.results.history import NightHistory
from rocm_matrix.results.news import news_of
from rocm_matrix.results.types import KnownFailure
from support.results import bench, cell, check, lock, results

KNOWN = KnownFailure(reason="Known.", link="ticket-1", expires="2999-01-01")
PASSES = check("train")
FAILS = check("train", "failed")
COMMAND_FAILS = check("project[pytest]", "failed")
TEST_FAILS = check("project[pytest:a]", "failed")


def night(day, *checks, **fields):
    """The result of the nightly of a day in January."""
    status = "failed" if any(each.status == "failed" for each in checks) else "passed"
    dated = replace(lock(torch=f"2.12.0+rocm10.3.0a202601{day:02}", sha256=f"{day:064}"), date=f"2026-01-{day:02}")
    return cell(status, rocm="latest", channel="nightly", checks=checks, lock=dated, **fields)


def sick():
    return cell("error", rocm="latest", channel="nightly")


def news(*nights):
    """The news of the last of these nights."""
    *earlier, last = [results(each, started=f"2026-01-{day:02}T05:00:00Z") for day, each in enumerate(nights, 1)]
    return news_of(last, NightHistory(earlier, last.cells), 10)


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
    assert item.onset.last_good.torch.endswith("20260101")
    assert item.onset.first_bad.torch.endswith("20260104")
    assert " ".join(bisect_command(item, None)).startswith("rocm-matrix bisect --good 2026-01-01 --bad 2026-01-04")
    assert " ".join(bisect_command(item, None)).endswith("--torch 2.12 --checks train")


def test_an_older_failure_keeps_its_first_bad_build():
    (item,) = news(night(1, PASSES), night(2, FAILS), sick(), night(4, FAILS))
    assert item.kind == "still broken"
    assert item.onset.first_bad.day == "2026-01-02"
    assert item.onset.first_bad.torch.endswith("20260102")


def test_a_build_that_passed_before_is_not_bisected():
    (item,) = news(night(1, PASSES), night(1, FAILS, host="beta"))
    assert item.onset.last_good.torch == item.onset.first_bad.torch
    assert not bisect_command(item, None)


def test_a_change_of_settings_is_told_with_a_slowdown():
    (item,) = news(night(1, bench(100), settings={"MIOPEN_FIND_MODE": "2"}), night(2, bench(50), settings={}))
    assert "The settings changed too: MIOPEN_FIND_MODE 2 -> unset." in background(item)


def test_a_check_that_was_left_out_for_a_night_is_not_newly_broken():
    (item,) = news(night(1, PASSES), night(2, FAILS), night(3, check("numpy")), night(4, FAILS))
    assert (item.kind, item.onset.first_bad.day) == ("still broken", "2026-01-02")


def test_a_build_that_passed_by_chance_is_not_the_last_good_one():
    (item,) = news(night(1, PASSES), night(2, FAILS), night(2, PASSES), night(4, FAILS))
    assert item.onset.last_good.torch.endswith("20260101")


@pytest.mark.parametrize(
    ("medians", "kind", "last_good"),
    [
        ([100, 50, 50, 50], "still slower", 1),
        ([100, 100, 92, 85, 78, 72, 66], "still slower", 3),
        ([100, 100, 94, 87], "slower", 3),
        ([100, 100, 50, 100, 100, 50, 50], "still slower", 5),
        ([100, 100, 130, 100, 100], None, None),
        ([100, 50, 100], None, None),
        ([100, 104, 97, 102, 96], None, None),
    ],
)
def test_a_rate_is_held_against_the_best_level_that_it_has_kept(medians, kind, last_good):
    items = news(*(night(day, bench(median)) for day, median in enumerate(medians, 1)))
    assert [(item.kind, item.onset.last_good.build_date.day) for item in items] == [(kind, last_good)] * bool(kind)
