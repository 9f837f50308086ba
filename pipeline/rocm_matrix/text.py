"""Making text from files, logs and indexes safe to keep and to show."""

from __future__ import annotations

import codecs
import re

_ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\))")
# What XML 1.0 forbids, and the controls that can redraw a terminal or reorder its text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_USERINFO = re.compile(r"(?<=://)[^/\s\"\\]{1,4096}@")
_QUERY_SECRET = re.compile(r"(?i)([?&][\w-]{0,32}(?:token|signature|sig|credential|password|secret|key)=)[^&#\s\"'\\]+")


def sniff_encoding(head: bytes) -> str:
    """The encoding that a file's first bytes suggest. PowerShell 5 writes UTF-16; Notepad may add a BOM."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    sample = head[:512]
    if len(sample) >= 4:
        if sample[1::2].count(0) > len(sample) // 3 > sample[0::2].count(0):
            return "utf-16-le"
        if sample[0::2].count(0) > len(sample) // 3 > sample[1::2].count(0):
            return "utf-16-be"
    return "utf-8-sig"


def decode(data: bytes) -> str:
    """Text from bytes of unknown origin. Never raises."""
    return data.decode(sniff_encoding(data), errors="replace")


def strip_ansi(text: str) -> str:
    return _ANSI.sub("", text)


def printable(text: str) -> str:
    """Drop colour codes and spell out other control characters. Tabs and newlines stay."""
    plain = strip_ansi(text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found.group())[1:-1], plain)


def redact(text: str) -> str:
    """Hide the credentials of every URL in the text."""
    return _QUERY_SECRET.sub(r"\1***", _USERINFO.sub("***@", text))


def shorten(text: str, limit: int) -> str:
    """Keep the start and the end: a cause tends to come first and a traceback last."""
    if len(text) <= limit:
        return text
    head = limit // 4
    return f"{text[:head]}\n[... {len(text) - limit} characters left out ...]\n{text[head - limit :]}"


def sanitize(text: str, limit: int) -> str:
    """Make outside text fit to store and show: printable, without credentials, and at most about `limit` long."""
    return shorten(redact(printable(text)), limit)


def human_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"
