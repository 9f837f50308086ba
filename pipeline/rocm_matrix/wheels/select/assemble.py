"""Completing one torch file to a complete set, or finding what it lacks."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import LOCAL, REFERENCE, Cell, is_amd
from rocm_matrix.matrix.pairing import COMPANIONS, is_optional, partners
from rocm_matrix.matrix.platforms import applies, marker_environment
from rocm_matrix.matrix.versions import build_of, matches_pin, read_tag, satisfies
from rocm_matrix.util.errors import BadWheels
from rocm_matrix.wheels.select.index import IndexFile, Place
from rocm_matrix.wheels.select.metadata import Metadata

_WINDOWS_SDK = ("rocm", "rocm-sdk-core", "rocm-sdk-devel", "rocm-sdk-libraries-custom")
_HAVE_DEVICE_WHEELS = ("torch", "torchvision")


class Lacking(Exception):
    """What keeps a torch from having a complete set."""


class WheelSet(msgspec.Struct, frozen=True, kw_only=True):
    """The files that must come from the cell's channel."""

    place: Place
    #: torch first.
    files: tuple[IndexFile, ...]
    #: What the set needs from the user's index, to run and to build its sdist.
    requirements: tuple[str, ...]
    build_requirements: tuple[str, ...]
    #: Whether a companion was paired by rank.
    guessed: bool
    notes: tuple[str, ...]


def pins_allow(cell: Cell, name: str, version: str) -> bool:
    """Return whether a version of a package is open to a cell: it has no pin for it, or this version matches."""
    return name not in cell.pins or matches_pin(version, cell.pins[name])


