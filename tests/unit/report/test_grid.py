import pytest
from msgspec.structs import replace

from rocm_matrix.probe.registry import USES
from rocm_matrix.report.grid import arrange, entries, without_absent
from rocm_matrix.report.grid_cell import face
from rocm_matrix.results.standing import with_earlier
from rocm_matrix.results.types import Device, mark_incomplete
from rocm_matrix.results.verdict import verdict
from support.results import LATER, cell, check, lock, results

ALL_WORK = dict.fromkeys(USES, "works")


def found(torch, release, rocm="latest", **fields):
    return cell(rocm=rocm, release=release, lock=lock(torch=torch), **fields)


def rows(*cells):
    return {row.label: list(row.cells) for row in arrange(entries(results(*cells))).rows}


def lines_of_first(made):
    named = entries(made)
    return [line.text for line in face(named[0], named[:1], verdict(made)).lines]


@pytest.mark.parametrize(
    ("asked", "torch", "release", "name"),
    [
        ("latest", "2.9.1+rocm7.2.1.gitabc", "7.2.1", "7.2.1"),
        ("7.2", "2.9.1+rocm7.2.0", "7.2.0", "7.2"),
        ("10.1", "2.12.0+rocm10.1.0rc2", "10.1.0", "10.1.0rc2"),
        ("latest", "2.12.0+rocm10.3.0a20261102", "10.3.0", "10.3.0a20261102"),
        ("7.2", "2.13.0.dev20261102+rocm7.2", "7.2.0", "7.2.0 of 2026-11-02"),
        ("latest", "2.9.0+rocmsdk20251116", "7.1.1", "7.1.1"),
    ],
)
def test_a_row_names_the_build_that_was_found(asked, torch, release, name):
    assert list(rows(found(torch, release, asked))) == [f"{name} stable"]


def test_targets_that_found_other_builds_do_not_share_a_row():
    behind = found("2.12.0+rocm10.3.0a20261030", "10.3.0", gfx="gfx942")
    newest = found("2.12.0+rocm10.3.0a20261102", "10.3.0")
    assert list(rows(behind, newest, cell("unavailable", rocm="latest", gfx="gfx1031")).items()) == [
        ("10.3.0a20261102 stable", ["gfx1151", "gfx1031"]),
        ("10.3.0a20261030 stable", ["gfx942"]),
    ]


def test_two_requests_that_found_one_build_are_told_apart():
    twins = [found("2.9.1+rocm7.2.1", "7.2.1", asked) for asked in ("latest", "7.2.1")]
    assert list(rows(*twins)) == ["7.2.1 stable (as latest)", "7.2.1 stable"]


def test_a_gpu_that_should_have_run_keeps_its_column():
    absent, missed, unreached = (cell("skipped", gfx=gfx) for gfx in ("gfx942", "gfx1100", "gfx1201"))
    unreached = mark_incomplete(replace(unreached, finished=False), "not-reached")
    made = results(cell(), absent, missed, unreached, wanted=("gfx1100",))
    assert without_absent(arrange(entries(made)), made).columns == ["gfx1100", "gfx1151", "gfx1201"]


def test_a_pass_on_another_device_shows_no_use():
    elsewhere = cell(uses=ALL_WORK, device=Device(gfx="gfx1036", name="Other device"))
    assert lines_of_first(results(elsewhere)) == ["does not count: ran on gfx1036, not on gfx1151"]


def test_an_earlier_wrong_value_still_breaks_its_use():
    wrong = check("conv3d", "failed", uses=("video",), failure="wrong")
    earlier = cell("failed", checks=(wrong,), uses=ALL_WORK | {"video": "broken"})
    now = cell(checks=(check("conv3d", uses=("video",)),), uses=ALL_WORK, run=LATER)
    assert "broken: video" in lines_of_first(with_earlier(results(now), [earlier]))
