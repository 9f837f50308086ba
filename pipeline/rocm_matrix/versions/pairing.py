"""Which torchvision and torchaudio belong to a torch."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from packaging.version import Version

from rocm_matrix.versions.release import within
from rocm_matrix.versions.tags import series

COMPANIONS = ("torchvision", "torchaudio")


class PairingFacts(Protocol):
    """The part of the catalog that says which versions belong together."""

    @property
    def avoid(self) -> Sequence[str]: ...
    @property
    def known_sets(self) -> Sequence[Mapping[str, str]]: ...
    @property
    def pairing(self) -> Mapping[str, Mapping[str, Sequence[str]]]: ...


class Partners(NamedTuple):
    #: Best first.
    versions: list[str]
    guessed: bool = False


def partners(
    catalog: PairingFacts, torch: str, name: str, offered: Collection[str], torches: Collection[str]
) -> Partners:
    """The versions of a companion to try. `offered` and `torches` are the versions that one build has."""
    usable = sorted((v for v in offered if f"{name}=={v}" not in catalog.avoid), key=_preference, reverse=True)
    paired = _paired(catalog, torch, name, usable)
    # The table describes releases. torch's main branch may be built with any companion.
    if paired or (series(torch) in catalog.pairing and not Version(torch).is_prerelease):
        return Partners(paired)
    return Partners(_by_rank(catalog, torch, name, usable, torches), guessed=True)


def is_paired(catalog: PairingFacts, torch: str, name: str, version: str) -> bool | None:
    """None where the catalog cannot tell, and only an import can."""
    if _paired(catalog, torch, name, [version]):
        return True
    return False if series(torch) in catalog.pairing and not Version(torch).is_prerelease else None


def _preference(version: str) -> tuple[bool, Version]:
    parsed = Version(version)
    return not parsed.is_prerelease, parsed


def _paired(catalog: PairingFacts, torch: str, name: str, versions: list[str]) -> list[str]:
    known = [each[name] for each in catalog.known_sets if each["torch"] == torch and each[name] in versions]
    # A source build's companions often repeat its tag.
    same_tag_first = sorted(versions, key=lambda version: Version(version).local != Version(torch).local)
    by_table = [
        version
        for specifier in catalog.pairing.get(series(torch), {}).get(name, ())
        for version in same_tag_first
        if within(Version(version).base_version, specifier)
    ]
    return list(dict.fromkeys(known + by_table))


def _by_rank(catalog: PairingFacts, torch: str, name: str, versions: list[str], torches: Collection[str]) -> list[str]:
    """Among what no other torch has claimed, the newest companion goes to the newest torch, and so on."""
    best = {other: _paired(catalog, other, name, versions) for other in torches}
    # One torchaudio serves several torch series; a torchvision serves one.
    claimed = {v for paired in best.values() for v in (paired if name == "torchvision" else paired[:1])}
    free = sorted((version for version in versions if version not in claimed), key=Version, reverse=True)
    unpaired = {series(other) for other in torches if not best[other]} | {series(torch)}
    place = sorted(unpaired, key=Version, reverse=True).index(series(torch))
    if name == "torchaudio" and place >= len(free):
        return sorted(versions, key=Version, reverse=True)[:1]
    return free[place : place + 1]
