"""Writing wheels, as streams and several at a time."""

from __future__ import annotations

import base64
import contextlib
import csv
import hashlib
import io
import os
import posixpath
import re
import stat
import threading
import uuid
import zipfile
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

import msgspec

from rocm_matrix.pack.installed import File, Member, WheelPlan
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import file_digest

_CHUNK = 1 << 19
_MOST_THREADS = 16
_ZIP_UNIX = 3
#: An installer's line for its own Python, or the shell preamble that stands for it where the path is long.
_SHEBANG = re.compile(
    rb"""#!"?(?:/|[A-Za-z]:\\)[^\n]*[/\\]python(?P<gui>w?)[\d.]*(?:\.exe)?"?(?=\s)"""
    rb"""|#!/bin/sh\n'''exec' [^\n]*python[^\n]*\n' '''"""
)
# Only a wheel with this comment is replaced: an original of the same name may be the only copy.
_COMMENT = b"packed by rocm-matrix"


class WheelContent(NamedTuple):
    plan: WheelPlan
    #: The members that are still there, by installed path.
    files: Mapping[str, File]

    @property
    def size(self) -> int:
        return sum(file.path.stat().st_size for file in self.files.values())


class PackedWheel(msgspec.Struct, frozen=True, kw_only=True):
    wheel: Path
    files: int
    #: Packed as they are now, which is not as they were installed.
    changed: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()


def write_wheels(contents: Sequence[WheelContent], out: Path) -> list[PackedWheel]:
    """Write each wheel into `out`, the largest first."""
    # Where two packages own one file, the later install won. That is no change by the user, so either digest counts.
    digests_by_path: dict[str, list[str]] = {}
    for content in contents:
        path = out / content.plan.filename
        if path.exists() and not _was_packed(path):
            raise UsageError(f"--out: {path} is there already, and was not packed. Move it, or name another folder.")
        for member in content.plan.members:
            digests_by_path.setdefault(member.path, []).append(member.digest)
    largest_first = sorted(contents, key=lambda content: content.size, reverse=True)
    stop = threading.Event()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        try:
            futures = [pool.submit(_write_wheel, content, digests_by_path, out, stop) for content in largest_first]
            packed = [future.result() for future in as_completed(futures)]
        finally:
            stop.set()
    return sorted(packed, key=lambda result: result.wheel.name)


def _write_wheel(
    content: WheelContent, digests_by_path: Mapping[str, list[str]], out: Path, stop: threading.Event
) -> PackedWheel:
    plan = content.plan
    present = [member for member in plan.members if member.path in content.files]
    missing = [member.name for member in plan.members if member.path not in content.files]
    changed = []
    rows = []
    partial = out / f".{uuid.uuid4().hex[:8]}.partial"
    try:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
            wheel.comment = _COMMENT
            for member in present:
                file = content.files[member.path]
                sha256 = _add_member(wheel, member, file, stop)
                rows.append((member.name, f"sha256={_encode(sha256)}", str(wheel.getinfo(member.name).file_size)))
                # A script's first line was rewritten, so its digest in the wheel is not that of the installed file.
                installed_sha256 = None if member.is_script else sha256
                if not any(_is_as_recorded(file, digest, installed_sha256) for digest in digests_by_path[member.path]):
                    changed.append(member.name)
            _add_record(wheel, f"{posixpath.basename(plan.package.info)}/RECORD", rows)
        partial.replace(out / plan.filename)
    finally:
        partial.unlink(missing_ok=True)
    return PackedWheel(wheel=out / plan.filename, files=len(present), changed=tuple(changed), missing=tuple(missing))


def _add_member(wheel: zipfile.ZipFile, member: Member, file: File, stop: threading.Event) -> bytes:
    """Stream a file into the wheel, and give the sha256 of what was written."""
    digest = hashlib.sha256()
    # A header that is written first must have room for the sizes. Deflate may grow its input a little.
    is_large = file.path.stat().st_size * 1.05 > zipfile.ZIP64_LIMIT
    with file.path.open("rb") as source, wheel.open(member.name, "w", force_zip64=is_large) as target:
        chunk = source.read(_CHUNK)
        if member.is_script:
            chunk = _with_portable_shebang(chunk)
        while chunk:
            if stop.is_set():
                raise CancelledError
            digest.update(chunk)
            target.write(chunk)
            chunk = source.read(_CHUNK)
    _set_mode(wheel.getinfo(member.name), 0o755 if file.executable or member.is_script else 0o644)
    return digest.digest()


def _with_portable_shebang(script: bytes) -> bytes:
    """Undo an installer's rewrite of the first line: its own Python and, on Windows, its line ending."""
    shebang = _SHEBANG.match(script)
    if not shebang:
        return script
    arguments, newline, body = script[shebang.end() :].partition(b"\n")
    return b"#!python" + (shebang["gui"] or b"") + arguments.removesuffix(b"\r") + newline + body


def _add_record(wheel: zipfile.ZipFile, name: str, rows: list[tuple[str, str, str]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([*rows, (name, "", "")])
    with wheel.open(name, "w") as target:
        target.write(text.getvalue().encode("utf-8"))
    _set_mode(wheel.getinfo(name), 0o644)


def _set_mode(entry: zipfile.ZipInfo, mode: int) -> None:
    entry.create_system = _ZIP_UNIX  # Otherwise installers ignore the mode of a wheel that was packed on Windows.
    entry.external_attr = (stat.S_IFREG | mode) << 16


def _is_as_recorded(file: File, recorded: str, sha256: bytes | None) -> bool:
    """Say whether a file has the digest in RECORD. `sha256` saves reading the file again."""
    algorithm, _, expected = recorded.partition("=")
    if algorithm not in ("sha256", "sha384", "sha512"):
        return True  # There is nothing to compare with.
    actual = sha256
    if actual is None or algorithm != "sha256":
        actual = bytes.fromhex(file_digest(file.path, algorithm))
    return expected.rstrip("=") in (_encode(actual), actual.hex())


def _encode(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode("ascii")


def _was_packed(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as wheel:
        return wheel.comment == _COMMENT
    return False
