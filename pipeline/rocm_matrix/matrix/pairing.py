"""Which torchvision and torchaudio belong to a torch."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from packaging.version import Version

from rocm_matrix.matrix.versions import series, within

COMPANIONS = ("torchvision", "torchaudio")


class PairingFacts(Protocol):
    """The part of the catalog that says which versions belong together."""

    @property
    def avoid(self) -> Sequence[str]: ...
    @property
    def known_sets(self) -> Sequence[Mapping[str, str]]: ...
    @property
    def pairing(self) -> Mapping[str, Mapping[str, Sequence[str]]]: ...
    @property
    def optional_from(self) -> Mapping[str, str]: ...


class Partners(NamedTuple):
    #: Best first.
    versions: list[str]
    #: Whether they were paired by rank, because the catalog does not know this torch.
    guessed: bool = False


def partners(
    catalog: PairingFacts, torch: str, name: str, offered: Collection[str], torches: Collection[str]
) -> Partners:
    """Return the versions of a companion to try. `offered` and `torches` are the versions that one build has."""
    usable = [version for version in offered if f"{name}=={version}" not in catalog.avoid]
    usable.sort(key=_finals_first, reverse=True)
    paired = _paired_by_catalog(catalog, torch, name, usable)
    if paired or _catalog_decides(catalog, torch):
        return Partners(paired)
    return Partners(_paired_by_rank(catalog, torch, name, usable, torches), guessed=True)


def is_paired(catalog: PairingFacts, torch: str, name: str, version: str) -> bool | None:
    """Return whether a companion's version belongs to a torch, or None where only an import can tell."""
    if _paired_by_catalog(catalog, torch, name, [version]):
        return True
    if _catalog_decides(catalog, torch):
        return False
    return None


def is_optional(catalog: PairingFacts, torch: str, name: str) -> bool:
    """Return whether a set with this torch is whole without the companion."""
    first_series = catalog.optional_from.get(name)
    return first_series is not None and Version(series(torch)) >= Version(first_series)


def _catalog_decides(catalog: PairingFacts, torch: str) -> bool:
    """The table describes releases. torch's main branch may be built with any companion."""
    return series(torch) in catalog.pairing and not Version(torch).is_prerelease


def _finals_first(version: str) -> tuple[bool, Version]:
    parsed = Version(version)
    return not parsed.is_prerelease, parsed


def _paired_by_catalog(catalog: PairingFacts, torch: str, name: str, versions: list[str]) -> list[str]:
    """Return those of `versions` that the catalog pairs with a torch: known sets first, then by the table."""
    paired = []
    for known_set in catalog.known_sets:
        if known_set["torch"] == torch and known_set[name] in versions:
            paired.append(known_set[name])

    # A source build's companions often repeat its tag.
    same_tag_first = sorted(versions, key=lambda version: Version(version).local != Version(torch).local)
    for specifier in catalog.pairing.get(series(torch), {}).get(name, ()):
        paired += [version for version in same_tag_first if within(Version(version).base_version, specifier)]
    return list(dict.fromkeys(paired))


def _paired_by_rank(
    catalog: PairingFacts, torch: str, name: str, versions: list[str], torches: Collection[str]
) -> list[str]:
    """Among what no other torch has claimed, give the newest companion to the newest torch, and so on."""
    claimed: set[str] = set()
    unpaired_series = {series(torch)}
    for other in torches:
        paired = _paired_by_catalog(catalog, other, name, versions)
        if not paired:
            unpaired_series.add(series(other))
        elif name == "torchvision":
            claimed.update(paired)
        else:  # One torchaudio serves several torch series, so a torch claims only its best.
            claimed.add(paired[0])

    free = sorted(set(versions) - claimed, key=Version, reverse=True)
    position = sorted(unpaired_series, key=Version, reverse=True).index(series(torch))
    if position < len(free):
        return [free[position]]
    if name == "torchaudio" and versions:
        return [max(versions, key=Version)]
    return []
