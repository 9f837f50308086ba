"""The packages in an environment's own site-packages, and the files that each one owns.

Paths are POSIX strings relative to the environment's top folder, so that they stay true if it is moved.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rocm_matrix.util.files import files_in, short_digest
from rocm_matrix.wheels.installed import Environment, InstalledPackage, packages_in
from rocm_matrix.wheels.verify import record_hash

_BYTECODE_FOLDER = "__pycache__"


class Distribution(NamedTuple):
    """One `.dist-info` or `.egg-info`. An interrupted install can leave two of one name."""

    name: str
    version: str
    requires: tuple[str, ...]
    info: str
    #: The files in its RECORD or, for a package that has none, its top-level modules and folders.
    paths: tuple[str, ...]
    has_record: bool
    #: The hashes in its RECORD, as `sha256=...`, by path.
    hashes: dict[str, str]

    @property
    def digest(self) -> str:
        """A short name for its files, which is the same for any install of one wheel."""
        site = posixpath.dirname(self.info)
        own = [path for path in self.hashes if path.startswith(f"{site}/") and not path.startswith(f"{self.info}/")]
        return short_digest(" ".join([self.version, *sorted(self.hashes[path] for path in own)]))


class Inventory:
    """What an environment holds at one moment, or a `folder` that is laid out like it."""

    def __init__(self, environment: Environment, folder: Path | None = None) -> None:
        self.top = environment.top
        sites = (self.relative(Path(environment.scheme[key])) for key in ("purelib", "platlib"))
        self.sites = tuple(dict.fromkeys(sites))
        self.top = folder or self.top
        self.distributions: list[Distribution] = []
        for site in self.sites:
            self.distributions += [_with_its_files(package, site) for package in packages_in([self.top / site])]

    def relative(self, path: Path) -> str:
        """Give a path from the top folder. A link within the environment, such as lib64, is resolved in its folder."""
        real_path = path.parent.resolve() / path.name
        if real_path.is_relative_to(self.top.resolve()):
            return real_path.relative_to(self.top.resolve()).as_posix()
        if path.is_relative_to(self.top):
            return path.relative_to(self.top).as_posix()
        if path.parent == self.top.parent:
            return f"../{path.name}"
        return path.as_posix()

    def versions(self) -> dict[str, str]:
        return {distribution.name: distribution.version for distribution in self.distributions}

    def is_whole(self, name: str) -> bool:
        """Say whether a package is installed just once, and has every file that it should have."""
        found = [distribution for distribution in self.distributions if distribution.name == name]
        if len(found) != 1:
            return False
        distribution = found[0]
        if not distribution.has_record:
            # Only an old-style install, or conda's, rightly has no RECORD.
            return distribution.info.endswith(".egg-info") or (self.top / "conda-meta").is_dir()
        return all(path.endswith(".pyc") or os.path.lexists(self.top / path) for path in distribution.paths)

    def removal(self, names: Collection[str]) -> Removal:
        return Removal(self, names)

    def foreign_files(self, paths: Iterable[str], installed: Iterable[Distribution], since: int | None) -> list[str]:
        """List the files at or under `paths` that the `installed` packages did not bring, or that were edited.

        Only files that were written from the time `since` on are read, or else those newer than their RECORD. That
        is quick, and it keeps the stale hashes of a repacked wheel from counting.
        """
        owners = {path: distribution for distribution in installed for path in (distribution.info, *distribution.paths)}

        def is_as_installed(path: str) -> bool:
            owner = owners.get(path)
            if owner is None:
                return any(str(folder) in owners for folder in PurePosixPath(path).parents)
            if not owner.hashes.get(path, "").startswith("sha256="):
                return True
            is_untouched = _written_at(self.top / path) < (since or _written_at(self.top / owner.info / "RECORD"))
            return is_untouched or record_hash(str(self.top / path)) == owner.hashes[path].rstrip("=")

        files = [file.relative_to(self.top).as_posix() for path in paths for file in files_in(self.top / path)]
        return sorted(file for file in files if not _is_bytecode(file) and not is_as_installed(file))


class Removal:
    """Which paths go when some packages go, and which the remaining packages still claim."""

    def __init__(self, inventory: Inventory, names: Collection[str]) -> None:
        self._inventory = inventory
        self._leaving = [distribution for distribution in inventory.distributions if distribution.name in names]
        self._claimed: set[str] = set()
        for distribution in inventory.distributions:
            if distribution.name not in names:
                self._claim([distribution.info, *distribution.paths])

    def _claim(self, paths: Iterable[str]) -> None:
        for path in paths:
            part = path
            while part and os.path.normcase(part) not in self._claimed:
                self._claimed.add(os.path.normcase(part))
                part = posixpath.dirname(part)

    def is_unclaimed_package_path(self, path: str) -> bool:
        """Say whether a path is inside site-packages, and no remaining package has a file at or under it."""
        is_in_site = any(path.startswith(f"{site}/") for site in self._inventory.sites)
        if not is_in_site or posixpath.basename(path) == _BYTECODE_FOLDER:
            return False
        return os.path.normcase(path) not in self._claimed

    def paths(self) -> set[str]:
        """List what to set aside. A folder goes whole where it can, with its bytecode and any files added by hand."""
        units = set()
        for distribution in self._leaving:
            for path in (distribution.info, *distribution.paths):
                if os.path.normcase(path) not in self._claimed:
                    units.add(self._largest_unit(path))
        top = self._inventory.top
        # A RECORD that names a folder outside site-packages, such as `bin`, is damaged.
        return {unit for unit in units if self.is_unclaimed_package_path(unit) or not (top / unit).is_dir()}

    def _largest_unit(self, path: str) -> str:
        parts = path.split("/")
        for length in range(1, len(parts)):
            folder = "/".join(parts[:length])
            if self.is_unclaimed_package_path(folder):
                return folder
        return path


def with_bytecode(top: Path, paths: Iterable[str]) -> set[str]:
    """Add the bytecode files that Python has written for the modules among `paths`."""
    found = set(paths)
    for path in list(found):
        if path.endswith(".py"):
            module = top / path
            for bytecode in (module.parent / _BYTECODE_FOLDER).glob(f"{module.stem}.*.pyc"):
                found.add(bytecode.relative_to(top).as_posix())
    return found


def _is_bytecode(path: str) -> bool:
    return f"/{_BYTECODE_FOLDER}/" in path and path.endswith(".pyc")


def _written_at(path: Path) -> int:
    status = path.lstat()
    return max(status.st_mtime_ns, status.st_ctime_ns)  # A file that was copied in may have kept its old time.


def _with_its_files(package: InstalledPackage, site: str) -> Distribution:
    entries = dict(package.record())
    has_record = bool(entries)
    if not has_record:
        modules = package.read("top_level.txt").split() or [package.name.replace("-", "_")]
        entries = dict.fromkeys([*modules, *(f"{module}.py" for module in modules)], "")
    paths = {posixpath.normpath(posixpath.join(site, entry)): digest for entry, digest in entries.items()}
    return Distribution(
        name=package.name,
        version=package.version,
        requires=package.requires,
        info=f"{site}/{posixpath.basename(package.info)}",
        paths=tuple(path for path in paths if _is_inside(path)),
        has_record=has_record,
        hashes={path: digest for path, digest in paths.items() if digest},
    )


def _is_inside(path: str) -> bool:
    return not path.startswith(("/", "../")) and path not in (".", "..") and ":" not in path
