"""Installed packages, and which of them to pack. Paths are POSIX strings, since they may be in an image."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

from rocm_matrix.errors import UsageError, nearest
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.versions.markers import applicable_requirements

_SITE_PACKAGES = re.compile(
    r"(?P<prefix>.*?)(?:/lib(?:64)?/python[\d.]+t?|/Lib|(?<=/Python\d{3}))/(?:site|dist)-packages", re.IGNORECASE
)
#: Gigabytes that torch does not need, and that unpack themselves after the install, so that RECORD is no longer true.
_ONLY_ON_REQUEST = ("rocm-sdk-devel", "rocm-profiler")
_LONGEST_DESCRIPTION = 32 << 20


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


class InstalledPackage(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    version: str
    requires: tuple[str, ...]
    #: Its `.dist-info` or `.egg-info` folder.
    info: str

    @property
    def site(self) -> str:
        return posixpath.dirname(self.info)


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
        fields, _ = parse_email(text)
        name = canonicalize_name(fields.get("name") or posixpath.basename(info).partition("-")[0])
        requires = tuple(fields.get("requires_dist", ()))
        if name not in packages:
            packages[name] = InstalledPackage(
                name=name, version=fields.get("version", ""), requires=requires, info=info
            )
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
