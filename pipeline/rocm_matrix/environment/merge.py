"""Taking our edit out of a text that the user has edited since."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rocm_matrix.util.text import sniff_encoding

#: What a line is about, in the settings, the pins, a script and TOML alike.
_KEY = re.compile(r"\s*(?:export\s+)?([\w.-]+)\s*[=<>~!@]")
_SECTION = re.compile(r"\[+[\w.\"-]+\]+\s*(?:#.*)?")


class Text(NamedTuple):
    """A file's lines, and how to write them back in the same form."""

    lines: list[str]
    encoding: str
    newline: str

    @classmethod
    def of(cls, content: bytes | None) -> Text:
        encoding = sniff_encoding(content or b"")
        text = (content or b"").decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")
        lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
        return cls(lines, encoding, "\r\n" if "\r\n" in text else "\n")

    def with_lines(self, lines: Iterable[str]) -> bytes:
        return "".join(line + self.newline for line in lines).encode(self.encoding, "surrogateescape")


class Merged(NamedTuple):
    lines: list[str]
    #: Whether a line of the user's had to give way to one that we had replaced.
    collides: bool


def take_back(before: Sequence[str], after: Sequence[str], now: Sequence[str]) -> Merged:
    """Remove from `now` the lines that we added on the way from `before` to `after`, and restore those we removed."""
    place = _places(after, now)
    theirs = set(range(len(now))) - set(place.values())
    their_keys = {_key(now[index]): index for index in theirs if _key(now[index])}
    dropped: set[int] = set()
    restored: dict[int, list[str]] = {}
    collides = False
    for kind, old_start, old_end, start, end in _matcher(before, after).get_opcodes():
        if kind == "equal":
            continue
        ours = [place[index] for index in range(start, end) if index in place]
        dropped.update(ours)
        deleted_keys = {_key(after[index]) for index in range(start, end) if index not in place} - {None}
        preceding = next((place[index] for index in reversed(range(start)) if index in place), -1)
        for line in before[old_start:old_end]:
            rival = their_keys.get(_key(line))
            if rival is not None:
                dropped.add(rival)
                collides = collides or now[rival] != line
            elif _key(line) in deleted_keys:
                continue
            restored.setdefault(min(ours, default=preceding + 1), []).append(line)

    dropped -= _headings_of(theirs, now)
    lines = []
    for index, line in enumerate(now):
        lines += restored.get(index, [])
        if index not in dropped:
            lines.append(line)
    return Merged(lines + restored.get(len(now), []), collides)


def _places(after: Sequence[str], now: Sequence[str]) -> dict[int, int]:
    """Find where each line of `after` now stands, even if the user has moved it."""
    place = {}
    for start, new_start, size in _matcher(after, now).get_matching_blocks():
        place.update({start + offset: new_start + offset for offset in range(size)})
    taken = set(place.values())
    moved = {line: index for index, line in enumerate(now) if index not in taken and _key(line)}
    for index, line in enumerate(after):
        if index not in place and line in moved:
            place[index] = moved.pop(line)
    return place


def _headings_of(indexes: set[int], lines: Sequence[str]) -> set[int]:
    """Find the `[section]` lines under which these lines stand. Without them, they would mean something else."""
    headings = set()
    heading = None
    for index, line in enumerate(lines):
        if _SECTION.fullmatch(line):
            heading = index
        elif heading is not None and index in indexes and _key(line):
            headings.add(heading)
    return headings


def _key(line: str) -> str | None:
    found = _KEY.match(line)
    return found[1] if found else None


def _matcher(old: Sequence[str], new: Sequence[str]) -> difflib.SequenceMatcher[str]:
    return difflib.SequenceMatcher(None, old, new, autojunk=False)
