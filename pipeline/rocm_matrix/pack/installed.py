"""Which installed packages to pack, and the name and the members of each one's wheel.

Paths are POSIX strings, since they may be in an image.
"""

from __future__ import annotations

import csv
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.platforms import applicable_requirements
from rocm_matrix.util.errors import UsageError, nearest
from rocm_matrix.wheels.installed import InstalledPackage, RecordEntry, parse_package, parse_record

_SITE_PACKAGES = re.compile(
    r"(?P<prefix>.*?)(?:/lib(?:64)?/python[\d.]+t?|/Lib|(?<=/Python\d{3}))/(?:site|dist)-packages", re.IGNORECASE
)
#: Gigabytes that torch does not need, and that unpack themselves after the install, so that RECORD is no longer true.
_ONLY_ON_REQUEST = ("rocm-sdk-devel", "rocm-profiler")
_LONGEST_DESCRIPTION = 32 << 20
#: What installers add to `.dist-info`, and what would no longer be true.
_INSTALLER_FILE = re.compile(r"INSTALLER|REQUESTED|RECORD(?:\.jws|\.p7s)?|direct_url\.json|uv_\w+\.json")
_LAUNCHER_SUFFIX = re.compile(r"(?:\.exe|-script\.pyw?)\Z")
_SCRIPT = re.compile(r"(?:bin|Scripts)/([^/]+)")
_HEADER = re.compile(r"[Ii]nclude/(?:site/)?python[\d.]+t?/[^/]+/(.+)")
_WINDOWS_DRIVE = re.compile(r"[A-Za-z]:/")


class CannotPack(UsageError):
    """One package cannot be packed."""


class File(NamedTuple):
    """Where a file's bytes are on this host."""

    path: Path
    executable: bool


class FileSystem(Protocol):
    """The disk of this host, or of an image."""

    def find(self, path: str, site: str) -> File | None:
        """Find a regular file. Raise `CannotPack` if the path leads out of what the packages in `site` may use."""

    def under(self, folder: str) -> Iterable[str]:
        """List the files in a folder, at any depth."""


def prefix_of(site: str) -> str:
    """Give the folder that holds the scripts and data of the packages in `site`. The root is the empty string."""
    match = _SITE_PACKAGES.fullmatch(site)
    if match:
        return match["prefix"]
    return site


def read_info_file(files: FileSystem, info: str, name: str) -> str:
    """Read a file of a `.dist-info` folder. A missing file is empty."""
    file = files.find(f"{info}/{name}", posixpath.dirname(info))
    if not file:
        return ""
    if file.path.stat().st_size > _LONGEST_DESCRIPTION:
        raise CannotPack(f"{info}/{name} is too large to be a package's description. Reinstall the package.")
    return file.path.read_bytes().decode("utf-8", "replace")


def read_installed(files: FileSystem, info_folders: Iterable[str]) -> dict[str, InstalledPackage]:
    """Read the packages, by canonical name. Of two with one name, the first is the one that imports."""
    packages: dict[str, InstalledPackage] = {}
    for info in info_folders:
        try:
            text = read_info_file(files, info, "METADATA") or read_info_file(files, info, "PKG-INFO")
        except CannotPack:  # The refusal comes again if the package is to be packed.
            text = ""
        package = parse_package(info, text)
        packages.setdefault(package.name, package)
    return packages


def choose_packages(
    installed: Mapping[str, InstalledPackage],
    named: Sequence[str],
    markers: Mapping[str, str],
    catalog: Catalog,
    where: str,
) -> tuple[list[InstalledPackage], list[str]]:
    """Choose the named packages, or else the wheel set with numpy and all that they require.

    The second result has a note for each requirement that is not installed.
    """
    names: list[str] = list(dict.fromkeys(canonicalize_name(name) for name in named))
    for name in names or ["torch"]:
        if name not in installed:
            hint = nearest(name, installed) if names and installed else "Name the environment that holds it."
            raise UsageError(f"{name} is not installed in {where}. {hint}")
    if names:
        return [installed[name] for name in names], []
    roots = [name for name in installed if _is_packed_by_default(name, catalog)]
    return _with_requirements(roots, installed, markers)


def _is_packed_by_default(name: str, catalog: Catalog) -> bool:
    return name == "numpy" or (catalog.is_channel_package(name) and name not in _ONLY_ON_REQUEST)


def _with_requirements(
    roots: list[str], installed: Mapping[str, InstalledPackage], markers: Mapping[str, str]
) -> tuple[list[InstalledPackage], list[str]]:
    pending = [(name, "") for name in roots]
    visited = set()
    notes = {}
    while pending:
        name, extra = pending.pop()
        if (name, extra) in visited:
            continue
        visited.add((name, extra))
        for requirement in applicable_requirements(installed[name].requires, markers, extra):
            required = canonicalize_name(requirement.name)
            if required in installed:
                pending += [(required, required_extra) for required_extra in ("", *requirement.extras)]
            else:
                notes[required] = f"{name} requires {required}, which is not installed"
    names = sorted({name for name, _ in visited})
    return [installed[name] for name in names], sorted(notes.values())


class Member(NamedTuple):
    #: In the wheel.
    name: str
    #: As installed.
    path: str
    #: As RECORD has it: `sha256=...`, or empty.
    digest: str

    @property
    def is_script(self) -> bool:
        return re.match(r"[^/]+\.data/scripts/", self.name) is not None


