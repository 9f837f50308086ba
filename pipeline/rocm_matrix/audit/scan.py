"""What a wheel or an installed package holds, whatever the target."""

from __future__ import annotations

import contextlib
import csv
import fnmatch
import functools
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from email.parser import HeaderParser
from importlib import metadata
from pathlib import Path
from typing import TypeVar

import filelock
import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocm_matrix.audit.kpack import Archive, read_archive
from rocm_matrix.audit.library import Library, read_library
from rocm_matrix.audit.source import DAMAGED, Source, Unreadable, open_member
from rocm_matrix.files import short_digest, write_atomically
from rocm_matrix.matrix.catalog import Table, read_facts

T = TypeVar("T")
#: Raise this whenever a scan of the same file would come out differently.
SCANNER = 1
_LIBRARY = re.compile(r"\.(?:so(?:\.\d[\w.]*)?|dll|pyd)\Z", re.IGNORECASE)
_KERNEL_DATA = re.compile(r"(?:^|/)(?:(?:rocblas|hipblaslt)/library|aotriton\.images)/")
_INSTALL_PREFIX = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")
_NO_PAYLOAD = re.compile(r"\.dist-info/|\.(?:py[ci]?|typed|md|txt)\Z|/\Z|^\.\./")


class Facts(Table, frozen=True):
    vendored: tuple[str, ...]
    cuda_packages: tuple[str, ...]
    harmless_packages: tuple[str, ...]


class Package(msgspec.Struct, frozen=True, kw_only=True):
    """Paths are as installed, relative to site-packages, so that the packages of a set overlay one another."""

    name: str
    version: str
    requires: tuple[str, ...] = ()
    libraries: dict[str, Library] = {}
    archives: dict[str, Archive] = {}
    kernel_data: tuple[str, ...] = ()
    #: Whether it holds anything but Python code and its own description.
    payload: bool = False
    #: Why its files could not be listed, and whether the file itself or this host is to blame.
    problem: str = ""
    damaged: bool = False


@functools.cache
def facts() -> Facts:
    return read_facts("device-code", Facts)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def library_name(path: str) -> str:
    """`torch_hip` for both libtorch_hip.so and torch_hip.dll."""
    return path.rpartition("/")[2].lower().removeprefix("lib").partition(".")[0]


def owner(path: str) -> str | None:
    """The package whose own device code a library would hold, for those whose code is audited."""
    top = path.partition("/")[0]
    return top if top in ("torch", "torchvision") and not matches(library_name(path), facts().vendored) else None


def scan_wheel(path: Path, scan_cache: Path) -> Package:
    """An sdist gives only its name and version."""
    if path.suffix == ".whl":
        name, version, *_ = [*path.stem.split("-"), ""]
    else:
        name, _, version = path.name.removesuffix(".tar.gz").removesuffix(".zip").rpartition("-")
    named = Package(name=canonicalize_name(name or path.name), version=version)
    if path.suffix != ".whl":
        return named
    try:
        return _remembered(path, scan_cache, Package, lambda source: _read_wheel(source, named, path.name))
    except OSError as error:
        return replace(named, problem=f"{path.name} cannot be read ({error.strerror or error})")


