"""What a version's tag says about the build that it belongs to."""

from __future__ import annotations

import datetime
import functools
import re
from typing import Literal, NamedTuple

from packaging.version import InvalidVersion, Version

from rocm_matrix.versions.release import Release

Stage = Literal["release", "nightly", "rc", "dev"]
#: `unknown` is a tag that names no platform: a source build, or PyPI's untagged wheels. Only the import can tell.
Platform = Literal["rocm", "cpu", "cuda", "xpu", "unknown"]

_ROCM = re.compile(
    r"(?:^|\.)(?P<dev>dev)?rocm(?P<major>\d{1,3})\.(?P<minor>\d{1,3})(?:\.(?P<patch>\d{1,3})(?!\d))?"
    r"(?:(?:a|rc)(?P<date>\d{8})|rc(?P<candidate>\d{1,4})|\.dev\d+\.(?P<commit>[0-9a-f]+))?(?:\.|$)"
)
_SDK_DATE = re.compile(r"(?:^|\.)rocmsdk(\d{8})(?:\.|$)")
_OTHER: dict[str, Platform] = {r"cpu": "cpu", r"cu\d+": "cuda", r"xpu": "xpu"}


class Build(NamedTuple):
    """Files of one build have equal values."""

    platform: Platform
    release: Release | None = None
    #: None where the tag does not tell: `rocmsdkDATE` marks both Windows releases and old nightlies.
    stage: Stage | None = None
    date: datetime.date | None = None
    #: The number of a release candidate, or the commit of a dev build.
    serial: str = ""

    def agrees_with(self, other: Build) -> bool:
        return self == other or "unknown" in (self.platform, other.platform)


@functools.lru_cache(maxsize=1 << 14)
def read_tag(version: str) -> Build:
    """The build of torch, a companion, triton or a device wheel. Never raises."""
    try:
        parsed = Version(version)
    except (InvalidVersion, ValueError):
        return Build("unknown")
    local = parsed.local or ""
    if found := _ROCM.search(local):
        return _rocm_build(found, parsed)
    if found := _SDK_DATE.search(local):
        return Build("rocm", date=_date(found[1]))
    for pattern, platform in _OTHER.items():
        if re.match(rf"{pattern}(?:\.|$)", local):
            return Build(platform)
    return Build("unknown")


def build_of(name: str, version: str) -> Build:
    """As `read_tag`, for any package: the SDK's packages have the release as their version."""
    if name != "rocm" and not name.startswith(("rocm-sdk", "rocm-profiler")):
        return read_tag(version)
    # The SDK of the Windows releases 7.1.1 and 7.2 is `0.1.dev0` and `7.2.0.dev0`, which name no build.
    return Build("unknown") if version.endswith(".dev0") else read_tag(f"0+rocm{version.replace('+', '.')}")


def _rocm_build(found: re.Match[str], version: Version) -> Build:
    release = (int(found["major"]), int(found["minor"]), int(found["patch"] or 0))
    if found["dev"] or found["commit"]:
        return Build("rocm", release, "dev", serial=found["commit"] or "")
    if found["date"]:  # In 2025 nightlies were spelled `rcDATE`.
        return Build("rocm", release, "nightly", _date(found["date"]))
    if found["candidate"]:
        return Build("rocm", release, "rc", serial=found["candidate"])
    # PyTorch dates its nightlies in the public version. AMD's release folders hold such dates too, with a patch number.
    if found["patch"] is None and (date := _date(str(version.dev))):
        return Build("rocm", release, "nightly", date)
    return Build("rocm", release, "release")


def _date(digits: str) -> datetime.date | None:
    try:
        return datetime.date(int(digits[:4]), int(digits[4:6]), int(digits[6:])) if len(digits) == 8 else None
    except ValueError:
        return None


def series(version: str) -> str:
    """`2.9` for any build of torch 2.9."""
    return ".".join(re.split(r"[^0-9]+", version)[:2])


def imports_as(distribution: str, imported: str) -> bool:
    """Whether `torch.__version__` is the one of this distribution version."""
    try:
        expected, actual = Version(distribution), Version(imported)
    except InvalidVersion:
        return False
    if expected.local is None:  # PyPI's 2.11.0 calls itself 2.11.0+cu130.
        return expected == Version(actual.public)
    # AMD's `.lw` mark is in the distribution's version only.
    return Version(str(expected).replace(".lw.", ".")) == Version(str(actual).replace(".lw.", "."))
