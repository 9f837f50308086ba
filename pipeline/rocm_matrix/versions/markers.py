"""Environment markers, judged for a cell's OS and Python instead of this process's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from packaging.markers import UndefinedComparison
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion

from rocm_matrix.versions.platforms import machine

_LINUX = {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}
_SYSTEMS = {
    "windows": {"os_name": "nt", "sys_platform": "win32", "platform_system": "Windows"},
    "macos": {"os_name": "posix", "sys_platform": "darwin", "platform_system": "Darwin"},
}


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
