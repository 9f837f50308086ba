"""Comparing installed files with the wheels that they came from.

uv installs from its cache of unpacked wheels, mostly as hard links. So an edit in any venv, or damage to that cache,
would reach every later install under the wheel's own sha256. Each file is therefore read, and compared with the size
and CRC-32 in the directory of the hashed wheel. A wheel's RECORD would not do: repacked wheels have stale ones.
"""

from __future__ import annotations

import base64
import csv
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from zlib_ng import zlib_ng

from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import Point, is_amd
from rocm_matrix.matrix.pairing import COMPANIONS
from rocm_matrix.matrix.versions import imports_as, parse_release, read_tag
from rocm_matrix.results.lock import Lock
from rocm_matrix.util.files import file_digest
from rocm_matrix.util.threads import map_in_parallel, start
from rocm_matrix.wheels.fetch import Fetched
from rocm_matrix.wheels.installed import InstalledPackage, packages_in, parse_record
from rocm_matrix.wheels.net.archives import UNREADABLE

_CHUNK_BYTES = 1 << 18
#: Threads pay off only for files of this size; for smaller ones they would queue for Python's lock.
_LARGE_FILE_BYTES = 1 << 20
_MOST_THREADS = 8
_UTF8_NAME_FLAG = 0x800
_DATA_MEMBER = re.compile(r"[^/]+\.data/(?P<scheme>[^/]+)/(?P<path>.+)")
#: What an installer writes or rewrites itself.
_INSTALLERS_OWN = re.compile(
    r"[^/]+\.dist-info/(?:RECORD(?:\.\w+)?|INSTALLER|REQUESTED|direct_url\.json|uv_\w+\.json)|_virtualenv\.\w+|\.lock"
)


class Checksum(NamedTuple):
    size: int
    crc32: int


class Contents(NamedTuple):
    """What a set of files installs."""

    #: By installed path. Two wheels may ship the same path, and then either one's file is right.
    files: dict[str, set[Checksum]]
    #: The packages that are built from an sdist. Only their own RECORD can tell what they hold.
    sdists: list[str]
    #: The wheels whose directory cannot be read.
    unreadable: list[str]


class InstallFolders(NamedTuple):
    """Where an installer puts a wheel's files, as in `sysconfig.get_paths()`."""

    purelib: Path
    platlib: Path
    data: Path

    def list_files(self) -> set[str]:
        """Return the paths of all files and links in site-packages, except bytecode and what installers keep there."""
        found = set()
        for root in {self.purelib, self.platlib}:
            for folder, subfolders, names in os.walk(root):
                relative = folder.removeprefix(str(root)).replace(os.sep, "/").strip("/") or "."
                subfolders[:] = [name for name in subfolders if name != "__pycache__"]
                links = [name for name in subfolders if os.path.islink(f"{folder}{os.sep}{name}")]  # noqa: PTH114
                is_shallow = "/" not in relative  # Installers keep nothing deeper, and torch has most files there.
                for name in (*names, *links):
                    if not (is_shallow and _INSTALLERS_OWN.fullmatch(f"{relative}/{name}".removeprefix("./"))):
                        found.add(os.path.normcase(f"{folder}{os.sep}{name}"))
        return found


def checksum(path: str | Path) -> Checksum | None:
    """Return a file's size and CRC-32, or None if it cannot be read."""
    size = crc32 = 0
    try:
        # Without a file object, which costs more than reading most of torch's ten thousand headers.
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            while chunk := os.read(descriptor, _CHUNK_BYTES):
                size += len(chunk)
                crc32 = zlib_ng.crc32(chunk, crc32)  # Several times as fast as zlib's.
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return Checksum(size, crc32)


def wheel_contents(fetched: Fetched, folders: InstallFolders) -> Contents:
    """Return what installing the fetched files must put into the folders."""
    contents = Contents(files={}, sdists=[], unreadable=[])
    for file in fetched.lock.installed:
        if not file.filename.endswith(".whl"):
            contents.sdists.append(file.name)
            continue
        try:
            for path, member in _members(fetched.paths[file.url], folders):
                contents.files.setdefault(path, set()).add(member)
        except (*UNREADABLE, OSError):
            contents.unreadable.append(file.filename)
    return contents


def find_differences(contents: Contents, folders: InstallFolders, allowed: set[str]) -> list[str]:
    """Return the installed files that are missing or differ from their wheel's, and those that no wheel has.

    `allowed` are the other files that may be there, from `list_files`.
    """
    differing = start(lambda: _differing_files(contents.files))
    differences = list(contents.unreadable)

    built: dict[str, str] = {}
    for name in contents.sdists:
        try:
            built.update(_recorded_hashes(_installed_packages(folders)[name]))
        except (KeyError, OSError, ValueError, csv.Error):
            differences.append(f"{name}/RECORD")
    differences += [path for path, recorded in built.items() if record_hash(path) != recorded]

    differences += folders.list_files() - allowed - contents.files.keys() - built.keys()
    return sorted([*differences, *differing.result()])


