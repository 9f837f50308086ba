"""kpack: archives that hold the device code of libraries which were stripped of it."""

from __future__ import annotations

import contextlib
from typing import TypeVar

import msgspec

from rocm_matrix.audit.byte_reader import ByteReader, Unreadable

T = TypeVar("T")
_LONGEST_TABLE = 16 << 20
#: The last value of a MessagePack map can end in as many zeros as a 64-bit number has bytes.
_MOST_TRAILING_ZEROS = 8


class Marker(msgspec.Struct, frozen=True):
    """What a stripped library says about where its code went."""

    kernel_name: str
    kpack_search_paths: tuple[str, ...]


class Archive(msgspec.Struct, frozen=True, kw_only=True):
    """What a kpack file holds, or why it could not be read."""

    #: The targets of each bundle, by `<kernel_name>#<index>`.
    bundles: dict[str, tuple[str, ...]] = {}
    problem: str = ""
    #: Whether the problem is damage to the wheel that holds it.
    damaged: bool = False


class _Entry(msgspec.Struct, frozen=True):
    original_size: int | None = None


class _Table(msgspec.Struct, frozen=True):
    toc: dict[str, dict[str, _Entry]]
    zstd_offset: int = 0
    zstd_size: int = 0


def read_archive(reader: ByteReader) -> Archive:
    """Read an archive's table of contents."""
    try:
        table = _read_table(reader)
    except Unreadable as error:
        return unreadable_archive(error)
    bundles = {}
    for key, entries in table.toc.items():
        bundles[key] = tuple(target for target, entry in entries.items() if entry.original_size != 0)
    return Archive(bundles=bundles)


def unreadable_archive(error: Unreadable) -> Archive:
    return Archive(problem=str(error), damaged=error.is_damage)


def read_marker(reader: ByteReader, section: range) -> Marker:
    """Read the marker section of a stripped library."""
    return _decode(reader, section, Marker)


def _read_table(reader: ByteReader) -> _Table:
    magic, version, table_start = reader.unpack("<4sIQ", 0)
    if magic != b"KPAK" or version != 1:
        raise Unreadable("it is not a kpack archive of version 1")
    table = _decode(reader, range(table_start, reader.size), _Table)
    if table.zstd_offset + table.zstd_size > table_start:
        raise Unreadable("its table declares more code than it holds")
    return table


def _decode(reader: ByteReader, place: range, kind: type[T]) -> T:
    """Decode a MessagePack map that may be padded with zeros, and may itself end in some."""
    size = place.stop - place.start
    if size > _LONGEST_TABLE:
        raise Unreadable("its kpack table is too large")
    data = reader.read(place.start, size)
    shortest = len(data.rstrip(b"\0"))
    longest = min(shortest + _MOST_TRAILING_ZEROS, size)
    for length in (size, *range(shortest, longest + 1)):
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            # Skipping over the data first proves its declared lengths, before anything is allocated for them.
            checked = msgspec.msgpack.decode(data[:length], type=msgspec.Raw)
            return msgspec.msgpack.decode(checked, type=kind)
    raise Unreadable("its kpack table is damaged, or of a kind that this tool cannot read")
