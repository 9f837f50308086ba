"""Reading any range of a file or of a wheel's member, in bounded memory."""

from __future__ import annotations

import struct
import zipfile
import zlib
from typing import IO, Any, NamedTuple

BLOCK = 1 << 20
_INPUT_BYTES = 1 << 17
_HEADER_BYTES = 4096
_RECENT_BLOCKS = 8
_MOST_CHECKPOINTS = 256
_LOCAL_HEADER = "<4s22xHH"
_ENCRYPTED_FLAG = 1


class Unreadable(Exception):
    """The bytes are not what their format says. Nothing follows about what they hold."""

    is_damage = False


class DamagedMember(Unreadable):
    """A member of a wheel cannot be inflated. That is a fault of the wheel: no installer can unpack it."""

    is_damage = True

    def __init__(self) -> None:
        super().__init__("its compressed data is damaged")


class ByteReader:
    """A range of a seekable stream."""

    #: Whether going back costs a second inflation.
    sequential = False

    def __init__(self, stream: IO[bytes], size: int, start: int = 0) -> None:
        self.stream = stream
        self.size = size
        self._start = start

    def read(self, offset: int, length: int) -> bytes:
        """Read exactly these bytes. The caller bounds the length."""
        if offset < 0 or length < 0 or offset + length > self.size:
            raise Unreadable("it ends before the data that it declares")
        if length == 0:
            return b""
        data = self._read(offset, length)
        if len(data) != length:
            raise Unreadable("it is cut short")
        return data

    def read_up_to(self, offset: int, length: int) -> bytes:
        """Read these bytes, or fewer where the range ends sooner."""
        return self.read(offset, min(length, self.size - offset))

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        """Read the fields of a `struct` layout."""
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def _read(self, offset: int, length: int) -> bytes:
        self.stream.seek(self._start + offset)
        return self.stream.read(length)


class _Checkpoint(NamedTuple):
    """The state of an inflater at the start of a block."""

    inflater: zlib._Decompress
    consumed: int
    crc: int


class DeflatedReader(ByteReader):
    """A deflated member of a zip file.

    Deflate cannot seek, so the inflater's state is saved on the way. Going back then costs a few blocks.
    """

    sequential = True

    def __init__(self, stream: IO[bytes], member: zipfile.ZipInfo, start: int) -> None:
        super().__init__(stream, member.file_size, start)
        self._member = member
        self._blocks_per_checkpoint = max(4, member.file_size // BLOCK // _MOST_CHECKPOINTS)
        self._checkpoints = {0: _Checkpoint(zlib.decompressobj(-zlib.MAX_WBITS), consumed=0, crc=0)}
        self._recent_blocks: dict[int, bytes] = {}
        self._restore(0)

    def _restore(self, block_number: int) -> None:
        checkpoint = self._checkpoints[block_number]
        self._inflater = checkpoint.inflater.copy()
        self._consumed = checkpoint.consumed
        self._crc = checkpoint.crc
        self._next_block = block_number

    def _read(self, offset: int, length: int) -> bytes:
        end = offset + length
        try:
            # Of most libraries only the header is wanted, which is not worth a whole block.
            if end <= _HEADER_BYTES < self.size and not self._recent_blocks:
                header = self._inflate_header(end)
                if len(header) == end:
                    return header[offset:]
            pieces = []
            for number in range(offset // BLOCK, (end - 1) // BLOCK + 1):
                block_start = number * BLOCK
                pieces.append(self._block(number)[max(offset - block_start, 0) : end - block_start])
        except zlib.error:
            self._restore(0)  # An inflater cannot go on after an error.
            raise DamagedMember from None
        return b"".join(pieces)

    def _inflate_header(self, length: int) -> bytes:
        compressed = super()._read(0, min(4 * _HEADER_BYTES, self._member.compress_size))
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(compressed, length)

    def _block(self, number: int) -> bytes:
        if number not in self._recent_blocks:
            nearest = max(saved for saved in self._checkpoints if saved <= number)
            if not nearest <= self._next_block <= number:
                self._restore(nearest)
            while self._next_block <= number:
                self._advance()
        return self._recent_blocks[number]

    def _advance(self) -> None:
        """Inflate the next block, and keep it among the recent ones."""
        block = self._inflate(min(BLOCK, self.size - self._next_block * BLOCK))
        self._crc = zlib.crc32(block, self._crc)
        is_last = (self._next_block + 1) * BLOCK >= self.size
        if is_last and self._crc != self._member.CRC:
            raise zlib.error
        self._recent_blocks[self._next_block] = block
        if len(self._recent_blocks) > _RECENT_BLOCKS:
            oldest = next(iter(self._recent_blocks))
            del self._recent_blocks[oldest]
        self._next_block += 1
        if self._next_block % self._blocks_per_checkpoint == 0 and self._next_block not in self._checkpoints:
            self._checkpoints[self._next_block] = _Checkpoint(self._inflater.copy(), self._consumed, self._crc)

    def _inflate(self, length: int) -> bytes:
        pieces = []
        missing = length
        while missing:
            remaining_input = self._member.compress_size - self._consumed
            compressed = super()._read(self._consumed, min(_INPUT_BYTES, remaining_input))
            piece = self._inflater.decompress(compressed, missing)
            if not piece and (not compressed or self._inflater.eof):
                raise zlib.error
            self._consumed += len(compressed) - len(self._inflater.unconsumed_tail)
            missing -= len(piece)
            pieces.append(piece)
        return b"".join(pieces)


def open_member(wheel: ByteReader, member: zipfile.ZipInfo) -> ByteReader:
    """Give a reader for the content of one member of a wheel."""
    magic, name_length, extra_length = wheel.unpack(_LOCAL_HEADER, member.header_offset)
    start = member.header_offset + struct.calcsize(_LOCAL_HEADER) + name_length + extra_length
    if magic != b"PK\3\4" or start + member.compress_size > wheel.size:
        raise Unreadable("its entry in the archive is damaged")
    is_encrypted = member.flag_bits & _ENCRYPTED_FLAG
    if is_encrypted or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Unreadable("it is encrypted, or compressed in a way that wheels do not use")
    if member.compress_type == zipfile.ZIP_STORED:
        return ByteReader(wheel.stream, member.compress_size, start)
    return DeflatedReader(wheel.stream, member, start)
