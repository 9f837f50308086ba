"""ROCm release numbers, what a version's tag says of its build, and whether a version meets a pin.

Releases compare as numbers: 10.0 comes after 7.14. Pins follow PEP 440, with two differences. Pre-releases always
count, since most ROCm builds are such. And AMD's `.lw` mark is ignored on both sides: it is in the version of some
torch wheels, but not in `torch.__version__`, and not always in what their companions require.
"""

from __future__ import annotations

import datetime
import functools
import re
from typing import Literal, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

Release = tuple[int, int, int]
LATEST = "latest"
_RELEASE = re.compile(
    r"(?P<major>\d{1,3})(?:\.(?P<minor>\d{1,3}))?(?:\.(?P<patch>\d{1,3}))?(?:[-._ ]?rc[-._]?(?P<candidate>\d{1,4}))?",
    re.ASCII,
)
_LIGHTWEIGHT_MARK = re.compile(r"\.lw(?![a-z0-9])", re.IGNORECASE)
Stage = Literal["release", "nightly", "rc", "dev"]
#: `unknown` is a tag that names no platform: a source build, or PyPI's untagged wheels. Only the import can tell.
Platform = Literal["rocm", "cpu", "cuda", "xpu", "unknown"]
_ROCM = re.compile(
    r"(?:^|\.)(?P<dev>dev)?rocm(?P<major>\d{1,3})\.(?P<minor>\d{1,3})(?:\.(?P<patch>\d{1,3})(?!\d))?"
    r"(?:(?:a|rc)(?P<date>\d{8})|rc(?P<candidate>\d{1,4})|\.dev\d+\.(?P<commit>[0-9a-f]+))?(?:\.|$)"
)
_SDK_DATE = re.compile(r"(?:^|\.)rocmsdk(\d{8})(?:\.|$)")
_OTHER_PLATFORMS: dict[str, Platform] = {r"cpu": "cpu", r"cu\d+": "cuda", r"xpu": "xpu"}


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


class Build(NamedTuple):
    """One build of ROCm and the wheels made with it. Files of one build have equal values."""

    platform: Platform
    release: Release | None = None
    #: None where the tag does not tell: `rocmsdkDATE` marks both Windows releases and old nightlies.
    stage: Stage | None = None
    date: datetime.date | None = None
    #: The number of a release candidate, or the commit of a dev build.
    serial: str = ""

    def agrees_with(self, other: Build) -> bool:
        """Return whether two files may be of one build. A tag that names no platform agrees with any."""
        return self == other or "unknown" in (self.platform, other.platform)

    @property
    def candidate(self) -> int | None:
        """The number of a release candidate, or None for any other build."""
        if self.stage != "rc":
            return None
        return int(self.serial)


@functools.lru_cache(maxsize=1 << 14)
def read_tag(version: str) -> Build:
    """Return the build that a version of torch, a companion, triton or a device wheel belongs to. Never raises."""
    try:
        parsed = Version(version)
    except ValueError:
        return Build("unknown")
    local = parsed.local or ""
    rocm_tag = _ROCM.search(local)
    if rocm_tag:
        return _rocm_build(rocm_tag, parsed)
    sdk_tag = _SDK_DATE.search(local)
    if sdk_tag:
        return Build("rocm", date=_parse_date(sdk_tag[1]))
    for pattern, platform in _OTHER_PLATFORMS.items():
        if re.match(rf"{pattern}(?:\.|$)", local):
            return Build(platform)
    return Build("unknown")


def build_of(name: str, version: str) -> Build:
    """Return the build of any package. The SDK's packages have no tag, but the release as their version."""
    is_sdk = name == "rocm" or name.startswith(("rocm-sdk", "rocm-profiler"))
    if not is_sdk:
        return read_tag(version)
    # The SDK of the Windows releases 7.1.1 and 7.2 is `0.1.dev0` and `7.2.0.dev0`, which name no build.
    if version.endswith(".dev0"):
        return Build("unknown")
    return read_tag(f"0+rocm{version.replace('+', '.')}")


def _rocm_build(tag: re.Match[str], version: Version) -> Build:
    release = (int(tag["major"]), int(tag["minor"]), int(tag["patch"] or 0))
    if tag["dev"] or tag["commit"]:
        return Build("rocm", release, "dev", serial=tag["commit"] or "")
    if tag["date"]:  # In 2025 nightlies were spelled `rcDATE`.
        return Build("rocm", release, "nightly", _parse_date(tag["date"]))
    if tag["candidate"]:
        return Build("rocm", release, "rc", serial=tag["candidate"])
    # PyTorch dates its nightlies in the public version. AMD's release folders hold such dates too, with a patch number.
    public_date = _parse_date(str(version.dev))
    if public_date and tag["patch"] is None:
        return Build("rocm", release, "nightly", public_date)
    return Build("rocm", release, "release")


def _parse_date(digits: str) -> datetime.date | None:
    if len(digits) != 8:
        return None
    try:
        return datetime.date(int(digits[:4]), int(digits[4:6]), int(digits[6:]))
    except ValueError:
        return None


def series(version: str) -> str:
    """Return the first two numbers of a version: `2.9` for any build of torch 2.9."""
    return ".".join(re.split(r"[^0-9]+", version)[:2])


def imports_as(distribution: str, imported: str) -> bool:
    """Return whether a `torch.__version__` is that of a distribution's version."""
    try:
        expected = Version(without_lightweight_mark(distribution))
        actual = Version(without_lightweight_mark(imported))
    except InvalidVersion:
        return False
    if expected.local is None:  # PyPI's 2.11.0 calls itself 2.11.0+cu130.
        return expected == Version(actual.public)
    return expected == actual