def _read_wheel(wheel: Source, named: Package, filename: str) -> Package:
    try:
        with zipfile.ZipFile(wheel.stream) as archive:
            members = {_INSTALL_PREFIX.sub("", each.filename): each for each in archive.infolist()}
        described = [each for name, each in members.items() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        if not described:
            raise Unreadable("it has no METADATA")
        source = open_member(wheel, described[0])
        headers = HeaderParser().parsestr(source.read(0, min(source.size, 1 << 20)).decode("utf-8", "replace"))
    except (Unreadable, zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        return replace(named, problem=f"{filename} is not a whole wheel ({error})", damaged=True)

    def read(name: str, reader: Callable[[Source], T]) -> T:
        return reader(open_member(wheel, members[name]))

    requires = tuple(map(str, headers.get_all("Requires-Dist", [])))
    return _with_files(replace(named, requires=requires, payload=_has_payload(members)), list(members), read, read)


def scan_installed(name: str, distribution: metadata.Distribution, scan_cache: Path, walked: set[Path]) -> Package:
    """Goes by the disk, not by RECORD: people add and delete kernel files by hand. Adds its folders to `walked`."""
    named = Package(name=name, version=distribution.version, requires=tuple(distribution.requires or ()))
    site = Path(str(distribution.locate_file("")))
    try:
        recorded = [row[0] for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()) if row]
    except (OSError, ValueError, csv.Error):
        recorded = []
    if name in ("torch", "torchvision") and not (site / name / "__init__.py").is_file():
        return replace(named, problem=f"the files of {name} are not in {site}, as after an editable install")
    tops = {path.partition("/")[0] for path in recorded if "/" in path} | {name}
    failures: list[OSError] = []
    files = [
        file.relative_to(site).as_posix()
        for top in sorted(tops)
        if top.isidentifier() and (site / top).is_dir()
        for file in _walk(site / top, walked, failures)
    ]

    def read(path: str, reader: Callable[[Source], T]) -> T:
        with _as_unreadable(), (site / path).open("rb") as stream:
            return reader(Source(stream, os.fstat(stream.fileno()).st_size))

    def remember(path: str, reader: Callable[[Source], T]) -> T:
        kind: type = Archive if path.endswith(".kpack") else Library
        with _as_unreadable():
            return _remembered(site / path, scan_cache, kind, reader)

    problem = f"{failures[0].filename} cannot be listed ({failures[0].strerror})" if failures else ""
    package = replace(named, payload=not recorded or _has_payload(recorded), problem=problem)
    return _with_files(package, files, read, remember)


@contextlib.contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None


def _walk(top: Path, walked: set[Path], failures: list[OSError]) -> Iterator[Path]:
    for folder, inner, files in os.walk(top, onerror=failures.append, followlinks=True):
        if (real := Path(folder).resolve()) in walked:
            inner.clear()
            continue
        walked.add(real)
        paths = (Path(folder, file) for file in files if not file.endswith((".py", ".pyc", ".h")))
        yield from filter(os.path.isfile, paths)


def _has_payload(paths: Iterable[str]) -> bool:
    return not all(_NO_PAYLOAD.search(path) for path in paths)


def _with_files(
    package: Package, paths: list[str], glance: Callable[..., Library], study: Callable[..., Library | Archive]
) -> Package:
    """`glance` and `study` apply a reader to a path: the first for headers, the second for whole files."""
    libraries: dict[str, Library] = {}
    archives: dict[str, Archive] = {}
    for path in paths:
        is_archive = path.endswith(".kpack")
        found: Library | Archive
        try:
            if is_archive and "torch" in path:  # The others hold the code of ROCm's own libraries.
                found = study(path, read_archive)
            elif _LIBRARY.search(path):
                found = study(path, read_library) if owner(path) else glance(path, _read_headers)
            else:
                continue
        except Unreadable as error:
            problem = str(error)
            found = Archive(problem=problem) if is_archive else Library(exec_stack=None, problem=problem)
        if isinstance(found, Archive):
            archives[path] = found
        else:
            libraries[path] = found
    data = tuple(path for path in paths if _KERNEL_DATA.search(path) and not path.endswith("/"))
    if broken := [path for path, each in (libraries | archives).items() if each.problem == DAMAGED]:
        package = replace(
            package, problem=f"{package.name} is not a whole wheel ({broken[0]}: {DAMAGED})", damaged=True
        )
    return replace(package, libraries=libraries, archives=archives, kernel_data=data)


def _read_headers(source: Source) -> Library:
    return read_library(source, code=False)


def _remembered(path: Path, scan_cache: Path, kind: type[T], read: Callable[[Source], T]) -> T:
    """Read a file once, however many cells and processes ask."""
    with path.open("rb") as stream, contextlib.ExitStack() as held:
        status = os.fstat(stream.fileno())
        key = short_digest(repr((str(path.absolute()), status.st_size, status.st_mtime_ns, SCANNER, facts().vendored)))
        note = scan_cache / f"{key}.msgpack"
        # A memo that is missing, damaged or read-only costs time and nothing else.
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
            scan_cache.mkdir(parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(scan_cache / f"{key}.lock"))
            return msgspec.msgpack.decode(note.read_bytes(), type=kind)
        found = read(Source(stream, status.st_size))
        with contextlib.suppress(OSError, UnicodeError):
            write_atomically(note, msgspec.msgpack.encode(found))
        return found