class Assembly:
    """One attempt at a set. Listings are consulted before metadata, which may cost a download."""

    def __init__(
        self, cell: Cell, catalog: Catalog, place: Place, torch: IndexFile, metadata: Callable[[IndexFile], Metadata]
    ) -> None:
        self._cell = cell
        self._catalog = catalog
        self._place = place
        self._listing = place.listing
        self._metadata = metadata
        self._torch = torch
        self._build = read_tag(torch.version)
        self._markers = marker_environment(cell.os, cell.python)
        self._torch_suffices = cell.channel in (LOCAL, REFERENCE)
        self._is_only_local_build = cell.channel == LOCAL and len(place.listing.versions("torch")) == 1

        self._chosen = {"torch": torch}
        self._followed_extras: set[tuple[str, str]] = set()
        self._requirements: list[str] = []
        self._notes: list[str] = []
        self._guessed = False

    def complete(self) -> WheelSet:
        """Return the complete set, or raise Lacking."""
        candidates = {name: self._companion_candidates(name) for name in COMPANIONS}
        self._add_device_wheel("torch")
        for name in COMPANIONS:
            self._add_companion(name, candidates[name])
        self._add_device_wheel("torchvision")
        for name in list(self._chosen):
            self._follow_requirements(name, self._device_extras(name))
        self._add_undeclared()

        build_requirements: list[str] = []
        for file in self._chosen.values():
            if file.is_sdist:
                build_requirements += self._metadata(file).build_requires
        return WheelSet(
            place=self._place,
            files=tuple(self._chosen.values()),
            requirements=tuple(dict.fromkeys(self._requirements)),
            build_requirements=tuple(build_requirements),
            guessed=self._guessed,
            notes=tuple(self._notes),
        )

    def _of_this_build(self, name: str) -> dict[str, IndexFile]:
        return {
            version: file
            for version, file in self._listing.versions(name).items()
            if build_of(name, version).agrees_with(self._build) and pins_allow(self._cell, name, version)
        }

    def _may_leave_out(self, name: str) -> bool:
        if name in self._cell.pins:
            return False
        return self._torch_suffices or is_optional(self._catalog, self._torch.version, name)

    def _companion_candidates(self, name: str) -> list[IndexFile]:
        """Return the files of a companion that may go with this torch, best first, from the listing alone."""
        offered = self._of_this_build(name)
        if not self._torch_suffices and self._place.layout != "flat":  # Indexes also list untagged CPU builds.
            offered = {version: file for version, file in offered.items() if read_tag(version) == self._build}

        if name in self._cell.pins:
            versions = sorted(offered, key=Version, reverse=True)
        else:
            versions = self._paired_versions(name, list(offered))
            if not versions and self._is_only_local_build:
                # It was put there to go with this torch, so it is installed, and the tag decides.
                offered = self._listing.versions(name)
                versions = sorted(offered, key=Version, reverse=True)
        if versions:
            return [offered[version] for version in versions]

        if not self._may_leave_out(name):
            raise Lacking(f"no {name} {self._cell.pins.get(name, 'to go with it')}")
        if offered:
            self._notes.append(f"{name} is left out: {', '.join(offered)} does not go with this torch.")
        elif not self._torch_suffices:
            self._notes.append(f"{name} is left out: this build has none.")
        return []

    def _paired_versions(self, name: str, offered: list[str]) -> list[str]:
        torches = [version for version in self._listing.versions("torch") if read_tag(version).agrees_with(self._build)]
        paired = partners(self._catalog, self._torch.version, name, offered, torches)
        if paired.guessed and paired.versions:
            self._guessed = True
            self._notes.append(f"{name} {paired.versions[0]} is a guess: the catalog has no pairing for this torch.")
        return paired.versions

    def _add_companion(self, name: str, candidates: list[IndexFile]) -> None:
        """Choose the first candidate whose metadata accepts this torch."""
        if not candidates:
            return
        for file in candidates:
            if self._accepts_this_torch(file):
                self._chosen[name] = file
                return
        if self._is_only_local_build or not self._may_leave_out(name):
            raise Lacking(f"no {name} that accepts this torch")
        self._notes.append(f"{name} is left out: {candidates[0].version} requires another torch.")

    def _accepts_this_torch(self, file: IndexFile) -> bool:
        on_torch = [need for need in self._requirements_of(file, "") if canonicalize_name(need.name) == "torch"]
        return all(satisfies(self._torch.version, need.specifier) for need in on_torch)

    def _has_device_wheels(self) -> bool:
        if self._cell.channel == LOCAL:
            return bool(self._listing.listed(f"amd-torch-device-{self._cell.gfx}"))
        return self._place.layout == "multi-arch"

    def _device_extras(self, name: str) -> list[str]:
        if name not in _HAVE_DEVICE_WHEELS or not is_amd(self._cell.gfx):
            return []
        extras = [f"device-{self._cell.gfx}"]
        if self._cell.device_all:
            extras.append("device-all")
        return extras

    def _add_device_wheel(self, name: str) -> None:
        """Ask for a package's device wheel by name: an installer only warns of an extra that does not exist."""
        if self._has_device_wheels() and name in self._chosen:
            self._choose(Requirement(f"amd-{name}-device-{self._cell.gfx}=={self._chosen[name].version}"))

    def _add_undeclared(self) -> None:
        """Add what a set needs although its metadata may not say so."""
        if self._has_device_wheels():
            if not self._torch_suffices:
                self._require(Requirement(f"rocm-sdk-device-{self._cell.gfx}"))
            self._add_shared_device_wheel()
        is_windows_release = self._place.layout == "flat" and self._cell.os == "windows"
        if is_windows_release and any(map(self._listing.listed, _WINDOWS_SDK)):
            self._require(Requirement("rocm[libraries,devel]"))
        if "rocm" in self._chosen:
            self._follow_requirements("rocm", self._cell.sdk_extras)

    def _add_shared_device_wheel(self) -> None:
        """Add the attention kernels that several targets share, which 7.14's extras leave out."""
        names = [f"amd-torch-device-{group}" for group in self._catalog.target(self._cell.gfx).shared]
        if any(name in self._chosen for name in names):
            return
        for name in names:
            if self._torch.version in self._listing.versions(name):
                self._require(Requirement(f"{name}=={self._torch.version}"))
                return

    def _require(self, need: Requirement) -> None:
        """Meet a requirement from the channel, or leave it to the user's index."""
        name = canonicalize_name(need.name)
        if self._comes_from_channel(name, need):
            self._choose(need)
            self._follow_requirements(name, map(canonicalize_name, need.extras))
        elif "triton" in name and self._cell.channel != REFERENCE:
            self._notes.append(f"torch asks for {need}, which its source lacks: Triton is left out.")
        else:
            need.marker = None  # It was judged for the cell already, with the extras that uv does not know.
            self._requirements.append(str(need))

    def _comes_from_channel(self, name: str, need: Requirement) -> bool:
        if self._cell.channel == REFERENCE:
            return name in self._chosen
        is_dispensable = "triton" in name and (self._cell.channel == LOCAL or self._cell.os == "windows")
        if is_dispensable or name in self._catalog.mirrored_packages:
            return any(satisfies(version, need.specifier) for version in self._listing.versions(name))
        return self._catalog.is_channel_package(name) or name.startswith(("rocm-", "amd-"))

    def _choose(self, need: Requirement) -> None:
        """Choose the channel's best file for a requirement, unless the package has been chosen already."""
        name = canonicalize_name(need.name)
        if name in self._chosen:
            if not satisfies(self._chosen[name].version, need.specifier):
                raise Lacking(f"{name} {self._chosen[name].version} conflicts with the requirement {need}")
            return

        # A requirement with a whole tag is the builder's own word on what belongs together.
        if "+" in str(need.specifier) and name not in self._cell.pins:
            offered = self._listing.versions(name)
        else:
            offered = self._of_this_build(name)
        fitting = [version for version in offered if satisfies(version, need.specifier)]
        if not fitting:
            raise Lacking(f"no {name}{need.specifier}")

        def preference(version: str) -> tuple[bool, bool, Version]:
            is_spelled_alike = need.specifier.contains(version, prereleases=True)
            return build_of(name, version) == self._build, is_spelled_alike, Version(version)

        self._chosen[name] = offered[max(fitting, key=preference)]

    def _follow_requirements(self, name: str, extras: Iterable[str]) -> None:
        for extra in ("", *extras):
            if (name, extra) in self._followed_extras:
                continue
            self._followed_extras.add((name, extra))
            for need in self._requirements_of(self._chosen[name], extra):
                self._require(need)

    def _requirements_of(self, file: IndexFile, extra: str) -> list[Requirement]:
        """Return what a file requires of this cell when it is installed with an extra."""
        if file.name == "rocm" and file.is_sdist:
            names = sdk_packages(file.version, extra, self._cell, self._catalog, self._place)
            return [Requirement(f"{name}=={file.version}") for name in names]

        requirements = []
        for line in self._metadata(file).requires:
            try:
                need = Requirement(line)
            except InvalidRequirement:
                raise BadWheels(f"{file.filename} has an invalid requirement: {line}") from None
            came_without_extra = bool(extra) and need.marker is None
            if not came_without_extra and applies(need, self._markers, extra):
                requirements.append(need)
        return requirements


