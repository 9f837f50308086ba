"""ROCm release numbers. They compare as numbers: 10.0 comes after 7.14."""

from __future__ import annotations

import functools
import re

from packaging.specifiers import SpecifierSet

Release = tuple[int, int, int]
LATEST = "latest"

_RELEASE = re.compile(
    r"(?P<major>\d{1,3})(?:\.(?P<minor>\d{1,3}))?(?:\.(?P<patch>\d{1,3}))?(?:[-._ ]?rc[-._]?(?P<candidate>\d{1,4}))?",
    re.ASCII,
)


def parse_release(text: str) -> Release | None:
    """Return the release that a text names, or None. `7.2` is 7.2.0, and `10.1.0rc2` belongs to 10.1.0."""
    found = _RELEASE.fullmatch(text)
    if found is None:
        return None
    return int(found["major"]), int(found["minor"] or 0), int(found["patch"] or 0)


def parse_candidate(text: str) -> int | None:
    """Return the number of the release candidate that a text names: 2 for `10.1.0rc2`, and None for `10.1`."""
    found = _RELEASE.fullmatch(text)
    if found is None or found["candidate"] is None:
        return None
    return int(found["candidate"])


def full_name(release: Release) -> str:
    """Spell a release with all three numbers."""
    return ".".join(map(str, release))


def short_name(release: Release) -> str:
    """Spell a release as AMD's folders do, without a zero patch number."""
    return full_name(release).removesuffix(".0")


def canonical_name(rocm: str) -> str:
    """Spell a value of the `rocm` axis as cell ids do: `7.2`, `10.1rc2` or `latest`."""
    release = parse_release(rocm)
    if release is None:
        return rocm
    candidate = parse_candidate(rocm)
    if candidate is None:
        return short_name(release)
    return f"{short_name(release)}rc{candidate}"


def covers(pattern: str, rocm: str) -> bool:
    """Return whether a pattern's `rocm` value names a cell's. A release also names each of its candidates."""
    release = parse_release(pattern)
    if release is None:
        return pattern == rocm
    return release == parse_release(rocm) and parse_candidate(pattern) in (None, parse_candidate(rocm))


def release_within(rocm: str, specifier: str) -> bool:
    """Return whether a value of the `rocm` axis is in a range of releases. A candidate counts as its release."""
    release = parse_release(rocm)
    return release is not None and within(full_name(release), specifier)


@functools.cache
def within(version: str, specifier: str) -> bool:
    """Return whether a final version, such as a release or a Python version, is in a range."""
    return SpecifierSet(specifier).contains(version)
