"""Completing one torch file to a whole set, or finding what it lacks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocm_matrix.errors import BadWheels
from rocm_matrix.matrix.catalog import Catalog, Layout
from rocm_matrix.matrix.cell import LOCAL, REFERENCE, Cell, is_amd
from rocm_matrix.versions.markers import marker_environment
from rocm_matrix.versions.pairing import COMPANIONS, partners
from rocm_matrix.versions.pins import matches_pin, satisfies
from rocm_matrix.versions.tags import build_of, read_tag
from rocm_matrix.wheels.select.index import IndexFile, Listing
from rocm_matrix.wheels.select.metadata import Metadata

__all__ = ["Assembly", "Lacking", "Place", "WheelSet", "is_pinned", "satisfies"]

_WINDOWS_SDK = ("rocm", "rocm-sdk-core", "rocm-sdk-devel", "rocm-sdk-libraries-custom")


class Lacking(Exception):
    """What keeps a torch from having a whole set."""


class Place(msgspec.Struct, frozen=True):
    """A source, with its placeholders filled in."""

    listing: Listing
    layout: Layout
    family: str | None = None
    #: The release that a flat folder is named after; its files need not name one.
    release: str | None = None


class WheelSet(msgspec.Struct, frozen=True, kw_only=True):
    place: Place
    #: torch first.
    offers: tuple[IndexFile, ...]
    #: What the set needs from the user's index.
    requirements: tuple[str, ...]
    build_requirements: tuple[str, ...]
    guessed: bool
    notes: tuple[str, ...]


def is_pinned(cell: Cell, name: str, version: str) -> bool:
    return name not in cell.pins or matches_pin(version, cell.pins[name])


class Assembly:
    """One attempt at a set. Listings are consulted before metadata, which may cost a download."""

    def __init__(
        self, cell: Cell, catalog: Catalog, place: Place, torch: IndexFile, metadata: Callable[[IndexFile], Metadata]
    ) -> None:
        self._cell, self._catalog, self._place, self._metadata = cell, catalog, place, metadata
        self._listing, self._torch, self._build = place.listing, torch, read_tag(torch.version)
        self._markers = marker_environment(cell.os, cell.python)
        self._torch_suffices = cell.channel in (LOCAL, REFERENCE)
        self._is_only_local_build = cell.channel == LOCAL and len(place.listing.versions("torch")) == 1
        self._chosen = {"torch": torch}
        self._followed: set[tuple[str, str]] = set()
        self._requirements: list[str] = []
        self._notes: list[str] = []
        self._guessed = False

    def complete(self) -> WheelSet:
        candidates = {name: self._candidates(name) for name in COMPANIONS}
        self._add_device_wheel("torch")
        for name, offers in candidates.items():
            self._add_companion(name, offers)
        self._add_device_wheel("torchvision")
        for name in list(self._chosen):
            self._follow(name, self._device_extras() if name in ("torch", "torchvision") else ())
        self._add_undeclared()
        sdists = [offer for offer in self._chosen.values() if offer.tags is None]
        return WheelSet(
            place=self._place,
            offers=tuple(self._chosen.values()),
            requirements=tuple(dict.fromkeys(self._requirements)),
            build_requirements=tuple(need for offer in sdists for need in self._metadata(offer).build_requires),
            guessed=self._guessed,
            notes=tuple(self._notes),
        )

    def _of_this_build(self, name: str) -> dict[str, IndexFile]:
        return {
            version: offer
            for version, offer in self._listing.versions(name).items()
            if build_of(name, version).agrees_with(self._build) and is_pinned(self._cell, name, version)
        }

    def _candidates(self, name: str) -> list[IndexFile]:
        offered = self._of_this_build(name)
        if not self._torch_suffices and self._place.layout != "flat":  # Indexes also list untagged CPU builds.
            offered = {version: offer for version, offer in offered.items() if read_tag(version) == self._build}
        if name in self._cell.pins:
            versions = sorted(offered, key=Version, reverse=True)
        else:
            torches = [v for v in self._listing.versions("torch") if read_tag(v).agrees_with(self._build)]
            versions, guessed = partners(self._catalog, self._torch.version, name, offered, torches)
            if guessed and versions:
                self._guessed = True
                self._notes.append(f"{name} {versions[0]} is a guess: the catalog has no pairing for this torch.")
        if not versions and self._is_only_local_build and name not in self._cell.pins:
            # It was put there to go with this torch, so it is installed, and the tag decides.
            offered = self._listing.versions(name)
            versions = sorted(offered, key=Version, reverse=True)
        if not versions and (not self._torch_suffices or name in self._cell.pins):
            raise Lacking(f"no {name} {self._cell.pins.get(name, 'to go with it')}")
        if not versions and offered:
            self._notes.append(f"{name} is left out: {', '.join(offered)} does not go with this torch.")
        return [offered[version] for version in versions]

    def _add_companion(self, name: str, candidates: list[IndexFile]) -> None:
        for offer in candidates:
            needs = (need for need in self._needs(offer, "") if canonicalize_name(need.name) == "torch")
            if all(satisfies(self._torch.version, need.specifier) for need in needs):
                self._chosen[name] = offer
                return
        if candidates and (not self._torch_suffices or self._is_only_local_build or name in self._cell.pins):
            raise Lacking(f"no {name} that accepts this torch")
        if candidates:
            self._notes.append(f"{name} is left out: {candidates[0].version} requires another torch.")

    def _has_device_wheels(self) -> bool:
        if self._cell.channel == LOCAL:
            return bool(self._listing.listed(f"amd-torch-device-{self._cell.gfx}"))
        return self._place.layout == "multi-arch"

    def _device_extras(self) -> tuple[str, ...]:
        if not is_amd(self._cell.gfx):
            return ()
        return (f"device-{self._cell.gfx}", *(["device-all"] if self._cell.device_all else []))

    def _add_device_wheel(self, name: str) -> None:
        """Asked for by name: an installer takes an extra that does not exist with only a warning."""
        if self._has_device_wheels() and name in self._chosen:
            self._choose(Requirement(f"amd-{name}-device-{self._cell.gfx}=={self._chosen[name].version}"))

    def _add_undeclared(self) -> None:
        """What a set needs although its metadata may not say so."""
        gfx = self._cell.gfx
        if self._has_device_wheels():
            if not self._torch_suffices:
                self._require(Requirement(f"rocm-sdk-device-{gfx}"))
            shared = [f"amd-torch-device-{group}" for group in self._catalog.target(gfx).shared]
            if not self._chosen.keys() & shared:  # Attention kernels, which 7.14's extras leave out.
                listed = next((name for name in shared if self._torch.version in self._listing.versions(name)), None)
                if listed:
                    self._require(Requirement(f"{listed}=={self._torch.version}"))
        if self._place.layout == "flat" and self._cell.os == "windows" and any(map(self._listing.listed, _WINDOWS_SDK)):
            self._require(Requirement("rocm[libraries,devel]"))

    def _require(self, need: Requirement) -> None:
        name = canonicalize_name(need.name)
        if self._is_ours(name, need):
            self._choose(need)
            self._follow(name, map(canonicalize_name, need.extras))
        elif "triton" in name and self._cell.channel != REFERENCE:
            self._notes.append(f"torch asks for {need}, which its source lacks: Triton is left out.")
        else:
            need.marker = None  # It was judged for the cell already, with the extras that uv does not know.
            self._requirements.append(str(need))

    def _is_ours(self, name: str, need: Requirement) -> bool:
        """Whether a package must come from the cell's channel."""
        if self._cell.channel == REFERENCE:
            return name in self._chosen
        dispensable = "triton" in name and (self._cell.channel == LOCAL or self._cell.os == "windows")
        if name in self._catalog.mirrored_packages or dispensable:
            return any(satisfies(version, need.specifier) for version in self._listing.versions(name))
        return self._catalog.is_channel_package(name) or name.startswith(("rocm-", "amd-"))

    def _choose(self, need: Requirement) -> None:
        name = canonicalize_name(need.name)
        if name in self._chosen:
            if not satisfies(self._chosen[name].version, need.specifier):
                raise Lacking(f"{name} {self._chosen[name].version} conflicts with the requirement {need}")
            return
        # A pin with a whole tag is the builder's own word on what belongs together.
        exact = "+" in str(need.specifier) and name not in self._cell.pins
        offered = self._listing.versions(name) if exact else self._of_this_build(name)
        fitting = [version for version in offered if satisfies(version, need.specifier)]
        if not fitting:
            raise Lacking(f"no {name}{need.specifier}")
        self._chosen[name] = offered[max(fitting, key=lambda v: (build_of(name, v) == self._build, Version(v)))]

    def _follow(self, name: str, extras: Iterable[str]) -> None:
        for extra in ("", *extras):
            if (name, extra) not in self._followed:
                self._followed.add((name, extra))
                for need in self._needs(self._chosen[name], extra):
                    self._require(need)

    def _needs(self, offer: IndexFile, extra: str) -> Iterator[Requirement]:
        if offer.name == "rocm" and offer.tags is None:
            yield from (Requirement(f"{name}=={offer.version}") for name in self._sdk_packages(offer.version, extra))
            return
        for line in self._metadata(offer).requires:
            try:
                need = Requirement(line)
            except InvalidRequirement:
                raise BadWheels(f"{offer.filename} has an invalid requirement: {line}") from None
            if need.marker.evaluate(self._markers | {"extra": extra}) if need.marker else not extra:
                yield need

    def _sdk_packages(self, version: str, extra: str) -> list[str]:
        """What the `rocm` sdist stands for. Asking it would run its code, and its answer depends on the host's GPU."""
        if extra == "libraries":
            family = self._place.family or ("custom" if self._place.layout == "flat" else None)
            names = [canonicalize_name(f"rocm-sdk-libraries-{family}")] if family else ["rocm-sdk-libraries"]
            if self._cell.channel == LOCAL:
                families = (*self._catalog.target(self._cell.gfx).families, "custom")
                names += [canonicalize_name(f"rocm-sdk-libraries-{each}") for each in families]
            return [next((name for name in names if self._listing.listed(name)), names[0])]
        own = f"rocm-sdk-device-{self._cell.gfx}"
        if extra == "device-all":
            every = (f"rocm-sdk-device-{gfx}" for gfx in self._catalog.targets)
            return [own, *(name for name in every if version in self._listing.versions(name))]
        named = {"": "rocm-sdk-core", "device": own, "profiler": "rocm-profiler"}
        return [named.get(extra, f"rocm-sdk-{extra}")]
