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

import msgspec

from rocm_matrix.errors import UsageError
from rocm_matrix.files import file_digest
from rocm_matrix.pack.installed import File
from rocm_matrix.pack.plan import Member, Plan

_CHUNK = 1 << 19
_MOST_THREADS = 16
#: An installer's line for its own Python, or the shell preamble that stands for it where the path is long.
_SHEBANG = re.compile(
    rb"""#!"?(?:/|[A-Za-z]:\\)[^\n]*[/\\]python(?P<gui>w?)[\d.]*(?:\.exe)?"?(?=\s)"""
    rb"""|#!/bin/sh\n'''exec' [^\n]*python[^\n]*\n' '''"""
)
# Only a wheel with this comment is replaced: an original of the same name may be the only copy.
_MARK = b"packed by rocm-matrix"


class Packed(msgspec.Struct, frozen=True, kw_only=True):
    wheel: Path
    files: int
    #: Packed as they are now, which is not as they were installed.
    changed: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()


def write_wheels(jobs: Sequence[tuple[Plan, Mapping[str, File]]], out: Path) -> list[Packed]:
    """Each job has the files that were found, by installed path."""
    for plan, _ in jobs:
        if (path := out / plan.filename).exists() and not _was_packed(path):
            raise UsageError(f"--out: {path} is there already, and was not packed. Move it, or name another folder.")
    # Where two packages own one file, the later install won. That is no change by the user.
    recorded: dict[str, list[str]] = {}
    for plan, _ in jobs:
        for member in plan.members:
            recorded.setdefault(member.path, []).append(member.digest)
    stop = threading.Event()
    largest_first = sorted(jobs, key=lambda job: -sum(file.path.stat().st_size for file in job[1].values()))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        try:
            running = [pool.submit(_write_wheel, plan, found, recorded, out, stop) for plan, found in largest_first]
            return sorted((each.result() for each in as_completed(running)), key=lambda packed: packed.wheel.name)
        finally:
            stop.set()


def _write_wheel(
    plan: Plan, found: Mapping[str, File], recorded: Mapping[str, list[str]], out: Path, stop: threading.Event
) -> Packed:
    record, changed = io.StringIO(), []
    rows = csv.writer(record, lineterminator="\n")
    present = [member for member in plan.members if member.path in found]
    partial = out / f".{uuid.uuid4().hex[:8]}.partial"
    try:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
            wheel.comment = _MARK
            for member in present:
                file = found[member.path]
                digest = _add(wheel, member, file, stop)
                rows.writerow([member.name, f"sha256={_encoded(digest)}", wheel.getinfo(member.name).file_size])
                known = None if _is_script(member) else digest
                if not any(_is_as_recorded(file, each, known) for each in recorded[member.path]):
                    changed.append(member.name)
            own_name = f"{posixpath.basename(plan.package.info)}/RECORD"
            rows.writerow([own_name, "", ""])
            with wheel.open(own_name, "w") as target:
                target.write(record.getvalue().encode("utf-8"))
            _set_mode(wheel.getinfo(own_name), 0o644)
        partial.replace(out / plan.filename)
    finally:
        partial.unlink(missing_ok=True)
    missing = tuple(member.name for member in plan.members if member.path not in found)
    return Packed(wheel=out / plan.filename, files=len(present), changed=tuple(changed), missing=missing)


def _add(wheel: zipfile.ZipFile, member: Member, file: File, stop: threading.Event) -> bytes:
    digest = hashlib.sha256()
    with file.path.open("rb") as source:
        # A header that is written first must have room for the sizes. Deflate may grow its input a little.
        large = os.fstat(source.fileno()).st_size * 1.05 > zipfile.ZIP64_LIMIT
        with wheel.open(member.name, "w", force_zip64=large) as target:
            chunk = source.read(_CHUNK)
            if _is_script(member) and (line := _SHEBANG.match(chunk)):
                chunk = b"#!python" + (line["gui"] or b"") + chunk[line.end() :]
            while chunk:
                if stop.is_set():
                    raise CancelledError
                digest.update(chunk)
                target.write(chunk)
                chunk = source.read(_CHUNK)
    _set_mode(wheel.getinfo(member.name), 0o755 if file.executable or _is_script(member) else 0o644)
    return digest.digest()


def _set_mode(entry: zipfile.ZipInfo, mode: int) -> None:
    entry.create_system = 3  # Unix, or installers ignore the mode of a wheel that was packed on Windows.
    entry.external_attr = (stat.S_IFREG | mode) << 16


def _is_script(member: Member) -> bool:
    return bool(re.match(r"[^/]+\.data/scripts/", member.name))


def _is_as_recorded(file: File, recorded: str, sha256: bytes | None) -> bool:
    algorithm, _, expected = recorded.partition("=")
    if algorithm not in ("sha256", "sha384", "sha512"):
        return True  # There is nothing to compare with.
    digest = sha256 if sha256 and algorithm == "sha256" else bytes.fromhex(file_digest(file.path, algorithm))
    return expected.rstrip("=") in (_encoded(digest), digest.hex())


def _encoded(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode("ascii")


def _was_packed(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as wheel:
        return wheel.comment == _MARK
    return False
