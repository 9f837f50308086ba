"""The file that names the running operator, for whoever finds this process crashed or hung."""

from __future__ import annotations

import contextlib
import mmap
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

#: A GPU ends the process, or is lost, if one of these operators is given an index that is out of range.
TAKES_INDICES = re.compile(r".*(index|embedding|gather|scatter|nll_loss|multinomial|take|put).*")

# The file holds a text that ends with a NUL, and at a fixed place after it a serial number, a flag and a second text.
_TEXT_BYTES = 1016
_SERIAL = struct.Struct("<Q")
_COMPARING_AT = _TEXT_BYTES + _SERIAL.size
_SITE_AT = _COMPARING_AT + 1
_FILE_BYTES = _SITE_AT + _TEXT_BYTES


def encode(description: str) -> bytes:
    """Prepare a call's description for `RunningOperator.start`."""
    return description.encode(errors="replace")[: _TEXT_BYTES - 1] + b"\0"


class RunningOperator:
    """The writer. The file is mapped, so a write costs no system call and survives a crash."""

    def __init__(self, path: str | Path | None) -> None:
        self._serial = 0
        self._memory = mmap.mmap(-1, _FILE_BYTES)
        if path is not None:
            self.reopen(path)

    def reopen(self, path: str | Path) -> None:
        """Write to another file from now on, as the child of a fork must."""
        with Path(path).open("w+b") as file:
            file.truncate(_FILE_BYTES)
            self._memory = mmap.mmap(file.fileno(), _FILE_BYTES)

    def start(self, label: bytes) -> None:
        """Note that a call begins on the device."""
        self._serial += 1
        self._memory[: len(label)] = label
        _SERIAL.pack_into(self._memory, _TEXT_BYTES, self._serial)

    @contextlib.contextmanager
    def during(self, description: str) -> Iterator[None]:
        """Note that a call runs on the device for as long as the block does."""
        self.start(encode(description))
        try:
            yield
        finally:
            self.finish()

    def set_site(self, label: bytes) -> None:
        """Note where in the user's program the next call is made."""
        self._memory[_SITE_AT : _SITE_AT + len(label)] = label

    def start_comparing(self, description: str) -> None:
        """Note that the device has finished a call, and that the probe's own work on it begins."""
        self._memory[_COMPARING_AT] = 1
        self.start(encode(f"the comparison of {description}"))

    def finish(self) -> None:
        """Note that nothing is running."""
        self._memory[0] = 0
        self._memory[_COMPARING_AT] = 0

    def close(self) -> None:
        self._memory.close()


@dataclass(frozen=True)
class Running:
    """What the file says."""

    call: str
    #: It differs between two calls, even if they have the same description.
    serial: int
    #: Whether the probe was at work, and not the device.
    comparing: bool
    #: Where the user's program made the call.
    site: str = ""
    #: How its process crashed, if that is known: `Segmentation fault`.
    crash: str = ""


def read_running(path: Path) -> Running | None:
    """Read which call is running, if any."""
    content = path.read_bytes()
    text = content.partition(b"\0")[0]
    if not text or len(content) < _FILE_BYTES:
        return None
    (serial,) = _SERIAL.unpack_from(content, _TEXT_BYTES)
    site = content[_SITE_AT:].partition(b"\0")[0]
    return Running(text.decode(errors="replace"), serial, bool(content[_COMPARING_AT]), site.decode(errors="replace"))
