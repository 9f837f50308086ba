"""Release numbers and release candidates, as values of the `rocm` axis."""

import pytest

from rocm_matrix.matrix.versions import canonical_name, covers, parse_release, release_within


@pytest.mark.parametrize("typed", ["10.1.0rc2", "10.1rc2", "10.1.0-rc2", "10.1.0.rc2", "10.1 rc2"])
def test_each_spelling_of_a_candidate_has_one_name(typed):
    assert canonical_name(typed) == "10.1rc2"
    assert parse_release(typed) == (10, 1, 0)


@pytest.mark.parametrize("typed", ["10.1rc", "rc2", "7.10.0rc20251010", "10.1.0a20260901", "latest"])
def test_other_text_names_no_release(typed):
    assert parse_release(typed) is None


@pytest.mark.parametrize(
    ("pattern", "rocm", "expected"),
    [
        ("10.1", "10.1.0rc2", True),
        ("10.1rc2", "10.1.0rc2", True),
        ("10.1rc2", "10.1.0rc3", False),
        ("10.1rc2", "10.1", False),
        ("7.2.0", "7.2", True),
        ("latest", "latest", True),
        ("latest", "7.2", False),
    ],
)
def test_a_release_covers_its_candidates_and_a_candidate_only_itself(pattern, rocm, expected):
    assert covers(pattern, rocm) is expected


def test_a_candidate_is_in_the_ranges_that_its_release_is_in():
    assert release_within("10.1.0rc2", ">=10.1")
    assert not release_within("latest", ">=10.1")
