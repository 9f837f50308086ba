import itertools

import pytest

from rocm_matrix.report.verdict import summary
from rocm_matrix.results import storage
from rocm_matrix.results.merge import expect, merge
from rocm_matrix.results.reading import read_results
from rocm_matrix.results.verdict import verdict
from rocm_matrix.util.errors import UsageError
from support.results import LATER, cell, results, save


def merged(*cells):
    return merge(results(each) for each in cells).cells


def planned(**fields):
    return cell("skipped", reason="not reached", incomplete="not-reached", finished=False, host=None, **fields)


def start(folder, plan, *done):
    storage.write_json(folder / storage.PLAN, results(*plan))
    for each in done:
        storage.write_json(storage.cell_folder(folder, each.id) / storage.RESULT, each)
    return folder


@pytest.mark.parametrize(
    ("weak", "strong"),
    [
        (cell("resolved"), cell()),
        (cell("resolved"), cell("resolved", action="audit")),
        (cell("resolved", run=LATER), cell("failed")),
        (cell("unavailable", action="lock"), cell("unavailable")),
        (cell("skipped", host="beta", run=LATER), cell("failed")),
        (cell("skipped"), cell("resolved")),
        (cell("error"), cell(run=LATER)),
        (planned(), cell()),
    ],
)
def test_a_result_is_superseded_by_one_that_says_more(weak, strong):
    assert merged(weak, strong) == (strong,)
    assert merged(strong, weak) == (strong,)


@pytest.mark.parametrize(
    "pair",
    [
        (cell(), cell(host="beta")),
        (cell("failed"), cell(run=LATER)),
        (cell("failed", action="audit"), cell(run=LATER)),
        (cell("resolved", action="audit"), cell()),
        (cell("error", host="beta"), cell(run=LATER)),
        (cell("error", run=LATER), cell()),
        (planned(), cell(run=LATER)),
    ],
)
def test_a_pass_hides_no_other_outcome(pair):
    kept = merged(*pair)
    assert len(kept) == 2
    assert all(each in kept for each in pair)


def test_order_grouping_and_repetition_do_not_matter():
    sources = [
        results(cell("resolved", host="hosted", run="1"), cell("resolved", rocm="7.1", host="hosted", run="1")),
        results(cell(run="2"), cell("skipped", rocm="7.0", run="2"), wanted=("gfx1151",)),
        results(cell("skipped", host="beta", run="3"), wanted=("gfx1151",)),
        results(cell("unavailable", gfx="gfx942", host="gamma", run="4"), wanted=("gfx942",)),
    ]
    whole = merge(sources)
    for order in itertools.permutations(sources):
        assert merge([merge(order[:2]), merge(order[2:])]) == whole
    assert merge([whole]) == whole
    assert merge([whole, *sources]) == whole


@pytest.mark.parametrize("wanted", ["gfx1151", "unknown"])
def test_a_vanished_gpu_is_no_verdict_though_another_host_ran_its_target(wanted):
    blind = results(cell("skipped", host="beta"), wanted=(wanted,))
    judged = verdict(merge([blind, results(cell(), wanted=("gfx1151",))]))
    assert judged.exit_code == 3
    assert "of beta" in summary(judged)


def test_a_host_that_merely_skips_other_targets_is_no_alarm():
    alpha = results(cell(), cell("skipped", gfx="gfx942"), wanted=("gfx1151",))
    beta = results(cell("skipped", host="beta"), cell(gfx="gfx942", host="beta"), wanted=("gfx942",))
    assert summary(verdict(merge([alpha, beta]))) == "2 cells passed."


def test_artifacts_are_found_at_any_depth_but_not_inside_cells(tmp_path):
    save(tmp_path / "all/a", cell())
    save(tmp_path / "all/b/reports", cell(host="beta"))
    (tmp_path / "all/a/cells/x").mkdir(parents=True)
    (tmp_path / "all/a/cells/x/results.json").write_text("a project's own file", encoding="utf-8")
    assert read_results([tmp_path / "all", tmp_path / "all/a/results.json"]).cells == (cell(), cell(host="beta"))


def test_a_killed_run_keeps_what_it_did_and_not_the_last_runs_pass(tmp_path):
    save(tmp_path, cell(), cell(rocm="7.1"))
    start(tmp_path, [planned(run=LATER), planned(rocm="7.1", run=LATER)], cell(run=LATER), cell(rocm="7.1"))
    found = read_results([tmp_path])
    assert found.cells == (planned(rocm="7.1", run=LATER), cell(run=LATER))
    assert verdict(found).exit_code == 3


def test_a_resumed_run_that_was_killed_keeps_its_progress(tmp_path):
    start(save(tmp_path, planned()), [planned()], cell("failed"))
    assert read_results([tmp_path]).cells == (cell("failed"),)


def test_cell_files_alone_are_read(tmp_path):
    (start(tmp_path, [planned()], cell("failed")) / storage.PLAN).unlink()
    assert read_results([tmp_path]).cells == (cell("failed"),)


@pytest.mark.parametrize("content", [b"", b'{"schema": 1, "cells": [{"id"', b"[]", b'{"schema": 99}', b"\xff\x00\x01"])
@pytest.mark.parametrize("name", ["results.json", "run.json", f"cells/{cell().id}/result.json"])
def test_an_unreadable_file_is_an_error_cell(tmp_path, name, content):
    save(tmp_path / "all/good", cell(rocm="7.1"))
    (start(tmp_path / "all/bad", [planned()], cell()) / name).write_bytes(content)
    found = read_results([tmp_path / "all"])
    (error,) = [each for each in found.cells if each.status == "error"]
    assert str(tmp_path / "all/bad" / name) in error.reason
    assert verdict(found).exit_code == 3


def test_the_error_goes_once_the_file_is_fixed(tmp_path):
    (save(tmp_path / "a") / storage.RESULTS).write_text("{", encoding="utf-8")
    storage.write_json(tmp_path / "merged" / storage.RESULTS, read_results([tmp_path / "a"]))
    save(tmp_path / "a", cell())
    assert [each.status for each in read_results([tmp_path / "merged"]).cells] == ["error"]
    assert read_results([tmp_path / "merged", tmp_path / "a"]).cells == (cell(),)


@pytest.mark.parametrize(("name", "message"), [("absent", "no such file"), ("sysroot", "holds no results.json")])
def test_a_path_without_results_is_refused(tmp_path, name, message):
    with pytest.raises(UsageError, match=message):
        read_results([save(tmp_path / "a", cell()), tmp_path / name])


@pytest.mark.parametrize(
    ("reported", "must_run", "missing"),
    [
        (cell(), True, False),
        (cell("unavailable"), True, False),
        (cell("resolved"), False, False),
        (cell("resolved"), True, True),
        (cell("resolved", action="audit"), True, True),
        (cell("skipped"), True, True),
        (cell(rocm="7.1"), False, True),
    ],
)
def test_expected_cells(reported, must_run, missing):
    found = expect(merge([results(reported)]), [(cell(), must_run)])
    assert any(each.incomplete == "never-reported" for each in found.cells) == missing
    assert expect(found, [(cell(), must_run)]) == found


def test_a_late_runner_fills_its_gap():
    gap = expect(merge([]), [(cell(), True)])
    assert merge([gap, results(cell())]).cells == (cell(),)
    assert merge([gap, results(cell("skipped"))]).cells[0].incomplete == "never-reported"