def _differing_files(expected: dict[str, set[Checksum]]) -> list[str]:
    small = []
    large = []
    for path, choices in expected.items():
        if max(choices).size < _LARGE_FILE_BYTES:
            small.append(path)
        else:
            large.append(path)
    large.sort(key=lambda path: max(expected[path]), reverse=True)

    def differing(paths: Iterable[str]) -> list[str]:
        return [path for path in paths if checksum(path) not in expected[path]]

    groups = [small, *([path] for path in large)]
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    return [path for paths in map_in_parallel(differing, groups, threads) for path in paths]


def _members(wheel_path: Path, folders: InstallFolders) -> Iterator[tuple[str, Checksum]]:
    """Yield where each file of a wheel is installed, and its checksum. Scripts and headers are left out."""
    with zipfile.ZipFile(wheel_path) as wheel:
        members = wheel.infolist()
        root = folders.purelib
        if folders.platlib != folders.purelib and not _is_pure(wheel):
            root = folders.platlib
    schemes = {"purelib": folders.purelib, "platlib": folders.platlib, "data": folders.data}

    for member in members:
        name = member.filename
        if not name.isascii() and not member.flag_bits & _UTF8_NAME_FLAG:  # uv reads every name as UTF-8.
            name = name.encode("cp437").decode("utf-8", errors="replace")
        if member.is_dir() or _INSTALLERS_OWN.fullmatch(name):
            continue
        member_checksum = Checksum(member.file_size, member.CRC)
        in_data = _DATA_MEMBER.fullmatch(name)
        if in_data is None:
            yield _join(root, _on_disk(name)), member_checksum
        elif in_data["scheme"] in schemes:
            yield _join(schemes[in_data["scheme"]], _on_disk(in_data["path"])), member_checksum


def _is_pure(wheel: zipfile.ZipFile) -> bool:
    descriptions = [name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/WHEEL", name)]
    return any(b"root-is-purelib: true" in wheel.read(name).lower() for name in descriptions)


def _installed_packages(folders: InstallFolders) -> dict[str, InstalledPackage]:
    found = packages_in({folders.purelib, folders.platlib})
    return {package.name: package for package in found if package.info.endswith(".dist-info")}


def _recorded_hashes(package: InstalledPackage) -> dict[str, str]:
    """Return the hashes in a package's RECORD, by path. A RECORD that was cut raises ValueError."""
    info = Path(package.info)
    hashes = {}
    for path, digest in parse_record(package.read("RECORD")):
        if digest.startswith("sha256=") and not path.startswith("..") and not _INSTALLERS_OWN.fullmatch(path):
            hashes[_join(info.parent, _on_disk(path))] = digest.rstrip("=")
    if _join(info, "METADATA") not in hashes:
        raise ValueError(f"{info.name}/RECORD is incomplete")
    return hashes


def record_hash(path: str) -> str | None:
    """Return a file's hash as a RECORD writes it, or None if it cannot be read."""
    try:
        digest = bytes.fromhex(file_digest(Path(path)))
    except OSError:
        return None
    return "sha256=" + base64.urlsafe_b64encode(digest).decode("ascii").rstrip("=")


def _on_disk(name: str) -> str:
    """Return a member's name as Python must spell it, also in a locale that is not UTF-8."""
    return os.fsdecode(name.encode("utf-8"))


def _join(folder: str | Path, name: str) -> str:
    """Spell an installed path in one way. Python 3.10 does not normalize a whole path in Windows's long form."""
    return os.path.normcase(f"{folder}{os.sep}{os.path.normpath(name)}")


def lock_problems(point: Point, lock: Lock) -> Iterator[str]:
    """Say what is wrong with a lock's versions. It may come from another host or another day."""
    packages = lock.packages
    if "torch" not in packages:
        yield "the lock holds no torch"
        return
    version = packages["torch"]
    build = read_tag(version)
    if is_amd(point.gfx) and build.platform not in ("rocm", "unknown"):
        yield f"torch {version} is not a ROCm build"
    if build.release and parse_release(point.rocm) not in (None, build.release):
        yield f"torch {version} is not a build of ROCm {point.rocm}"
    for name in COMPANIONS:
        if name in packages and not read_tag(packages[name]).agrees_with(build):
            yield f"{name} {packages[name]} is of another build than torch {version}"


def metadata_problems(point: Point, lock: Lock, installed: Mapping[str, str], catalog: Catalog) -> Iterator[str]:
    """Say where the installed versions differ from the lock."""
    for file in lock.wheel_set:
        version = installed.get(file.name, "none")
        if not imports_as(file.version, version):
            yield f"the installed {file.name} ({version}) differs from the lock ({file.version})"
    for name in sorted(installed.keys() - lock.packages.keys()):
        if is_amd(point.gfx) and catalog.is_channel_package(name):
            yield f"{name} {installed[name]} is installed, which differs from the lock: it is not of this channel"
