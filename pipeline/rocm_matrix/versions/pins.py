"""The one rule for whether a version meets a pin or a requirement.

The rule is PEP 440's, with two differences. Pre-releases always count, since most ROCm builds are such. And AMD's
`.lw` mark is ignored on both sides: it is in the version of some torch wheels, but not in `torch.__version__`, and
not always in what their companions require.
"""

from __future__ import annotations

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

_LIGHTWEIGHT_MARK = re.compile(r"\.lw(?![a-z0-9])", re.IGNORECASE)


def without_lightweight_mark(text: str) -> str:
    """Remove AMD's `.lw` from a version or a specifier."""
    return _LIGHTWEIGHT_MARK.sub("", text)


def satisfies(version: str, specifier: str | SpecifierSet) -> bool:
    """Return whether a version meets a specifier such as `>=2.9,<2.10`. Malformed text meets nothing."""
    try:
        candidate = Version(without_lightweight_mark(version))
        wanted = SpecifierSet(without_lightweight_mark(str(specifier)))
    except (InvalidVersion, InvalidSpecifier):
        return False
    return wanted.contains(candidate, prereleases=True)


def matches_pin(version: str, pin: str) -> bool:
    """Return whether a version is one that a matrix file's pin names: `2.9.1`, `2.9.*` or `2.9.1+rocm7.2.0`."""
    return satisfies(version, f"=={pin}")


def pins_exactly(specifier: SpecifierSet, version: str) -> bool:
    """Return whether a specifier asks for just this version, and not for a range that holds it."""
    for clause in specifier:
        is_exact = clause.operator == "==" and not clause.version.endswith(".*")
        if is_exact and matches_pin(version, clause.version):
            return True
    return False
