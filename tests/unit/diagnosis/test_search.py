"""Finding phrases in a log that comes in pieces."""

import hashlib
import random

import pytest

from rocm_matrix.diagnosis import search
from rocm_matrix.diagnosis.causes import diagnose, diagnose_pieces
from rocm_matrix.diagnosis.search import PhraseSearch


@pytest.mark.parametrize(
    "line",
    [
        "Warning: Attempting to use hipBLASLt on an unsupported architecture! Overriding blas backend to hipblas",
        "\u2502 \x1b[1;31mKeyError: 3\x1b[0m \u2502",
        "\u2502 \x1b[1;31mHIP error: device kernel\x1b[0m \u2502\n\u2502 \x1b[1;31mimage is invalid\x1b[0m \u2502",
    ],
)
def test_a_log_may_be_cut_into_pieces_anywhere(line):
    noise = "step done\n" * 300
    log = f"{noise}{line}\n{noise}"
    for place in range(len(noise) - 9, len(log), 29):
        assert diagnose_pieces([log[:place], log[place:]]) == diagnose(line)


def test_the_shortcut_misses_no_phrase():
    chance = random.Random(4)
    for _ in range(200):
        text = "".join(chance.choices("ab", k=3000))
        phrases = ["".join(chance.choices("ab", k=chance.randint(1, 16))) for _ in range(10)]
        pieces = (text[start : start + 701] for start in range(0, len(text), 701))
        assert PhraseSearch(phrases).find(pieces) == {phrase for phrase in phrases if phrase in text}


def test_a_short_line_is_held_against_few_of_many_phrases(monkeypatch):
    """Each line of each failed test of a project is searched."""
    phrases = [hashlib.sha256(bytes([number])).hexdigest() for number in range(200)]
    tried = []
    monkeypatch.setattr(search._Spelling, "may_be_in", lambda spelling, *_: tried.append(spelling.phrase))
    PhraseSearch(phrases).find([phrases[7]])
    assert phrases[7] in tried
    assert len(tried) < 20
