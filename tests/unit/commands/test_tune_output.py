"""The last line of `tune`, where the time ran out."""

from msgspec.structs import replace

from rocm_matrix.commands.tune.judge import SettingsChange, Tuning, untried
from rocm_matrix.commands.tune.output import tuning_lines

UNFINISHED = replace(untried(SettingsChange(settings={"B": "1"}), "out of time"), finished=False)
KEPT = replace(untried(SettingsChange(settings={"A": "1"}), "faster"), kept=True)


def answer(tuning):
    *_, last = tuning_lines(tuning, 200)
    return "".join(text for text, _ in last)


def test_without_a_finished_trial_there_is_no_answer():
    assert "no answer yet" in answer(Tuning(trials=(UNFINISHED,)))


def test_an_answer_says_that_some_trials_are_missing():
    assert "1 of 2 trials need a larger --budget" in answer(Tuning(settings={"A": "1"}, trials=(KEPT, UNFINISHED)))
