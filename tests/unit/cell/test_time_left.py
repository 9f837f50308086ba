from rocm_matrix.cell import progress
from rocm_matrix.cell.time_left import TimeLeft
from support.results import check


def test_a_first_run_goes_by_the_pace_so_far_once_there_is_one():
    time_left = TimeLeft([f"op[{number}]" for number in range(20)], {})
    time_left.note_done("op[0]")
    assert time_left.describe(1) == "1 of 20 checks done"
    for number in range(1, 5):
        time_left.note_done(f"op[{number}]")
    assert time_left.describe(60) == "5 of 20 checks done, about 3 min left"


def test_a_later_run_knows_which_checks_are_long():
    time_left = TimeLeft(["quick", "long"], {"quick": 60, "long": 240})
    assert time_left.seconds(0) == 300
    time_left.note_done("quick")
    assert time_left.seconds(30) == 120


def test_a_quiet_cell_of_short_checks_still_shows_its_progress(tmp_path, monkeypatch, capsys):
    shown = progress.Progress(tmp_path, quiet=True)
    shown.expect(TimeLeft(["first", "second"], {}))
    shown.show_check(check("device"))
    shown.show_check(check("first"))
    monkeypatch.setattr(shown, "_last_spoke", float("-inf"))
    with shown.running("second"):
        assert "1 of 2 checks done, probably under a minute left; next: second" in capsys.readouterr().err
