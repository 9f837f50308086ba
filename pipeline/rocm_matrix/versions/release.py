"""ROCm release numbers. They compare as numbers: 10.0 comes after 7.14."""

from __future__ import annotations

import functools
import re

from packaging.specifiers import SpecifierSet

Release = tuple[int, int, int]
LATEST = "latest"

_RELEASE = re.compile(r"(\d{1,3})(?:\.(\d{1,3}))?(?:\.(\d{1,3}))?", re.ASCII)


def parse_release(text: str) -> Release | None:
    """`7.2` is 7.2.0. None for anything that is not a release number."""
    found = _RELEASE.fullmatch(text)
    return (int(found[1]), int(found[2] or 0), int(found[3] or 0)) if found else None


def full_name(release: Release) -> str:
    return ".".join(map(str, release))


def short_name(release: Release) -> str:
    """The spelling of AMD's folders and of cell ids, which drops a zero patch number."""
    return full_name(release).removesuffix(".0")


@functools.cache
def within(version: str, specifier: str) -> bool:
    return SpecifierSet(specifier).contains(version)
