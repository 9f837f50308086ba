"""kpack: archives that hold the device code of libraries which were stripped of it."""

from __future__ import annotations

from typing import TypeVar

import msgspec

from rocm_matrix.audit.source import Source, Unreadable

T = TypeVar("T")
_LONGEST_TABLE = 16 << 20


class Marker(msgspec.Struct, frozen=True):
    """What a stripped library says about where its code went."""

    kernel_name: str
    kpack_search_paths: tuple[str, ...]


class Archive(msgspec.Struct, frozen=True, kw_only=True):
    #: The targets of each bundle, by `<kernel_name>#<index>`.
    bundles: dict[str, tuple[str, ...]] = {}
    problem: str = ""


class _Entry(msgspec.Struct, frozen=True):
    original_size: int | None = None


class _Table(msgspec.Struct, frozen=True):
    toc: dict[str, dict[str, _Entry]]
    zstd_offset: int = 0
    zstd_size: int = 0


def read_archive(source: Source) -> Archive:
    try:
        magic, version, start = source.unpack("<4sIQ", 0)
        if magic != b"KPAK" or version != 1:
            raise Unreadable("it is not a kpack archive of version 1")
        table = _decode(source, start, source.size - start, _Table)
        if table.zstd_offset + table.zstd_size > start:
            raise Unreadable("its table declares more code than it holds")
    except Unreadable as error:
        return Archive(problem=str(error))
    return Archive(
        bundles={
            key: tuple(target for target, entry in entries.items() if entry.original_size != 0)
            for key, entries in table.toc.items()
        }
    )


def read_marker(source: Source, start: int, size: int) -> Marker:
    return _decode(source, start, size, Marker)


def _decode(source: Source, start: int, size: int, kind: type[T]) -> T:
    if size > _LONGEST_TABLE:
        raise Unreadable("its kpack table is too large")
    data = source.read(start, size)
    # A section may be padded with zeros, and the map itself may end in some.
    bare = len(data.rstrip(b"\0"))
    for length in (len(data), *range(bare, min(bare + 9, len(data)))):
        try:
            # Skipping over the data first proves its declared lengths, before anything is allocated for them.
            return msgspec.msgpack.decode(msgspec.msgpack.decode(data[:length], type=msgspec.Raw), type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            continue
    raise Unreadable("its kpack table is damaged, or of a kind that this tool cannot read")
