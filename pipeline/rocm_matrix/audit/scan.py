"""Reading the files of a wheel or of an installed package into a `Package`."""

from __future__ import annotations

import contextlib
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol, TypeVar

import filelock
import msgspec
from msgspec.structs import replace
from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

from rocm_matrix.audit.byte_reader import ByteReader, Unreadable, open_member
from rocm_matrix.audit.kpack import Archive, read_archive, unreadable_archive
from rocm_matrix.audit.library import Library, read_library, read_library_headers, unreadable_library
from rocm_matrix.audit.package import WITH_DEVICE_CODE, Package, code_owner, name_patterns
from rocm_matrix.util.files import short_digest, write_atomically
from rocm_matrix.wheels.installed import InstalledPackage

T = TypeVar("T")
_LIBRARY = re.compile(r"\.(?:so(?:\.\d[\w.]*)?|dll|pyd)\Z", re.IGNORECASE)
_KERNEL_DATA = re.compile(r"(?:^|/)(?:(?:rocblas|hipblaslt)/library|aotriton\.images)/")
_INSTALL_PREFIX = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_NO_PAYLOAD = re.compile(r"\.dist-info/|\.(?:py[ci]?|typed|md|txt)\Z|/\Z|^\.\./")
_LONGEST_METADATA = 1 << 20
#: Raise this whenever a scan of the same file would come out differently.
_SCANNER_VERSION = 2


class _Files(Protocol):
    """The files of a package, by their path in site-packages."""

    def read(self, path: str, parse: Callable[[ByteReader], T], cache_as: type[T] | None = None) -> T:
        """Apply a parser to a file. Give `cache_as` where the result is costly enough to keep."""


class _WheelFiles:
    def __init__(self, wheel: ByteReader) -> None:
        self._wheel = wheel
        with zipfile.ZipFile(wheel.stream) as archive:
            self.members = {_INSTALL_PREFIX.sub("", member.filename): member for member in archive.infolist()}

    def read(self, path: str, parse: Callable[[ByteReader], T], cache_as: type[T] | None = None) -> T:
        # The result for the whole wheel is cached, so that for a member need not be.
        return parse(open_member(self._wheel, self.members[path]))


class _InstalledFiles:
    def __init__(self, site: Path, scan_cache: Path) -> None:
        self._site = site
        self._scan_cache = scan_cache

    def read(self, path: str, parse: Callable[[ByteReader], T], cache_as: type[T] | None = None) -> T:
        file = self._site / path
        try:
            if cache_as:
                return read_cached(file, self._scan_cache, cache_as, parse)
            with file.open("rb") as stream:
                return parse(ByteReader(stream, os.fstat(stream.fileno()).st_size))
        except OSError as error:
            raise Unreadable(error.strerror or str(error)) from None


def scan_wheel(path: Path, scan_cache: Path) -> Package:
    """Scan a wheel. An sdist gives only its name and version."""
    package = _package_from_filename(path)
    if path.suffix != ".whl":
        return package
    try:
        return read_cached(path, scan_cache, Package, lambda reader: _read_wheel(reader, package, path.name))
    except OSError as error:
        return replace(package, problem=f"{path.name} cannot be read ({error.strerror or error})")


def _package_from_filename(path: Path) -> Package:
    if path.suffix == ".whl":
        name, _, rest = path.stem.partition("-")
        version = rest.partition("-")[0]
    else:
        stem = path.name.removesuffix(".tar.gz").removesuffix(".zip")
        name, _, version = stem.rpartition("-")
    return Package(name=canonicalize_name(name or path.name), version=version)


