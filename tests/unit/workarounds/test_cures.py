"""Which way is kept, on a made-up device whose ways are right or wrong as each test says."""

from pathlib import Path

import pytest

from rocm_matrix.probe.workarounds.variation import Attempt, Extent, Outline
from rocm_matrix.results.workarounds import Workaround, WorkaroundFile
from rocm_matrix.workarounds.cures import Cures
from rocm_matrix.workarounds.reach import Reach
from rocm_matrix.workarounds.trials import Subject

SECONDS = {"quick": 1.0, "slow": 2.0, "cpu": 0.5}


class MadeUp:
    """The usual kernel is always wrong. `verdict_of` gets a way and the variations of a call."""

    def __init__(self, verdict_of):
        self.verdict_of = verdict_of

    def outline(self, _):
        extents = (Extent("rows", 100, True, True, True),)
        ways = dict.fromkeys(SECONDS, "")
        return Outline(
            "mm", "float32", "", "mm()", extents, ways, tuple(ways), (), (), ("out",), ("large",), 1, "2", "gpu"
        )

    def attempt(self, subject, workarounds, _):
        if not workarounds:
            return Attempt("wrong")
        way = workarounds[0].ways[0]
        return Attempt(self.verdict_of(way, subject.changes), served_by=(0,), seconds=SECONDS[way])


def kept(verdict_of):
    cures = Cures(WorkaroundFile(), lambda _: None)
    cures.search(MadeUp(verdict_of), [Subject(Path("repro-mm.py"))])
    return [workaround.ways for workaround in cures.kept.workarounds]


def test_the_fastest_right_way_is_kept_and_the_cpu_comes_last():
    assert kept(lambda *_: "right") == [("quick",)]
    assert kept(lambda way, _: "right" if way == "cpu" else "wrong") == [("cpu",)]


@pytest.mark.parametrize("verdict", ["wrong", "raised", "crashed", "invalid"])
@pytest.mark.parametrize(
    "is_hit",
    [lambda change: change.values == "large", lambda change: change.guise == "out", lambda change: change.sizes > (8,)],
    ids=["hard values", "another form", "another size"],
)
def test_a_way_that_is_right_only_on_the_call_that_failed_is_not_kept(is_hit, verdict):
    assert kept(lambda way, changes: verdict if way == "quick" and any(map(is_hit, changes)) else "right") == [
        ("slow",)
    ]


def wrong_when_long(way, changes):
    return "wrong" if way == "quick" and any(change.sizes > (65_536,) for change in changes) else "right"


def test_a_way_that_leads_long_calls_to_a_faulty_kernel_does_not_get_them():
    assert kept(wrong_when_long) == [("slow",), ("quick",)]


def test_a_workaround_of_an_earlier_search_stays_although_it_spoils_a_call():
    class RightByItself(MadeUp):
        def attempt(self, subject, workarounds, demands):
            return super().attempt(subject, workarounds, demands) if workarounds else Attempt("right")

    earlier = Workaround(operator="mm", dtype="float32", ways=("quick",), fault="wrong")
    cures = Cures(WorkaroundFile(workarounds=(earlier,)), lambda _: None)
    cures.search(RightByItself(lambda way, _: "wrong" if way == "quick" else "right"), [Subject(Path("repro-mm.py"))])
    assert [workaround.ways for workaround in cures.kept.workarounds] == [("slow",), ("quick",)]


def test_a_variation_that_torch_rejects_is_not_held_against_a_way_although_the_kernel_crashes_first():
    class Crashing(MadeUp):
        def attempt(self, subject, workarounds, demands):
            return super().attempt(subject, workarounds, demands) if workarounds else Attempt("crashed")

    cures = Cures(WorkaroundFile(), lambda _: None)
    made_up = Crashing(lambda _, changes: "invalid" if any(each.sizes == (13,) for each in changes) else "right")
    cures.search(made_up, [Subject(Path("repro-mm.py"))])
    assert [workaround.ways for workaround in cures.kept.workarounds] == [("quick",)]


def test_no_way_is_kept_without_a_reference():
    assert kept(lambda *_: "unjudged") == []
    assert kept(lambda _, changes: "unjudged" if changes else "right") == []


def test_a_product_that_is_wrong_beyond_some_rows_is_not_merely_transposed(monkeypatch):
    monkeypatch.setitem(SECONDS, "transposed", 0.1)
    assert kept(lambda *_: "right") == [("transposed",)]
    monkeypatch.setattr("rocm_matrix.workarounds.cures.find_reach", lambda *_: Reach((100,), (0,), {"rows": 50}))
    assert kept(lambda *_: "right") == [("quick",)]
