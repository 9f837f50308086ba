"""One pass over a log, which gathers all that the signatures ask about."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rocm_matrix.diagnosis.log_details import LogDetails
from rocm_matrix.diagnosis.search import PhraseSearch, plain_lines
from rocm_matrix.diagnosis.signatures import load_signatures


class Reading(NamedTuple):
    """What a log holds."""

    phrases: set[str]
    #: Whether any line looks like a failure, known or not.
    has_failure: bool
    details: LogDetails

    def has_any(self, phrases: Iterable[str]) -> bool:
        return not self.phrases.isdisjoint(phrases)


def read_log(pieces: Iterable[str]) -> Reading:
    """Read a log that comes in pieces, holding only one at a time."""
    details = LogDetails()
    has_failure = False

    def examined() -> Iterator[str]:
        nonlocal has_failure
        for lines in plain_lines(pieces):
            text = _without_harmless_lines(lines)
            details.read(text)
            has_failure = has_failure or any(re.search(mark, text) for mark in load_signatures().failure_marks)
            yield text

    phrases = _phrase_search().find(examined())
    return Reading(phrases, has_failure, details)


def _without_harmless_lines(text: str) -> str:
    for start in load_signatures().harmless_lines:
        if start in text:
            text = re.sub(rf"{re.escape(start)}[^\r\n]{{0,600}}", "", text)
    return text


@functools.cache
def _phrase_search() -> PhraseSearch:
    catalog = load_signatures()
    phrases = list(catalog.went_on)
    for signature in catalog.signatures:
        phrases += [*signature.phrases, *signature.needs, *signature.unless]
    return PhraseSearch(phrases, catalog.harmless)