def _read_wheel(wheel: ByteReader, package: Package, filename: str) -> Package:
    try:
        files = _WheelFiles(wheel)
        metadata_paths = [path for path in files.members if _METADATA.fullmatch(path)]
        if not metadata_paths:
            raise Unreadable("it has no METADATA")
        requires = files.read(metadata_paths[0], _read_requirements)
    except (Unreadable, zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        return replace(package, problem=f"{filename} is a damaged wheel ({error})", damaged=True)
    package = replace(package, requires=requires, payload=_has_payload(files.members))
    return _read_binaries(package, list(files.members), files)


def _read_requirements(reader: ByteReader) -> tuple[str, ...]:
    text = reader.read_up_to(0, _LONGEST_METADATA).decode("utf-8", "replace")
    fields, _ = parse_email(text)
    return tuple(fields.get("requires_dist", ()))


def scan_installed(distribution: InstalledPackage, scan_cache: Path, walked: set[Path]) -> Package:
    """Scan an installed package, leaving out the folders in `walked` and adding its own to them.

    It goes by the disk and not by RECORD, since people add and delete kernel files by hand.
    """
    name = distribution.name
    package = Package(name=name, version=distribution.version, requires=distribution.requires)
    site = Path(distribution.site)
    if name in WITH_DEVICE_CODE and not (site / name / "__init__.py").is_file():
        return replace(package, problem=f"the files of {name} are not in {site}, as after an editable install")
    recorded = distribution.recorded_paths()
    package = replace(package, payload=not recorded or _has_payload(recorded))
    top_folders = {path.partition("/")[0] for path in recorded if "/" in path}
    failures: list[OSError] = []
    paths = []
    for folder in sorted({name, *top_folders}):
        if folder.isidentifier() and (site / folder).is_dir():
            paths += [file.relative_to(site).as_posix() for file in _walk(site / folder, walked, failures)]
    if failures:
        package = replace(package, problem=f"{failures[0].filename} cannot be listed ({failures[0].strerror})")
    return _read_binaries(package, paths, _InstalledFiles(site, scan_cache))


def _walk(top: Path, walked: set[Path], failures: list[OSError]) -> Iterator[Path]:
    """List the files under a folder that could be binaries or kernel data."""
    for folder, subfolders, filenames in os.walk(top, onerror=failures.append, followlinks=True):
        real_folder = Path(folder).resolve()
        if real_folder in walked:
            subfolders.clear()
            continue
        walked.add(real_folder)
        for filename in filenames:
            if not filename.endswith((".py", ".pyc", ".h")) and Path(folder, filename).is_file():
                yield Path(folder, filename)


def _has_payload(paths: Iterable[str]) -> bool:
    return not all(_NO_PAYLOAD.search(path) for path in paths)


def _read_binaries(package: Package, paths: list[str], files: _Files) -> Package:
    """Return the package with its libraries, archives and kernel data."""
    libraries = {path: _read_library(path, files) for path in paths if _LIBRARY.search(path)}
    # The other archives hold the code of ROCm's own libraries.
    archives = {path: _read_archive(path, files) for path in paths if path.endswith(".kpack") and "torch" in path}
    kernel_data = tuple(path for path in paths if _KERNEL_DATA.search(path) and not path.endswith("/"))
    package = replace(package, libraries=libraries, archives=archives, kernel_data=kernel_data)
    binaries: dict[str, Library | Archive] = {**libraries, **archives}
    for path, binary in binaries.items():
        if binary.damaged:
            problem = f"{package.name} is a damaged wheel ({path}: {binary.problem})"
            return replace(package, problem=problem, damaged=True)
    return package


def _read_library(path: str, files: _Files) -> Library:
    try:
        if code_owner(path):
            return files.read(path, read_library, cache_as=Library)
        return files.read(path, read_library_headers)
    except Unreadable as error:
        return unreadable_library(error)


def _read_archive(path: str, files: _Files) -> Archive:
    try:
        return files.read(path, read_archive, cache_as=Archive)
    except Unreadable as error:
        return unreadable_archive(error)


def read_cached(path: Path, scan_cache: Path, kind: type[T], read: Callable[[ByteReader], T]) -> T:
    """Apply `read` to a file, or give its earlier result if the file has not changed since."""
    with path.open("rb") as stream, contextlib.ExitStack() as locks:
        status = os.fstat(stream.fileno())
        identity = (str(path.absolute()), status.st_size, status.st_mtime_ns)
        key = short_digest(repr((identity, _SCANNER_VERSION, name_patterns().vendored)))
        entry = scan_cache / f"{key}.msgpack"
        # A cache that is missing, damaged or read-only costs time and nothing else.
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
            scan_cache.mkdir(parents=True, exist_ok=True)
            locks.enter_context(filelock.FileLock(scan_cache / f"{key}.lock"))
            return msgspec.msgpack.decode(entry.read_bytes(), type=kind)
        result = read(ByteReader(stream, status.st_size))
        with contextlib.suppress(OSError, UnicodeError):
            write_atomically(entry, msgspec.msgpack.encode(result))
        return result
