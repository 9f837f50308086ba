"""Answers that every cell of a run shares, whichever process or node it runs in."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from rocm_matrix.errors import NoVerdict
from rocm_matrix.files import short_digest, write_atomically
from rocm_matrix.interrupt import locked
from rocm_matrix.text import redact

T = TypeVar("T")


class RunCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, key: str, kind: type[T], ask: Callable[[], T]) -> T:
        """A failure is remembered too, so that a dead index costs its retries once."""
        answer = self.folder / short_digest(key)
        failure = answer.with_suffix(".error")
        with locked(answer.with_suffix(".lock")):
            if failure.exists():
                raise NoVerdict(failure.read_text(encoding="utf-8"))
            if answer.exists():
                return msgspec.msgpack.decode(answer.read_bytes(), type=kind)
            try:
                value = ask()
            except NoVerdict as error:
                write_atomically(failure, redact(str(error)))
                raise
            write_atomically(answer, msgspec.msgpack.encode(value))
            return value
