"""Finding phrases in a log of any size, however a terminal coloured, wrapped or boxed its lines.

Log and phrases are both squeezed: lower case, without white space, quotes, bars or anything but ASCII.
In a phrase, `{a|b}` is a choice, `#` a number, and `...` a gap of up to 200 characters.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rocm_matrix.text import strip_ansi

PIECE = 1 << 20
#: Longer than any match of a phrase.
_OVERLAP = 1024
_DROPPED = bytes(range(33)) + b"\"'`|\\\x7f"
_SPECIAL = {b"...": rb".{0,200}?", b"#": rb"[0-9]{1,12}"}


def squeeze(text: str) -> bytes:
    return text.encode("ascii", "ignore").translate(None, _DROPPED).lower()


def _quads(data: bytes) -> memoryview:
    """The data's bytes, four at a time, as integers."""
    return memoryview(data)[: len(data) // 4 * 4].cast("I")


class _Spelling(NamedTuple):
    """One way to take a phrase's choices."""

    phrase: str
    pattern: bytes
    literals: tuple[bytes, ...]
    #: The quads of the longest literal, at each of the four offsets where it can lie in a text.
    alignments: tuple[frozenset[int], ...]

    def may_be_in(self, text: bytes, quads: set[int]) -> bool:
        return any(map(quads.issuperset, self.alignments)) and all(literal in text for literal in self.literals)


def _spellings(phrase: str) -> Iterator[_Spelling]:
    choices = [part.split("|") for part in re.split(r"[{}]", phrase)]
    for chosen in itertools.product(*choices):
        parts = re.split(rb"(\.\.\.|#)", squeeze("".join(chosen)))
        literals = sorted(parts[::2], key=len, reverse=True)
        pattern = b"".join(_SPECIAL.get(part) or re.escape(part) for part in parts)
        alignments = tuple(frozenset(_quads(literals[0][offset:])) for offset in range(4))
        yield _Spelling(phrase, pattern, tuple(literals), alignments)


def _whole_lines(pieces: Iterable[str]) -> Iterator[str]:
    """The same text, cut at line ends or before a colour code, unless a line is very long."""
    rest = ""
    for piece in pieces:
        text = rest + piece
        near = max(len(text) - _OVERLAP, 0)
        cut = text.rfind("\n", near)
        cut = cut if cut >= 0 else text.rfind("\x1b", near)
        cut = cut if cut >= 0 else near
        yield text[:cut]
        rest = text[cut:]
    yield rest


class Found(NamedTuple):
    phrases: set[str]
    #: Whether any line looks like a failure, known or not.
    failure: bool


class Search:
    """Searching a log once per phrase would take a minute per 100 MB. So one pass first collects the four-byte
    words of each piece, and only the phrases whose words are all there are looked for."""

    def __init__(self, phrases: Iterable[str], harmless: Iterable[str], failure_marks: Iterable[str]) -> None:
        self._wanted = [spelling for phrase in dict.fromkeys(phrases) for spelling in _spellings(phrase)]
        self._harmless = [spelling for phrase in harmless for spelling in _spellings(phrase)]
        self._marks = [re.compile(mark) for mark in failure_marks]
        self._quads = {quad for each in self._wanted + self._harmless for quads in each.alignments for quad in quads}

    def run(self, pieces: Iterable[str]) -> Found:
        phrases: set[str] = set()
        failure, tail = False, b""
        for piece in _whole_lines(pieces):
            plain = strip_ansi(piece).replace("\0", "")  # PowerShell appends UTF-16 to a file of any encoding.
            failure = failure or any(mark.search(plain) for mark in self._marks)
            tail = self._search(tail + squeeze(plain), phrases, keep=_OVERLAP)
        self._search(tail, phrases, keep=0)
        return Found(phrases, failure)

    def _search(self, text: bytes, phrases: set[str], keep: int) -> bytes:
        """Add the phrases that start before the last `keep` bytes, which may be the start of a harmless line."""
        quads = self._quads.intersection(_quads(text))
        for spelling in self._harmless:
            if spelling.may_be_in(text, quads):  # Blanking keeps the length, and so the quads' places.
                text = re.sub(spelling.pattern, lambda found: b" " * len(found[0]), text)
        end = max(len(text) - keep, 0)
        for spelling in self._wanted:
            if spelling.phrase not in phrases and spelling.may_be_in(text, quads):
                found = re.search(spelling.pattern, text)
                if found and found.start() < end:
                    phrases.add(spelling.phrase)
        return text[end:]


def any_of(phrases: Sequence[str], found: Found) -> bool:
    return not found.phrases.isdisjoint(phrases)
