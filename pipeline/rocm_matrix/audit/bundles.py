"""Clang offload bundles, plain and compressed: which targets each holds code for."""

from __future__ import annotations

import contextlib
import io
import re
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

import zstandard

from rocm_matrix.audit.byte_reader import BLOCK, ByteReader, Unreadable

_PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_MAGIC = b"CCOB"
_FIRST_BYTE_OF_MAGIC = re.compile(rb"[_C]")
_ZLIB = 0
_ZSTD = 1
_PAGE = 4096
#: A PE file aligns its sections to this, and an ELF file to a multiple.
_ALIGNMENT = 512
_MOST_BUNDLES = 1 << 15
_MOST_ENTRIES = 1024
_LONGEST_ID = 256
_TABLE_HEADER = struct.Struct("<24sQ")
_ENTRY_HEADER = struct.Struct("<QQQ")
_LONGEST_TABLE = _TABLE_HEADER.size + _MOST_ENTRIES * (_ENTRY_HEADER.size + _LONGEST_ID)
#: By version: the total size, which version 1 lacks, the inflated size, and a hash.
_COMPRESSED_HEADERS = {1: "<8xI8x", 2: "<8xII8x", 3: "<8xQQ8x"}
_LONGEST_ZSTD_HEADER = 18
_ZSTD_REPEATED_BYTE = 1
_TARGET = re.compile(rb"-((?:gfx[0-9a-z-]+|amdgcnspirv)(?::[a-z]+[+-])*)\Z")

#: Reads a length of bytes at a position within one bundle.
_ReadRange = Callable[[int, int], bytes]


class Bundle(NamedTuple):
    offset: int
    length: int
    targets: tuple[str, ...]

    @property
    def end(self) -> int:
        return self.offset + self.length


def read_bundle(reader: ByteReader, offset: int) -> Bundle:
    """Read the table of the bundle that starts at `offset`."""
    if reader.read(offset, len(_COMPRESSED_MAGIC)) == _COMPRESSED_MAGIC:
        return _read_compressed(reader, offset)
    length, targets = _read_table(lambda position, count: reader.read(offset + position, count))
    return Bundle(offset, length, targets)


def _read_compressed(reader: ByteReader, offset: int) -> Bundle:
    version, method = reader.unpack("<4xHH", offset)
    if version not in _COMPRESSED_HEADERS or method not in (_ZLIB, _ZSTD):
        raise Unreadable(f"a compressed bundle has version {version} and method {method}, which this tool cannot read")
    sizes = reader.unpack(_COMPRESSED_HEADERS[version], offset)
    inflated_size = sizes[-1]
    payload = offset + struct.calcsize(_COMPRESSED_HEADERS[version])
    try:
        if version > 1:
            end = offset + sizes[0]
        elif method == _ZSTD:
            end = _find_zstd_end(reader, payload)
        else:
            end = _find_zlib_end(reader, payload)
        # The table comes first, so the rest need not be inflated.
        compressed = reader.read(payload, min(end - payload, _LONGEST_TABLE))
        length, targets = _read_table(_inflating_reader(compressed, method))
    except (zlib.error, zstandard.ZstdError):
        raise Unreadable("a compressed bundle is damaged") from None
    if length > inflated_size:
        raise Unreadable("a compressed bundle is smaller than its entries")
    return Bundle(offset, end - offset, targets)


def _inflating_reader(compressed: bytes, method: int) -> _ReadRange:
    """Give a reader of the inflated data. It serves consecutive ranges only."""
    take: Callable[[int], bytes]
    if method == _ZSTD:
        take = zstandard.ZstdDecompressor(max_window_size=1 << 28).stream_reader(compressed).read
    else:
        take = io.BytesIO(zlib.decompressobj().decompress(compressed, _LONGEST_TABLE)).read

    def read(_position: int, length: int) -> bytes:
        data = take(length)
        if len(data) != length:
            raise Unreadable("a compressed bundle is cut short")
        return data

    return read


