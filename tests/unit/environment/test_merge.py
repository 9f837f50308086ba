"""Taking our edit out of a file that the user has edited since."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocm_matrix.environment.edits import Edit


def undone(before, after, now, path="file"):
    before, after, now = (text and text.replace("|", "\n").encode() + b"\n" for text in (before, after, now))
    content, collides = Edit(path=path, before=before, after=after).reversal(now)
    return content and content.decode().rstrip("\n").replace("\n", "|"), collides


@pytest.mark.parametrize(
    ("before", "after", "now", "expected"),
    [
        ("a=1", "a=1|b=2", "a=1|b=2|mine=3", ("a=1|mine=3", False)),
        ("a=1", "a=2", "# why|a=2|mine=3", ("# why|a=1|mine=3", False)),
        ("a=1|b=1", "a=2|b=2", "b=2|mine=3|a=2", ("a=1|b=1|mine=3", False)),
        ("a=1|b=1", "a=2|b=2", "b=2", ("b=1", False)),
        ("a=1", "a=2", "a=3|mine=3", ("a=1|mine=3", True)),
        (None, "# ours|a=1", "# ours|a=2", ("a=2", False)),
        (None, "# ours|a=1", "# ours", (None, False)),
        ("a=1", "a=2", None, (None, False)),
        ("x=1", "x=1|[ours]|a=1", "x=1|[ours]|a=1|mine=1", ("x=1|[ours]|mine=1", False)),
    ],
)
def test_only_our_lines_go(before, after, now, expected):
    assert undone(before, after, now) == expected


def test_a_file_that_would_be_left_in_pieces_is_restored_whole():
    assert undone("a = 1", "a = 1|b = [|1,|]", "a = 1|b = [|1,|2,|]", "x.toml") == ("a = 1", True)
    assert undone(None, "{|1|}", "{|1,|2|}", "x.json") == (None, True)


def test_a_file_that_was_saved_in_another_encoding_keeps_it():
    edit = Edit(path="file", before=b"a=1\n", after=b"a=2\n")
    assert edit.reversal("a=2\r\né=1\r\n".encode("utf-16")).content == "a=1\r\né=1\r\n".encode("utf-16")


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.sampled_from(["kept", "added", "removed", "changed", "theirs"]), min_size=1, max_size=12))
def test_edits_of_different_lines_never_collide(fates):
    def text(**values):
        return "|".join(
            ["top=0", *(f"k{number}={values[fate]}" for number, fate in enumerate(fates) if fate in values)]
        )

    now = text(kept=1, added=1, changed=2, theirs=1)
    content, collides = undone(text(kept=1, removed=1, changed=1), text(kept=1, added=1, changed=2), now)
    assert sorted(content.split("|")) == sorted(text(kept=1, removed=1, changed=1, theirs=1).split("|"))
    assert not collides
