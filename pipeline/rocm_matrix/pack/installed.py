"""Installed packages, and which of them to pack. Paths are POSIX strings, since they may lie in an image."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from email.parser import HeaderParser
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
from packaging.markers import UndefinedComparison
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from rocm_matrix.errors import UsageError, nearest
from rocm_matrix.matrix.catalog import Catalog

_PREFIX = re.compile(
    r"(.*?)(?:/lib(?:64)?/python[\d.]+t?|/Lib|(?<=/Python\d{3}))/(?:site|dist)-packages", re.IGNORECASE
)
#: Gigabytes that torch does not need, and that unpack themselves after the install, so that RECORD is no longer true.
_ONLY_ON_REQUEST = ("rocm-sdk-devel", "rocm-profiler")


class Refused(UsageError):
    """One package cannot be packed."""


class File(NamedTuple):
    """Where a file's bytes lie on this host."""

    path: Path
    executable: bool


class Files(Protocol):
    """The disk of this host, or of an image."""

    def find(self, path: str, site: str) -> File | None:
        """None if it is not there. Raises `Refused` if it leads out of what the packages in `site` may use."""

    def under(self, folder: str) -> Iterable[str]:
        """The files in a folder, at any depth."""


class Installed(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    version: str
    requires: tuple[str, ...]
    #: Its `.dist-info` or `.egg-info` folder.
    info: str

    @property
    def site(self) -> str:
        return posixpath.dirname(self.info)


def prefix_of(site: str) -> str:
    """The folder that holds the scripts and data of the packages in `site`. The root is the empty string."""
    found = _PREFIX.fullmatch(site)
    return found[1] if found else site


def read_text(files: Files, info: str, name: str) -> str | None:
    if not (file := files.find(f"{info}/{name}", posixpath.dirname(info))):
        return None
    with file.path.open("rb") as stream:
        data = stream.read((32 << 20) + 1)
    if len(data) > 32 << 20:
        raise Refused(f"{info}/{name} is too large to be a package's description. Reinstall the package.")
    return data.decode("utf-8", "replace")


def read_installed(files: Files, infos: Iterable[str]) -> dict[str, Installed]:
    """By canonical name. Of two with one name, the first is the one that imports."""
    found: dict[str, Installed] = {}
    for info in infos:
        try:
            text = read_text(files, info, "METADATA") or read_text(files, info, "PKG-INFO") or ""
        except Refused:  # Said again if it is to be packed.
            text = ""
        headers = HeaderParser().parsestr(text)
        name = canonicalize_name(str(headers.get("Name") or posixpath.basename(info).partition("-")[0]))
        requires = tuple(map(str, headers.get_all("Requires-Dist", [])))
        found.setdefault(
            name, Installed(name=name, version=str(headers.get("Version", "")), requires=requires, info=info)
        )
    return found


def choose(
    installed: Mapping[str, Installed], named: Sequence[str], markers: Mapping[str, str], catalog: Catalog, where: str
) -> tuple[list[Installed], list[str]]:
    """The packages named, or else the wheel set with numpy and all that they require; and notes on what is absent."""
    for wanted in map(canonicalize_name, named or ["torch"]):
        if wanted not in installed:
            hint = nearest(wanted, installed) if named and installed else "Name the environment that holds it."
            raise UsageError(f"{wanted} is not installed in {where}. {hint}")
    if named:
        return [installed[name] for name in dict.fromkeys(map(canonicalize_name, named))], []
    roots = (n for n in installed if n == "numpy" or (catalog.is_channel_package(n) and n not in _ONLY_ON_REQUEST))
    queue = [(name, "") for name in roots]
    seen, notes = set(queue), {}
    while queue:
        name, extra = queue.pop()
        for asked in _requirements(installed[name], {**markers, "extra": extra}):
            if (other := canonicalize_name(asked.name)) not in installed:
                notes[other] = f"{name} requires {other}, which is not installed"
                continue
            fresh = {(str(other), each) for each in ("", *asked.extras)} - seen
            seen |= fresh
            queue += fresh
    return [installed[name] for name in sorted({name for name, _ in seen})], sorted(notes.values())


def _requirements(package: Installed, markers: dict[str, str]) -> Iterable[Requirement]:
    for line in package.requires:
        try:
            asked = Requirement(line)
            if not asked.marker or asked.marker.evaluate(markers):
                yield asked
        except (InvalidRequirement, UndefinedComparison, InvalidVersion, KeyError):
            continue  # The line stays in the wheel, for the installer to judge.


def python_markers(python: str) -> dict[str, str]:
    return {"python_version": python, "python_full_version": f"{python}.0"}
