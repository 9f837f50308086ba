"""Which wheels and requirements apply to a cell's OS and Python, whatever this process runs on."""

from __future__ import annotations

import functools
import platform
import sys
from collections.abc import Iterable

from packaging import tags

# The glibc assumed when locking for Linux from another OS; ROCm's own wheels need 2.28.
_PORTABLE_GLIBC = 28


def host_os() -> str:
    return {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")


def running_python() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def machine(os: str) -> str:
    """Return `platform.machine()` of a cell. ROCm is built for x86-64 alone; the reference cell also runs on ARM."""
    if os == "windows":
        return "AMD64"
    if os == host_os() and platform.machine() in ("aarch64", "arm64"):
        return "aarch64"
    return "x86_64"


def _platforms(os: str) -> list[str]:
    if os == "windows":
        return ["win_amd64"]
    if os == host_os():
        return list(tags.platform_tags())
    modern = [f"manylinux_2_{minor}_x86_64" for minor in range(_PORTABLE_GLIBC, 4, -1)]
    return [*modern, "manylinux2014_x86_64", "manylinux2010_x86_64", "manylinux1_x86_64", "linux_x86_64"]


@functools.cache
def _ranks(os: str, python: str) -> dict[tags.Tag, int]:
    version = tuple(map(int, python.split(".")))
    interpreter = f"cp{python.replace('.', '')}"
    supported = [
        *tags.cpython_tags(version, [interpreter], _platforms(os)),
        *tags.compatible_tags(version, interpreter, _platforms(os)),
    ]
    return {tag: rank for rank, tag in reversed(list(enumerate(supported)))}


def rank(wheel_tags: Iterable[tags.Tag], os: str, python: str) -> int | None:
    """Lower is a closer fit; None is no fit."""
    ranks = _ranks(os, python)
    return min((ranks[tag] for tag in wheel_tags if tag in ranks), default=None)


def fits(wheel_tags: Iterable[tags.Tag], os: str, python: str) -> bool:
    return rank(wheel_tags, os, python) is not None


def uv_platform(os: str) -> str | None:
    """The value of uv's `--python-platform`; None for this host's own."""
    if os == host_os():
        return None
    return "x86_64-pc-windows-msvc" if os == "windows" else f"x86_64-manylinux_2_{_PORTABLE_GLIBC}"
