"""The errors that reach a user. Each message says what is wrong and what to do next."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_MOST_LISTED = 12


class RocmMatrixError(Exception):
    """An expected failure, shown without a traceback."""

    exit_code = 3


class UsageError(RocmMatrixError):
    """A bad option or a bad file."""

    exit_code = 2


class NoVerdict(RocmMatrixError):
    """The host, the network or this tool is at fault, so nothing is known about the wheels."""


class BadWheels(RocmMatrixError):
    """The wheels are at fault."""

    exit_code = 1


class Unavailable(RocmMatrixError):
    """The index answered, and has no complete set."""


def nearest(word: str, valid: Iterable[str]) -> str:
    """Write the advice that follows a refusal: the closest valid word, and the others where they are few."""
    choices = list(valid)
    close = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.4)
    sentences = []
    if close:
        sentences.append(f"Did you mean {close[0]!r}?")
    if len(choices) <= _MOST_LISTED or not close:
        sentences.append(f"Valid: {', '.join(choices)}.")
    return " ".join(sentences)
