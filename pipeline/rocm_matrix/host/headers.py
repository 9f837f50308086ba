"""Whether the host has the C++ standard headers, with which MIOpen compiles some kernels on first use.

Its compiler is clang, which takes them from MSVC on Windows, and from the newest GCC on Linux.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.host import programs, system
from rocm_matrix.results.host import Host

#: The header that MIOpen's kernels are most often reported to miss.
_HEADER = "type_traits"
_INCLUDE_VARIABLES = ("CPLUS_INCLUDE_PATH", "CPATH")
_GCC_PREFIXES = ("usr", "opt/rh/*/root/usr")
_VISUAL_STUDIO = "Microsoft Visual Studio"


def with_linux_headers(host: Host, root: Path, variables: Mapping[str, str]) -> Host:
    """Return the host with its newest GCC, and with whether that one's C++ headers are there."""
    if system.snapshot() and not system.exists(root / "usr/include"):
        return host
    # Ubuntu installs parts of a newer GCC without its headers, and clang then ignores those of the older one.
    start_files = _matches(root, (f"{prefix}/lib*/gcc/*/*/crtbegin.o" for prefix in _GCC_PREFIXES))
    majors = [path.parent.name.partition(".")[0] for path in start_files]
    gcc = max((int(major) for major in majors if major.isdecimal()), default=None)
    version = f"{gcc or ''}*"
    folders = [f"{prefix}/include/c++/{version}" for prefix in _GCC_PREFIXES]
    folders.append(f"usr/lib*/gcc/*/{version}/include/*++*")
    found = _matches(root, (f"{folder}/{_HEADER}" for folder in folders))
    return replace(host, gcc=gcc, cxx_headers=bool(found) or _is_named_by(variables, _INCLUDE_VARIABLES))


def has_msvc_headers(variables: Mapping[str, str]) -> bool:
    """Return whether a developer prompt's variables, or any installed Visual Studio, lead to MSVC's headers."""
    if _is_named_by(variables, ("INCLUDE", *_INCLUDE_VARIABLES)):
        return True
    names = ("PROGRAMFILES", "PROGRAMFILES(X86)")
    usual_places = [Path(value, _VISUAL_STUDIO) for name, value in variables.items() if name.upper() in names]
    in_installation = f"VC/Tools/MSVC/*/include/{_HEADER}"
    if any(_matches(place, [f"*/*/{in_installation}"]) for place in usual_places):
        return True
    arguments = ("-products", "*", "-prerelease", "-utf8", "-property", "installationPath")
    listed = programs.ask("vswhere", *arguments, folders=[place / "Installer" for place in usual_places])
    return any(_matches(Path(line.strip()), [in_installation]) for line in listed.splitlines() if line.strip())


def _is_named_by(variables: Mapping[str, str], names: Iterable[str]) -> bool:
    folders = [folder for name in names for folder in variables.get(name, "").split(os.pathsep) if folder]
    return any(system.exists(Path(folder, _HEADER)) for folder in folders)


def _matches(folder: Path, patterns: Iterable[str]) -> list[Path]:
    try:
        return [path for pattern in patterns for path in folder.glob(pattern)]
    except (OSError, ValueError):
        return []
