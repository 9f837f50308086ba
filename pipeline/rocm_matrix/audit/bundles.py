"""Clang offload bundles, plain and compressed: which targets each holds code for."""

from __future__ import annotations

import io
import re
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

import zstandard

from rocm_matrix.audit.source import BLOCK, Source, Unreadable

PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED = b"CCOB"
_PAGE = 4096
#: A PE file aligns its sections to this, and an ELF file to a multiple.
_STRIDE = 512
_MOST_ENTRIES, _LONGEST_ID = 1024, 256
_LONGEST_TABLE = 32 + _MOST_ENTRIES * (24 + _LONGEST_ID)
#: By version: the total size where there is one, the inflated size, and a hash.
_HEADERS = {1: "<8xI8x", 2: "<8xII8x", 3: "<8xQQ8x"}
_TARGET = re.compile(rb"-((?:gfx[0-9a-z-]+|amdgcnspirv)(?::[a-z]+[+-])*)\Z")
_FIRST_BYTE = re.compile(rb"[_C]")


class Bundle(NamedTuple):
    offset: int
    length: int
    targets: tuple[str, ...]

    @property
    def end(self) -> int:
        return self.offset + self.length


def read_bundle(source: Source, offset: int) -> Bundle:
    if source.read(offset, 4) != COMPRESSED:
        return Bundle(offset, *_read_table(lambda at, length: source.read(offset + at, length)))
    version, method = source.unpack("<4xHH", offset)
    if version not in _HEADERS or method > 1:
        raise Unreadable(f"a compressed bundle has version {version} and method {method}, which this tool cannot read")
    *total, inflated_size = source.unpack(_HEADERS[version], offset)
    payload = offset + struct.calcsize(_HEADERS[version])
    try:
        end = offset + total[0] if total else (_zstd_end if method else _zlib_end)(source, payload)
        # The table comes first, so the rest need not be inflated.
        packed = source.read(payload, min(end - payload, _LONGEST_TABLE))
        length, targets = _read_table(_inflating(packed, method))
    except (zlib.error, zstandard.ZstdError):
        raise Unreadable("a compressed bundle is damaged") from None
    if length > inflated_size:
        raise Unreadable("a compressed bundle is smaller than its entries")
    return Bundle(offset, end - offset, targets)


def _inflating(packed: bytes, method: int) -> Callable[[int, int], bytes]:
    """A reader for consecutive ranges of the inflated data."""
    take: Callable[[int], bytes]
    if method:
        take = zstandard.ZstdDecompressor(max_window_size=1 << 28).stream_reader(packed).read
    else:
        take = io.BytesIO(zlib.decompressobj().decompress(packed, _LONGEST_TABLE)).read

    def read(_: int, length: int) -> bytes:
        if len(data := take(length)) != length:
            raise Unreadable("a compressed bundle is cut short")
        return data

    return read


def _read_table(read: Callable[[int, int], bytes]) -> tuple[int, tuple[str, ...]]:
    magic, count = struct.unpack("<24sQ", read(0, 32))
    if magic != PLAIN or not 0 < count <= _MOST_ENTRIES:
        raise Unreadable("its device code is not an offload bundle")
    position, length, targets = 32, 0, set()
    for _ in range(count):
        start, size, id_length = struct.unpack("<QQQ", read(position, 24))
        if not 0 < id_length <= _LONGEST_ID:
            raise Unreadable("a bundle's table is damaged")
        entry = read(position + 24, id_length)
        position += 24 + id_length
        length = max(length, position, start + size)
        if entry.startswith(b"host-") or not size:
            continue
        if not (found := _TARGET.search(entry)):
            raise Unreadable(f"a bundle has the entry {ascii(entry)[1:]}, which names no known kind of target")
        targets.add(found[1].decode("ascii"))
    return length, tuple(sorted(targets))


def _zstd_end(source: Source, start: int) -> int:
    """Version 1 gives no total size, but each block of a zstd frame gives its own."""
    head = source.read(start, min(18, source.size - start))
    position, last = start + zstandard.frame_header_size(head), False
    while not last:
        if not (word := int.from_bytes(source.read(position, 3), "little")):
            raise Unreadable("a compressed bundle is cut short")
        last, repeated = bool(word & 1), word >> 1 & 3 == 1
        position += 3 + (1 if repeated else word >> 3)
    return position + 4 * zstandard.get_frame_parameters(head).has_checksum


def _zlib_end(source: Source, position: int) -> int:
    inflater = zlib.decompressobj()
    while not inflater.eof:
        packed = source.read(position, min(_PAGE, source.size - position) or 1)
        inflater.decompress(packed)  # A page inflates to 4 MB at most.
        position += len(packed)
    return position - len(inflater.unused_data)


def sweep(source: Source) -> dict[int, Bundle]:
    """Whatever looks like a bundle, on the way to an ELF file's section table, which lies at the end.

    This only saves a second inflation. The section table decides which of these count.
    """
    seen: dict[int, Bundle] = {}
    for start in range(0, source.size, BLOCK):
        block = source.read(start, min(BLOCK, source.size - start))
        for found in _FIRST_BYTE.finditer(block[::_STRIDE]):
            if block.startswith((PLAIN, COMPRESSED), at := found.start() * _STRIDE):
                try:
                    seen[start + at] = read_bundle(source, start + at)
                except Unreadable:
                    continue
                if len(seen) >= 1 << 15:
                    return seen
    return seen


def read_section(source: Source, start: int, size: int, wrappers: int, seen: dict[int, Bundle]) -> list[Bundle]:
    """The bundles of one section. `wrappers` is how many the host code registers, or 0 where that is not known."""
    end, bundles, position = start + size, [], start
    while position < end and position in seen and seen[position].end <= end:
        bundles.append(seen[position])
        position += -(-seen[position].length // _PAGE) * _PAGE
    if position >= end and wrappers in (0, len(bundles)):
        return bundles
    bundles, position = [], start
    while (position := _skip_padding(source, position, end)) < end:
        bundles.append(seen.get(position) or read_bundle(source, position))
        if (position := bundles[-1].end) > end:
            raise Unreadable("a bundle runs past the end of its section")
    return bundles


def _skip_padding(source: Source, position: int, end: int) -> int:
    while position < end:
        page = source.read(position, min(_PAGE, end - position))
        rest = page.lstrip(b"\0")
        position += len(page) - len(rest)
        if rest:
            break
    return position