def _read_table(read: _ReadRange) -> tuple[int, tuple[str, ...]]:
    """Give the length of a plain bundle, and the targets that it holds code for."""
    magic, count = _TABLE_HEADER.unpack(read(0, _TABLE_HEADER.size))
    if magic != _PLAIN_MAGIC or not 0 < count <= _MOST_ENTRIES:
        raise Unreadable("its device code is not an offload bundle")
    position = _TABLE_HEADER.size
    length = 0
    targets = set()
    for _ in range(count):
        code_start, code_size, id_length = _ENTRY_HEADER.unpack(read(position, _ENTRY_HEADER.size))
        if not 0 < id_length <= _LONGEST_ID:
            raise Unreadable("a bundle's table is damaged")
        position += _ENTRY_HEADER.size
        entry_id = read(position, id_length)
        position += id_length
        length = max(length, position, code_start + code_size)
        if code_size and not entry_id.startswith(b"host-"):
            targets.add(_target_of(entry_id))
    return length, tuple(sorted(targets))


def _target_of(entry_id: bytes) -> str:
    match = _TARGET.search(entry_id)
    if not match:
        quoted = ascii(entry_id).removeprefix("b")
        raise Unreadable(f"a bundle has the entry {quoted}, which names no known kind of target")
    return match[1].decode("ascii")


def _find_zstd_end(reader: ByteReader, start: int) -> int:
    """Find the end of a zstd frame by stepping over its blocks, each of which gives its size."""
    frame_header = reader.read_up_to(start, _LONGEST_ZSTD_HEADER)
    position = start + zstandard.frame_header_size(frame_header)
    is_last = False
    while not is_last:
        block_header = int.from_bytes(reader.read(position, 3), "little")
        if block_header == 0:
            raise Unreadable("a compressed bundle is cut short")
        is_last = bool(block_header & 1)
        block_type = (block_header >> 1) & 3
        block_size = 1 if block_type == _ZSTD_REPEATED_BYTE else block_header >> 3
        position += 3 + block_size
    if zstandard.get_frame_parameters(frame_header).has_checksum:
        position += 4
    return position


def _find_zlib_end(reader: ByteReader, position: int) -> int:
    """Find the end of a zlib stream by inflating it."""
    inflater = zlib.decompressobj()
    while not inflater.eof:
        if position >= reader.size:
            raise Unreadable("a compressed bundle is cut short")
        page = reader.read_up_to(position, _PAGE)
        inflater.decompress(page)  # A page inflates to 4 MB at most.
        position += len(page)
    return position - len(inflater.unused_data)


def find_candidates(reader: ByteReader) -> dict[int, Bundle]:
    """Read whatever looks like a bundle, by offset, on the way to an ELF file's section table at its end.

    This only saves a second inflation. The section table decides which of these count.
    """
    candidates: dict[int, Bundle] = {}
    for block_start in range(0, reader.size, BLOCK):
        block = reader.read_up_to(block_start, BLOCK)
        for match in _FIRST_BYTE_OF_MAGIC.finditer(block[::_ALIGNMENT]):
            position = match.start() * _ALIGNMENT
            if not block.startswith((_PLAIN_MAGIC, _COMPRESSED_MAGIC), position):
                continue
            with contextlib.suppress(Unreadable):
                candidates[block_start + position] = read_bundle(reader, block_start + position)
            if len(candidates) >= _MOST_BUNDLES:
                return candidates
    return candidates


def read_section(reader: ByteReader, section: range, expected: int, candidates: dict[int, Bundle]) -> list[Bundle]:
    """Read the bundles of one section. `expected` is how many the host code registers, or 0 if that is unknown."""
    bundles = _tile_with_candidates(section, candidates)
    if bundles is not None and expected in (0, len(bundles)):
        return bundles
    bundles = []
    position = _skip_padding(reader, section.start, section.stop)
    while position < section.stop:
        bundle = candidates.get(position) or read_bundle(reader, position)
        if bundle.end > section.stop:
            raise Unreadable("a bundle runs past the end of its section")
        bundles.append(bundle)
        position = _skip_padding(reader, bundle.end, section.stop)
    return bundles


def _tile_with_candidates(section: range, candidates: dict[int, Bundle]) -> list[Bundle] | None:
    """Give the candidates that fill the section, each padded to whole pages. None if they leave a gap."""
    bundles = []
    position = section.start
    while position < section.stop:
        bundle = candidates.get(position)
        if bundle is None or bundle.end > section.stop:
            return None
        bundles.append(bundle)
        pages = (bundle.length + _PAGE - 1) // _PAGE
        position += pages * _PAGE
    return bundles


def _skip_padding(reader: ByteReader, position: int, end: int) -> int:
    while position < end:
        page = reader.read(position, min(_PAGE, end - position))
        rest = page.lstrip(b"\0")
        position += len(page) - len(rest)
        if rest:
            break
    return position
