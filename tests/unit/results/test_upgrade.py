import pytest

from rocm_matrix.results import storage
from rocm_matrix.results.types import Results
from support.results import cell, check, save


def read_back(folder, result):
    (stored,) = storage.read_json(save(folder, result) / storage.RESULTS, Results).cells
    return stored


@pytest.mark.parametrize(
    ("name", "message", "reason"),
    [
        ("all-reduce", "not run: it needs 2 GPUs of this target", "missing-hardware"),
        ("train", "not run: tag: import torch: it is not installed", "cut-off"),
        ("project[pytest]", "not run: project[install]: it would replace torch", "cut-off"),
        ("project[pytest:t.test_a]", "not run on Tuesdays", "test-skipped"),
        ("triton", "triton is not installed", "not-claimed"),
        ("resolve", "the index has no torch", "unavailable"),
    ],
)
def test_an_older_skipped_check_gets_its_reason(tmp_path, name, message, reason):
    stored = read_back(tmp_path, cell(checks=(check(name, "skipped", message=message),)))
    assert stored.checks[0].skip_reason == reason


def test_a_stored_reason_is_kept_whatever_the_message_says(tmp_path):
    skipped = check("triton", "skipped", message="not run: anything", skip_reason="not-claimed")
    assert read_back(tmp_path, cell(checks=(skipped,))).checks[0].skip_reason == "not-claimed"


@pytest.mark.parametrize(
    ("reason", "incomplete"),
    [
        ("not reached", "not-reached"),
        ("interrupted before it finished", "interrupted"),
        ("missing: never reported", "never-reported"),
        ("the network is down", None),
    ],
)
def test_an_older_unfinished_cell_says_why(tmp_path, reason, incomplete):
    assert read_back(tmp_path, cell("error", reason=reason)).incomplete == incomplete
