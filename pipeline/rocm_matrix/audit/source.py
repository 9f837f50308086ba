"""Reading any range of a file or of a wheel's member, in bounded memory."""

from __future__ import annotations

import struct
import zipfile
import zlib
from typing import IO, Any

BLOCK = 1 << 20
_INPUT = 1 << 17
#: Unlike a format that is not understood, this is a fault of the wheel: no installer can unpack it.
DAMAGED = "its compressed data is damaged"


class Unreadable(Exception):
    """The bytes are not what their format says. Nothing follows about what they hold."""


class Source:
    """A range of a seekable stream."""

    #: Whether going back costs a second inflation.
    sequential = False

    def __init__(self, stream: IO[bytes], size: int, start: int = 0) -> None:
        self.stream, self.size, self.start = stream, size, start

    def read(self, offset: int, length: int) -> bytes:
        """Exactly these bytes. Callers bound the length."""
        if offset < 0 or length < 0 or offset + length > self.size:
            raise Unreadable("it ends before the data that it declares")
        data = self._read(offset, length) if length else b""
        if len(data) != length:
            raise Unreadable("it is cut short")
        return data

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def _read(self, offset: int, length: int) -> bytes:
        self.stream.seek(self.start + offset)
        return self.stream.read(length)


class Deflated(Source):
    """Deflate cannot seek, so the inflater's state is saved on the way: going back costs a few blocks, not a pass."""

    sequential = True

    def __init__(self, stream: IO[bytes], member: zipfile.ZipInfo, start: int) -> None:
        super().__init__(stream, member.file_size, start)
        self._member = member
        self._spacing = max(4, member.file_size // BLOCK // 256)
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self._next = self._consumed = self._crc = 0
        self._saved = {0: (self._inflater.copy(), 0, 0)}
        self._recent: dict[int, bytes] = {}

    def _read(self, offset: int, length: int) -> bytes:
        try:
            if offset + length <= 4096 < self.size and not self._recent:
                # Of most libraries only the header is wanted.
                packed = super()._read(0, min(1 << 14, self._member.compress_size))
                head = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, offset + length)
                if len(head) == offset + length:
                    return head[offset:]
            blocks = range(offset // BLOCK, (offset + length - 1) // BLOCK + 1)
            return b"".join(self._block(n)[max(offset - n * BLOCK, 0) : offset + length - n * BLOCK] for n in blocks)
        except zlib.error:
            self._next = self.size  # The inflater is spent; the next read starts from a saved one.
            raise Unreadable(DAMAGED) from None

    def _block(self, number: int) -> bytes:
        if number not in self._recent:
            nearest = max(saved for saved in self._saved if saved <= number)
            if not nearest <= self._next <= number:
                inflater, self._consumed, self._crc = self._saved[nearest]
                self._inflater, self._next = inflater.copy(), nearest
            while self._next <= number:
                self._advance()
        return self._recent[number]

    def _advance(self) -> None:
        missing = min(BLOCK, self.size - self._next * BLOCK)
        pieces = []
        while missing:
            packed = super()._read(self._consumed, min(_INPUT, self._member.compress_size - self._consumed))
            piece = self._inflater.decompress(packed, missing)
            if not piece and (not packed or self._inflater.eof):
                raise zlib.error
            self._consumed += len(packed) - len(self._inflater.unconsumed_tail)
            missing -= len(piece)
            pieces.append(piece)
        block = b"".join(pieces)
        self._crc = zlib.crc32(block, self._crc)
        if (self._next + 1) * BLOCK >= self.size and self._crc != self._member.CRC:
            raise zlib.error
        self._recent[self._next] = block
        if len(self._recent) > 8:
            del self._recent[next(iter(self._recent))]
        self._next += 1
        if self._next % self._spacing == 0 and self._next not in self._saved:
            self._saved[self._next] = (self._inflater.copy(), self._consumed, self._crc)


def open_member(wheel: Source, member: zipfile.ZipInfo) -> Source:
    magic, name_length, extra_length = wheel.unpack("<4s22xHH", member.header_offset)
    start = member.header_offset + 30 + name_length + extra_length
    if magic != b"PK\3\4" or start + member.compress_size > wheel.size:
        raise Unreadable("its entry in the archive is damaged")
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Unreadable("it is encrypted, or compressed in a way that wheels do not use")
    if member.compress_type == zipfile.ZIP_STORED:
        return Source(wheel.stream, member.compress_size, start)
    return Deflated(wheel.stream, member, start)
