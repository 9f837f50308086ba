"""A file that is partly downloaded, and the record of which of its bytes are there."""

from __future__ import annotations

import threading
import time
import zlib
from pathlib import Path

import msgspec

from rocm_matrix.util.files import write_atomically

#: The first request asks for no more than this. Its answer tells the file's size.
FIRST_PIECE_BYTES = 1 << 18

_SMALLEST_PIECE_BYTES = 1 << 20
_LARGEST_PIECE_BYTES = 1 << 25
_PIECES_PER_FILE = 32
_SECONDS_BETWEEN_SAVES = 1


class Piece(msgspec.Struct):
    """A range of the file, which is filled from its start."""

    start: int
    end: int
    have: int = 0
    #: Of the bytes that are there.
    crc32: int = 0

    @property
    def next_byte(self) -> int:
        return self.start + self.have

    @property
    def is_complete(self) -> bool:
        return self.next_byte >= self.end


class Pieces(msgspec.Struct):
    """All pieces of one version of a file."""

    size: int
    validator: str | None
    pieces: list[Piece]

    @property
    def have(self) -> int:
        return sum(piece.have for piece in self.pieces)


class PartialFile:
    """`partial` and `partial.json` in a folder of the store. Several threads may fill different pieces."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "partial"
        self._record_path = folder / "partial.json"
        self._lock = threading.Lock()
        self._last_save = time.monotonic()
        #: None until the server has shown that it serves ranges.
        self.record: Pieces | None = None

    def read_record(self) -> Pieces | None:
        """Return the record on disk, which another thread or process may be writing."""
        try:
            return msgspec.json.decode(self._record_path.read_bytes(), type=Pieces)
        except (OSError, msgspec.DecodeError):
            return None

    def resume(self) -> None:
        """Take over what an earlier try left. A piece whose bytes have changed on disk starts again."""
        record = self.read_record()
        if record is None or not self.path.is_file() or self.path.stat().st_size != record.size:
            self.discard()
            return
        with self.path.open("rb") as file:
            for piece in record.pieces:
                file.seek(piece.start)
                if zlib.crc32(file.read(piece.have)) != piece.crc32:
                    piece.have = piece.crc32 = 0
        self.record = record

    def begin(self, size: int, validator: str | None) -> Pieces:
        """Make an empty file of the full size, and divide it into pieces."""
        piece_bytes = min(max(size // _PIECES_PER_FILE, _SMALLEST_PIECE_BYTES), _LARGEST_PIECE_BYTES)
        with self.path.open("wb") as file:
            file.truncate(size)
        starts = [0, *range(FIRST_PIECE_BYTES, size, piece_bytes)]
        ends = [*starts[1:], size]
        self.record = Pieces(size, validator, [Piece(start, end) for start, end in zip(starts, ends, strict=True)])
        return self.record

    def count(self, piece: Piece, chunk: bytes) -> None:
        """Record that a chunk was written at the end of a piece."""
        crc32 = zlib.crc32(chunk, piece.crc32)
        with self._lock:
            piece.have += len(chunk)
            piece.crc32 = crc32
        if time.monotonic() - self._last_save > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        """Write the record, so that another run can resume."""
        with self._lock:
            self._last_save = time.monotonic()
            if self.record:
                write_atomically(self._record_path, msgspec.json.encode(self.record))

    def discard(self) -> None:
        """Delete the file and its record."""
        self.record = None
        self.path.unlink(missing_ok=True)
        self._record_path.unlink(missing_ok=True)
