"""Making text from files, logs and indexes safe to keep and to show."""

from __future__ import annotations

import codecs
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rocm_matrix.util.redaction import redact

_ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\))")
# What XML 1.0 forbids, and the controls that can redraw a terminal or reorder its text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def sniff_encoding(head: bytes) -> str:
    """Name the encoding of a file from its first bytes: UTF-8 or, as PowerShell 5 writes, UTF-16. A BOM is optional."""
    return json.detect_encoding(head)


def decode(data: bytes) -> str:
    """Turn the bytes of a file or of a program's output into text. Bytes that are not text are replaced."""
    return data.decode(sniff_encoding(data), errors="replace")


def decode_log(head: bytes, rest: Iterable[bytes]) -> Iterator[str]:
    """Turn a log into text, piece by piece.

    Only a BOM counts here, because zero bytes can stand anywhere in a log: a crash leaves them, and PowerShell
    appends UTF-16 to a file of any encoding. Without its zero bytes, such text reads as ASCII.
    """
    encoding = sniff_encoding(head[:4].replace(b"\0", b" "))
    for text in codecs.iterdecode(itertools.chain([head], rest), encoding, errors="replace"):
        yield text.replace("\0", "")


def strip_ansi(text: str) -> str:
    """Remove a terminal's colour codes and titles."""
    return _ANSI.sub("", text)


def printable(text: str) -> str:
    """Drop colour codes and spell out other control characters. Tabs and newlines stay."""
    plain = strip_ansi(text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found.group())[1:-1], plain)


def shorten(text: str, limit: int) -> str:
    """Cut out the middle of a long text: a cause tends to come first, and a traceback last."""
    if len(text) <= limit:
        return text
    head = limit // 4
    return f"{text[:head]}\n[... {len(text) - limit} characters left out ...]\n{text[head - limit :]}"


def sanitize(text: str, limit: int) -> str:
    """Make outside text fit to store and show: printable, without credentials, and at most about `limit` long."""
    return shorten(redact(printable(text)), limit)


def human_size(size: float) -> str:
    """Write a number of bytes in the largest unit that fits, such as `1.5 GB`."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def clean(text: str) -> str:
    """Make outside text printable, and hide its credentials."""
    return redact(printable(text))


def one_line(text: str, limit: int = 1000) -> str:
    """Make outside text into one clean line of at most `limit` characters."""
    line = " ".join(clean(text).split())
    if len(line) <= limit:
        return line
    return f"{line[: limit - 3]}..."


def count(number: int, noun: str) -> str:
    """Write a number with its noun, in the plural where that is due."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def some(names: Iterable[str], limit: int = 3, separator: str = ", ") -> str:
    """List the first few distinct names, and count the rest."""
    distinct = list(dict.fromkeys(names))
    listed = separator.join(distinct[:limit])
    if len(distinct) > limit:
        return f"{listed} and {len(distinct) - limit} more"
    return listed


def first_group(pattern: re.Pattern[str], text: str) -> str | None:
    """Return the first group of a pattern's first match."""
    match = pattern.search(text)
    return match[1] if match else None


def short_path(path: Path) -> str:
    """Give a path from the current folder, if it is inside that."""
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)


def assignments(values: Mapping[str, str]) -> str:
    """Write named values on one line, as NAME=VALUE."""
    return " ".join(f"{name}={value}" for name, value in values.items())