def sdk_packages(version: str, extra: str, cell: Cell, catalog: Catalog, place: Place) -> list[str]:
    """Return the packages that one extra of `rocm` requires. The empty extra is the sdist itself."""
    own_device = f"rocm-sdk-device-{cell.gfx}"
    if extra == "libraries":
        return [_libraries_package(cell, catalog, place)]
    if extra == "device-all":
        devices = [f"rocm-sdk-device-{gfx}" for gfx in catalog.targets]
        published = [name for name in devices if version in place.listing.versions(name)]
        return [own_device, *published]
    special_names = {"": "rocm-sdk-core", "device": own_device, "profiler": "rocm-profiler"}
    return [special_names.get(extra, f"rocm-sdk-{extra}")]


def _libraries_package(cell: Cell, catalog: Catalog, place: Place) -> str:
    """Return the first name for the libraries that the place lists, or else the one that it should list."""
    if place.family:
        names = [f"rocm-sdk-libraries-{place.family}"]
    elif place.layout == "flat":
        names = ["rocm-sdk-libraries-custom"]
    else:
        names = ["rocm-sdk-libraries"]
    if cell.channel == LOCAL:  # A folder does not say which layout its files come from.
        names += [f"rocm-sdk-libraries-{family}" for family in (*catalog.target(cell.gfx).families, "custom")]

    for name in map(canonicalize_name, names):
        if place.listing.listed(name):
            return name
    return canonicalize_name(names[0])
