"""Which wheels and requirements fit a cell's OS and Python, whatever this process runs on."""

from __future__ import annotations

import functools
import platform
import sys
from collections.abc import Iterable, Mapping

from packaging import tags
from packaging.markers import UndefinedComparison
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion

# The glibc assumed when locking for Linux from another OS; ROCm's own wheels need 2.28.
_PORTABLE_GLIBC = 28
_LINUX = {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}
_SYSTEMS = {
    "windows": {"os_name": "nt", "sys_platform": "win32", "platform_system": "Windows"},
    "macos": {"os_name": "posix", "sys_platform": "darwin", "platform_system": "Darwin"},
}


def host_os() -> str:
    """Return `linux`, `windows` or `macos`."""
    return {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")


def running_python() -> str:
    """Return this process's Python version, such as `3.12`."""
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def machine(os: str) -> str:
    """Return `platform.machine()` of a cell. ROCm is built for x86-64 alone; the reference cell also runs on ARM."""
    if os == "windows":
        return "AMD64"
    if os == host_os() and platform.machine() in ("aarch64", "arm64"):
        return "aarch64"
    return "x86_64"


def rank(wheel_tags: Iterable[tags.Tag], os: str, python: str) -> int | None:
    """Return how closely a wheel fits: lower is closer, and None is no fit."""
    ranks = _tag_ranks(os, python)
    return min((ranks[tag] for tag in wheel_tags if tag in ranks), default=None)


def fits(wheel_tags: Iterable[tags.Tag], os: str, python: str) -> bool:
    """Return whether a wheel can be installed on an OS and Python."""
    return rank(wheel_tags, os, python) is not None


def uv_platform(os: str) -> str | None:
    """Return the value of uv's `--python-platform`, or None for this host's own."""
    if os == host_os():
        return None
    if os == "windows":
        return "x86_64-pc-windows-msvc"
    return f"x86_64-manylinux_2_{_PORTABLE_GLIBC}"


@functools.cache
def _tag_ranks(os: str, python: str) -> dict[tags.Tag, int]:
    version = tuple(map(int, python.split(".")))
    interpreter = f"cp{python.replace('.', '')}"
    platforms = _platform_tags(os)
    closest_first = [
        *tags.cpython_tags(version, [interpreter], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]
    ranks: dict[tags.Tag, int] = {}
    for position, tag in enumerate(closest_first):
        ranks.setdefault(tag, position)
    return ranks


def _platform_tags(os: str) -> list[str]:
    if os == "windows":
        return ["win_amd64"]
    if os == host_os():
        return list(tags.platform_tags())
    modern = [f"manylinux_2_{minor}_x86_64" for minor in range(_PORTABLE_GLIBC, 4, -1)]
    return [*modern, "manylinux2014_x86_64", "manylinux2010_x86_64", "manylinux1_x86_64", "linux_x86_64"]


def marker_environment(os: str, python: str | None) -> dict[str, str]:
    """Return the marker variables of CPython on an OS. `python` is `3.12` or `3.12.4`; None means this process's."""
    environment = {
        **_SYSTEMS.get(os, _LINUX),
        "platform_machine": machine(os),
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
    }
    if python:
        major, minor, patch = [*python.split("."), "0", "0"][:3]
        environment["python_version"] = f"{major}.{minor}"
        environment["python_full_version"] = f"{major}.{minor}.{patch}"
        environment["implementation_version"] = f"{major}.{minor}.{patch}"
    return environment


def applies(requirement: Requirement, environment: Mapping[str, str], extra: str = "") -> bool:
    """Return whether a requirement holds in an environment when its package is installed with `extra`."""
    if requirement.marker is None:
        return True
    return requirement.marker.evaluate({**environment, "extra": extra})


def applicable_requirements(lines: Iterable[str], environment: Mapping[str, str], extra: str = "") -> list[Requirement]:
    """Return the `Requires-Dist` lines that apply. A malformed line is left out, for the installer to judge."""
    requirements = []
    for line in lines:
        try:
            requirement = Requirement(line)
            if applies(requirement, environment, extra):
                requirements.append(requirement)
        except (InvalidRequirement, UndefinedComparison, InvalidVersion, KeyError):
            continue
    return requirements
