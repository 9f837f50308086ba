"""Answers that every cell of a run shares, whichever process or node it runs in."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.files import short_digest, write_atomically
from rocm_matrix.util.interrupt import locked
from rocm_matrix.util.redaction import redact
from rocm_matrix.util.text import printable

T = TypeVar("T")


class RunCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, key: str, kind: type[T], ask: Callable[[], T]) -> T:
        """Return the answer for a key, and call `ask` only if no cell has yet.

        A NoVerdict is remembered too, so that a dead index costs its retries once.
        """
        answer_path = self.folder / short_digest(key)
        failure_path = answer_path.with_suffix(".error")
        with locked(answer_path.with_suffix(".lock")):
            if failure_path.exists():
                raise NoVerdict(failure_path.read_text(encoding="utf-8"))
            if answer_path.exists():
                return msgspec.msgpack.decode(answer_path.read_bytes(), type=kind)
            try:
                answer = ask()
            except NoVerdict as error:
                write_atomically(failure_path, redact(printable(str(error))))
                raise
            write_atomically(answer_path, msgspec.msgpack.encode(answer))
            return answer
