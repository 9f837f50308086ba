"""Our edit of one file, recorded so that it can be taken back whatever the user has done to the file since."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import msgspec
import tomli

from rocm_matrix.environment import merge
from rocm_matrix.environment.merge import Text
from rocm_matrix.probe.workarounds.loading import RUNTIME
from rocm_matrix.util.files import rename_patiently
from rocm_matrix.util.text import decode

#: Some lines of such a file are no use without the others.
_WHOLE_FILES = (".json", ".lock", ".pth", ".py", ".start")


class Reversal(NamedTuple):
    """What a file holds once our edit is out of it. None stands for no file."""

    content: bytes | None
    #: Whether some of the user's work is not in it.
    collides: bool = False


class Edit(msgspec.Struct, frozen=True, kw_only=True):
    """One file's content before and after we wrote it. None stands for no file."""

    #: From the environment's top folder.
    path: str
    before: bytes | None
    after: bytes | None
    #: The times at which the two were written, in nanoseconds. A file that is restored gets its time back.
    before_time: int | None = None
    after_time: int | None = None

    def carry_out(self, top: Path) -> None:
        _write(self.file(top), self.after, self.after_time)

    def file(self, top: Path) -> Path:
        return Path(os.path.normpath(top / self.path))

    def reversal(self, now: bytes | None) -> Reversal:
        """Work out the file without our edit, from what it holds now."""
        if now in (self.after, self.before):
            return Reversal(self.before)
        if now is None:
            return Reversal(None)
        if self.path.endswith(_WHOLE_FILES):
            return Reversal(self.before, collides=True)
        text = Text.of(now)
        lines, collides = merge.take_back(Text.of(self.before).lines, Text.of(self.after).lines, text.lines)
        if self.before is None and not any(map(str.strip, lines)):
            return Reversal(None, collides)
        content = text.with_lines(lines)
        if self.path.endswith(".toml") and not _is_toml(content):
            return Reversal(self.before, collides=True)
        return Reversal(content, collides)

    def reversed_by(self, top: Path, content: bytes | None) -> Edit:
        """Return the edit that gives the file the content of a reversal."""
        time = self.before_time if content == self.before else None
        return msgspec.structs.replace(plan_edit(top, self.path, content), after_time=time)

    def roll_back(self, top: Path, saved: Path) -> None:
        """Take back an edit that may not have been made. A copy goes into `saved` if it collides with the user's."""
        _partial(self.file(top)).unlink(missing_ok=True)
        now = read(self.file(top))
        content, collides = self.reversal(now)
        if collides:
            save_copy(self.file(top), saved / self.saved_name)
        if content == now:
            return
        try:
            self.reversed_by(top, content).carry_out(top)
        except OSError as error:
            if error.errno != errno.ENOSPC or content is None:
                raise
            self.file(top).write_bytes(content)  # On a full disk, only the file's own blocks are to be had.

    @property
    def is_outside(self) -> bool:
        """Whether the file belongs to the project around the environment."""
        return self.path.startswith("../") or Path(self.path).is_absolute()

    @property
    def saved_name(self) -> str:
        return Path(self.path).name if self.is_outside else self.path


def plan_edit(top: Path, path: str, content: bytes | None) -> Edit:
    """Return the edit that gives a file this content."""
    file = Path(os.path.normpath(top / path))
    before = read(file)
    return Edit(
        path=path, before=before, after=content, before_time=None if before is None else file.stat().st_mtime_ns
    )


def read(path: Path) -> bytes | None:
    """Read a file, if there is one."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def save_copy(file: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(file, copy)


def _write(path: Path, content: bytes | None, time: int | None) -> None:
    """Replace a file in one step. A link to it stays a link, and it keeps its permissions."""
    for bytecode in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):  # Python tells its age only to the second.
        bytecode.unlink(missing_ok=True)
    if content is None:
        path.unlink(missing_ok=True)
        if path.parent.name == RUNTIME:  # The one folder that is ours goes with its last file.
            for folder in (path.with_name("__pycache__"), path.parent):
                with contextlib.suppress(OSError):
                    folder.rmdir()
        return
    if path.parent.name == RUNTIME:
        path.parent.mkdir(exist_ok=True)
    path = path.resolve()
    partial = _partial(path)
    try:
        partial.touch(0o600 if path.exists() else 0o666)  # The file may hold a secret.
        partial.write_bytes(content)
        if path.exists():
            shutil.copymode(path, partial)
        if time is not None:
            os.utime(partial, ns=(time, time))
        rename_patiently(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _partial(path: Path) -> Path:
    return path.resolve().with_name(f".{path.name}.partial")


def _is_toml(content: bytes) -> bool:
    try:
        tomli.loads(decode(content))
    except tomli.TOMLDecodeError:
        return False
    return True
