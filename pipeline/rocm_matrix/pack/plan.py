"""From a package's RECORD to the name and the members of its wheel."""

from __future__ import annotations

import csv
import io
import posixpath
import re
from typing import NamedTuple

import msgspec
from packaging.tags import parse_tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from rocm_matrix.pack.installed import Files, Installed, Refused, prefix_of, read_text

#: What installers add to `.dist-info`, and what would no longer be true.
_NOT_THE_WHEELS = re.compile(r"INSTALLER|REQUESTED|RECORD(?:\.jws|\.p7s)?|direct_url\.json|uv_\w+\.json")
_LAUNCHER = re.compile(r"(?:\.exe|-script\.pyw?)\Z")


class Member(NamedTuple):
    #: In the wheel.
    name: str
    #: As installed.
    path: str
    #: As RECORD has it: `sha256=...`, or empty.
    digest: str


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    package: Installed
    filename: str
    members: tuple[Member, ...]


def plan_wheel(files: Files, package: Installed) -> Plan:
    record, wheel = (read_text(files, package.info, name) for name in ("RECORD", "WHEEL"))
    origin = read_text(files, package.info, "direct_url.json") or ""
    if re.search(r'"editable"\s*:\s*true', origin) or re.search(r"^__editable__", record or "", re.MULTILINE):
        raise Refused(
            f"{package.name} is an editable install: its RECORD lists only a pointer to its source folder. "
            "Build a wheel there with `pip wheel --no-deps .`, or install it without -e."
        )
    if not record or not wheel:
        raise Refused(
            f"{package.info} has no {'WHEEL' if record else 'RECORD'}: {package.name} came from conda, the system or "
            "an editable `setup.py develop`, not from a wheel. Install it with pip or uv first."
        )
    try:
        rows = [[*row, ""] for row in csv.reader(io.StringIO(record)) if row]
    except csv.Error as error:
        raise Refused(f"{package.info}/RECORD is damaged ({error}). Reinstall {package.name}.") from None
    launchers = _launchers(read_text(files, package.info, "entry_points.txt") or "")
    members: dict[str, Member] = {}
    for entry, digest, *_ in rows:
        entry = entry.replace("\\", "/")  # noqa: PLW2901
        path = posixpath.normpath(entry if re.match(r"[A-Za-z]:/", entry) else posixpath.join(package.site, entry))
        # The installer's bytecode has no hash; a wheel's own has.
        if (digest or not path.endswith(".pyc")) and (name := _member_name(package, path, launchers)):
            members[name] = Member(name, path, digest)
    info = posixpath.basename(package.info)
    if any(f"{info}/{name}" not in members for name in ("METADATA", "WHEEL")):
        raise Refused(f"{package.info}/RECORD is not whole: it lacks METADATA or WHEEL. Reinstall {package.name}.")
    # The wheel format asks for `.dist-info` last.
    ordered = sorted(members.values(), key=lambda member: (member.name.startswith(f"{info}/"), member.name))
    return Plan(package=package, filename=_filename(package, wheel), members=tuple(ordered))


def _launchers(entry_points: str) -> set[str]:
    """The scripts that the next installer will write anew, for its own Python."""
    sections = re.findall(r"^\s*\[(?:console|gui)_scripts\](.*?)(?=^\s*\[|\Z)", entry_points, re.MULTILINE | re.DOTALL)
    return {line.partition("=")[0].strip() for section in sections for line in section.splitlines() if "=" in line}


def _member_name(package: Installed, path: str, launchers: set[str]) -> str | None:
    """None for a file that an installer made."""
    if posixpath.dirname(path) == package.info and _NOT_THE_WHEELS.fullmatch(posixpath.basename(path)):
        return None
    prefix = prefix_of(package.site)
    if not path.startswith(f"{prefix}/") or "\0" in path:
        raise Refused(f"{package.info}/RECORD names {path}, outside its environment. Reinstall {package.name}.")
    if path.startswith(f"{package.site}/"):
        return path.removeprefix(f"{package.site}/")
    data = posixpath.basename(package.info).removesuffix(".dist-info") + ".data"
    inner = path.removeprefix(f"{prefix}/")
    if script := re.fullmatch(r"(?:bin|Scripts)/([^/]+)", inner):
        return None if {script[1], _LAUNCHER.sub("", script[1])} & launchers else f"{data}/scripts/{script[1]}"
    if header := re.fullmatch(r"[Ii]nclude/(?:site/)?python[\d.]+t?/[^/]+/(.+)", inner):
        return f"{data}/headers/{header[1]}"
    return f"{data}/data/{inner}"


def _filename(package: Installed, wheel: str) -> str:
    try:
        tags = [tag for line in re.findall(r"^Tag:[ \t]*(\S+)", wheel, re.MULTILINE) for tag in parse_tag(line)]
        parts = (".".join(sorted({getattr(tag, part) for tag in tags})) for part in ("interpreter", "abi", "platform"))
        build = re.findall(r"^Build:[ \t]*(\S+)", wheel, re.MULTILINE)[:1]
        filename = "-".join([package.name.replace("-", "_"), str(Version(package.version)), *build, *parts]) + ".whl"
        parse_wheel_filename(filename)
        if tags and re.fullmatch(r"[\w.+!-]+", filename, re.ASCII):
            return filename
    except ValueError:
        pass
    raise Refused(f"{package.info} does not give a valid name, version, build and tag. Reinstall {package.name}.")