class WheelPlan(msgspec.Struct, frozen=True, kw_only=True):
    package: InstalledPackage
    filename: str
    members: tuple[Member, ...]


def plan_wheel(files: FileSystem, package: InstalledPackage) -> WheelPlan:
    """Plan the wheel that a package was installed from, or raise `CannotPack`."""
    record = read_info_file(files, package.info, "RECORD")
    wheel_file = read_info_file(files, package.info, "WHEEL")
    direct_url = read_info_file(files, package.info, "direct_url.json")
    if re.search(r'"editable"\s*:\s*true', direct_url) or re.search(r"^__editable__", record, re.MULTILINE):
        raise CannotPack(
            f"{package.name} is an editable install: its RECORD lists only a pointer to its source folder. "
            "Build a wheel there with `pip wheel --no-deps .`, or install it without -e."
        )
    if not record or not wheel_file:
        missing = "WHEEL" if record else "RECORD"
        raise CannotPack(
            f"{package.info} has no {missing}: {package.name} came from conda, the system or "
            "an editable `setup.py develop`, not from a wheel. Install it with pip or uv first."
        )
    launchers = _launcher_names(read_info_file(files, package.info, "entry_points.txt"))
    members = _members(package, record, launchers)
    return WheelPlan(package=package, filename=_filename(package, wheel_file), members=members)


def _members(package: InstalledPackage, record: str, launchers: set[str]) -> tuple[Member, ...]:
    members: dict[str, Member] = {}
    for path, digest in _read_record(package, record):
        if path.endswith(".pyc") and not digest:
            continue  # The installer's bytecode has no hash. A wheel's own has.
        name = _member_name(package, path, launchers)
        if name:
            members[name] = Member(name, path, digest)
    info = posixpath.basename(package.info)
    if f"{info}/METADATA" not in members or f"{info}/WHEEL" not in members:
        raise CannotPack(f"{package.info}/RECORD is incomplete: it lacks METADATA or WHEEL. Reinstall {package.name}.")
    # The wheel format asks for `.dist-info` last.
    return tuple(sorted(members.values(), key=lambda member: (member.name.startswith(f"{info}/"), member.name)))


def _read_record(package: InstalledPackage, record: str) -> list[RecordEntry]:
    """Return the entries with absolute paths."""
    try:
        entries = parse_record(record)
    except csv.Error as error:
        raise CannotPack(f"{package.info}/RECORD is damaged ({error}). Reinstall {package.name}.") from None
    absolute = []
    for path, digest in entries:
        whole = path if _WINDOWS_DRIVE.match(path) else posixpath.join(package.site, path)
        absolute.append(RecordEntry(posixpath.normpath(whole), digest))
    return absolute


def _launcher_names(entry_points: str) -> set[str]:
    """List the scripts that the next installer will write again, for its own Python."""
    names = set()
    section = ""
    for line in map(str.strip, entry_points.splitlines()):
        if line.startswith("["):
            section = line
        elif "=" in line and section in ("[console_scripts]", "[gui_scripts]"):
            names.add(line.partition("=")[0].strip())
    return names


def _member_name(package: InstalledPackage, path: str, launchers: set[str]) -> str | None:
    """Give an installed file's name in the wheel. None for a file that an installer made."""
    if posixpath.dirname(path) == package.info and _INSTALLER_FILE.fullmatch(posixpath.basename(path)):
        return None
    prefix = prefix_of(package.site)
    if not path.startswith(f"{prefix}/") or "\0" in path:
        raise CannotPack(f"{package.info}/RECORD names {path}, outside its environment. Reinstall {package.name}.")
    if path.startswith(f"{package.site}/"):
        return path.removeprefix(f"{package.site}/")
    data_folder = posixpath.basename(package.info).removesuffix(".dist-info") + ".data"
    relative = path.removeprefix(f"{prefix}/")
    script = _SCRIPT.fullmatch(relative)
    if script:
        if script[1] in launchers or _LAUNCHER_SUFFIX.sub("", script[1]) in launchers:
            return None
        return f"{data_folder}/scripts/{script[1]}"
    header = _HEADER.fullmatch(relative)
    if header:
        return f"{data_folder}/headers/{header[1]}"
    return f"{data_folder}/data/{relative}"


def _filename(package: InstalledPackage, wheel_file: str) -> str:
    """Name the wheel after the package and the tags in its WHEEL file."""
    refusal = f"{package.info} does not give a valid name, version, build and tag. Reinstall {package.name}."
    try:
        parts = [package.name.replace("-", "_"), str(Version(package.version))]
        build = re.search(r"^Build:[ \t]*(\S+)", wheel_file, re.MULTILINE)
        if build:
            parts.append(build[1])
        tags: set[Tag] = set()
        for text in re.findall(r"^Tag:[ \t]*(\S+)", wheel_file, re.MULTILINE):
            tags |= parse_tag(text)
        for field in ("interpreter", "abi", "platform"):
            values = {getattr(tag, field) for tag in tags}
            parts.append(".".join(sorted(values)))
        filename = "-".join(parts) + ".whl"
        parse_wheel_filename(filename)
    except ValueError:
        raise CannotPack(refusal) from None
    if not tags or not re.fullmatch(r"[\w.+!-]+", filename, re.ASCII):
        raise CannotPack(refusal)
    return filename
