"""Finding phrases in a log of any size, however a terminal coloured, wrapped or boxed its lines.

Log and phrases are both squeezed: lower case, without white space, quotes, bars or anything but ASCII.
In a phrase, `{a|b}` is a choice, `#` a number, and `...` a gap of up to 200 characters.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rocm_matrix.util.text import strip_ansi

#: How much of a log is handled at once.
PIECE = 1 << 20
#: Longer than any match of a phrase.
_OVERLAP = 1024
_DROPPED_BYTES = bytes(range(33)) + b"\"'`|\\\x7f"
_WILDCARD = re.compile(rb"(\.\.\.|#)")
_WILDCARD_PATTERNS = {b"...": rb".{0,200}?", b"#": rb"[0-9]{1,12}"}


class _Spelling(NamedTuple):
    """One way to take a phrase's choices."""

    phrase: str
    pattern: bytes
    literals: tuple[bytes, ...]
    #: The quads of the longest literal, at each of the four offsets where it can lie in a text.
    alignments: tuple[frozenset[int], ...]

    def may_be_in(self, text: bytes, quads: set[int]) -> bool:
        """Rule a spelling out quickly. `quads` are those of `text`."""
        if not any(quads.issuperset(alignment) for alignment in self.alignments):
            return False
        return all(literal in text for literal in self.literals)


class _SpellingIndex:
    """Spellings, filed under one quad of each alignment, so that a short text is held against only a few of them."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self.spellings = _all_spellings(phrases)
        #: Places in `spellings`. Those under None have an alignment that is too short for a quad.
        self._places: dict[int | None, list[int]] = defaultdict(list)
        for place, spelling in enumerate(self.spellings):
            for alignment in spelling.alignments:
                self._places[min(alignment, default=None)].append(place)

    def candidates(self, quads: set[int]) -> list[_Spelling]:
        """Give the spellings that a text with these quads could hold, in their own order."""
        places: set[int] = set()
        for quad in (None, *quads):
            places.update(self._places.get(quad, ()))
        return [self.spellings[place] for place in sorted(places)]


class PhraseSearch:
    """A set of phrases to look for, and of harmless ones that are blanked first.

    Searching a log once per phrase would take a minute per 100 MB. So one pass collects each piece's quads, which are
    its bytes taken four at a time, and only the phrases whose quads are all there are looked for.
    """

    def __init__(self, phrases: Iterable[str], harmless: Iterable[str] = ()) -> None:
        self._wanted = _SpellingIndex(phrases)
        self._harmless = _SpellingIndex(harmless)
        self._quads: set[int] = set()
        for spelling in self._wanted.spellings + self._harmless.spellings:
            self._quads.update(*spelling.alignments)

    def find(self, pieces: Iterable[str]) -> set[str]:
        """Give the phrases that are in a text, which may be cut into pieces anywhere."""
        scan = Scan(self)
        for piece in pieces:
            scan.feed(piece)
        return scan.finish()

    def search_piece(self, text: bytes, found: set[str], carry: int) -> bytes:
        """Add the phrases that start before the last `carry` bytes, and return those for the next piece."""
        quads = self._quads.intersection(_quads(text))
        for spelling in self._harmless.candidates(quads):
            if spelling.may_be_in(text, quads):
                text = re.sub(spelling.pattern, _blanks, text)
        end = max(len(text) - carry, 0)
        for spelling in self._wanted.candidates(quads):
            if spelling.phrase in found or not spelling.may_be_in(text, quads):
                continue
            match = re.search(spelling.pattern, text)
            if match and match.start() < end:
                found.add(spelling.phrase)
        return text[end:]


class Scan:
    """A search through one text, which is handed over piece by piece."""

    def __init__(self, search: PhraseSearch) -> None:
        self._search = search
        self._found: set[str] = set()
        self._carried = b""

    def feed(self, piece: str) -> None:
        self._carried = self._search.search_piece(self._carried + _squeeze(piece), self._found, carry=_OVERLAP)

    def finish(self) -> set[str]:
        """Return the phrases that the text held."""
        self._search.search_piece(self._carried, self._found, carry=0)
        return self._found


def in_pieces(text: str) -> Iterator[str]:
    """Cut a text that is already in memory."""
    for start in range(0, len(text), PIECE):
        yield text[start : start + PIECE]


def plain_lines(pieces: Iterable[str]) -> Iterator[str]:
    """Give the same text without colour codes, cut at line ends unless a line is very long."""
    rest = ""
    for piece in pieces:
        text = rest + piece
        cut = _place_to_cut(text)
        yield strip_ansi(text[:cut])
        rest = text[cut:]
    yield strip_ansi(rest)


def _place_to_cut(text: str) -> int:
    """Find a place near the end of a text: a line's end, or else the start of a colour code."""
    near_the_end = max(len(text) - _OVERLAP, 0)
    for mark in ("\n", "\x1b"):
        place = text.rfind(mark, near_the_end)
        if place >= 0:
            return place
    return near_the_end


def _squeeze(text: str) -> bytes:
    return text.encode("ascii", "ignore").translate(None, _DROPPED_BYTES).lower()


def _quads(data: bytes) -> memoryview:
    return memoryview(data)[: len(data) // 4 * 4].cast("I")


def _blanks(match: re.Match[bytes]) -> bytes:
    """Blank a match but keep its length, and so the places of the quads after it."""
    return b" " * len(match[0])


def _all_spellings(phrases: Iterable[str]) -> list[_Spelling]:
    spellings = []
    for phrase in dict.fromkeys(phrases):
        choices = [part.split("|") for part in re.split(r"[{}]", phrase)]
        spellings += [_spelling(phrase, "".join(chosen)) for chosen in itertools.product(*choices)]
    return spellings


def _spelling(phrase: str, chosen: str) -> _Spelling:
    parts = _WILDCARD.split(_squeeze(chosen))
    literals = sorted(parts[::2], key=len, reverse=True)
    pattern = b"".join(_WILDCARD_PATTERNS.get(part) or re.escape(part) for part in parts)
    alignments = tuple(frozenset(_quads(literals[0][offset:])) for offset in range(4))
    return _Spelling(phrase, pattern, tuple(literals), alignments)
