"""From a package's RECORD to the name and the members of its wheel."""

from __future__ import annotations

import csv
import io
import posixpath
import re
from typing import NamedTuple

import msgspec
from packaging.tags import Tag, parse_tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from rocm_matrix.pack.installed import CannotPack, FileSystem, InstalledPackage, prefix_of, read_info_file

#: What installers add to `.dist-info`, and what would no longer be true.
_INSTALLER_FILE = re.compile(r"INSTALLER|REQUESTED|RECORD(?:\.jws|\.p7s)?|direct_url\.json|uv_\w+\.json")
_LAUNCHER_SUFFIX = re.compile(r"(?:\.exe|-script\.pyw?)\Z")
_SCRIPT = re.compile(r"(?:bin|Scripts)/([^/]+)")
_HEADER = re.compile(r"[Ii]nclude/(?:site/)?python[\d.]+t?/[^/]+/(.+)")
_WINDOWS_DRIVE = re.compile(r"[A-Za-z]:/")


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


def _read_record(package: InstalledPackage, record: str) -> list[tuple[str, str]]:
    """Give the absolute path and the digest of each entry."""
    try:
        rows = [row for row in csv.reader(io.StringIO(record)) if row]
    except csv.Error as error:
        raise CannotPack(f"{package.info}/RECORD is damaged ({error}). Reinstall {package.name}.") from None
    entries = []
    for row in rows:
        path = row[0].replace("\\", "/")
        if not _WINDOWS_DRIVE.match(path):
            path = posixpath.join(package.site, path)
        digest = row[1] if len(row) > 1 else ""
        entries.append((posixpath.normpath(path), digest))
    return entries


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
