"""The ROCm that is installed on a Linux host, outside any venv, and whether the loader finds its libraries."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.host import system
from rocm_matrix.host.catalog import host_catalog
from rocm_matrix.results.host import Host

#: Lets the ROCm runtime reach the GPU under WSL.
ROCDXG = "librocdxg.so"
_VERSION = re.compile(r"[0-9]{1,3}\.[0-9]{1,3}(?:\.[0-9]{1,3})?")


def with_system_rocm(host: Host, root: Path) -> Host:
    """Add the system ROCm's folder and version, and the places that hold ROCm's libraries."""
    folders = library_path(host.env)
    for folder in _candidate_folders(host, root):
        version = _version_in(root / folder.lstrip("/"))
        if version:
            host = replace(host, rocm_path=folder, system_rocm=version)
            folders.insert(0, f"{folder}/lib")
            break
    library_folders = {}
    for folder in folders:
        names = "\n".join(path.name for path in system.children(root / folder.lstrip("/")))
        libraries = _libraries_named_in(names)
        if libraries:
            library_folders[folder] = libraries
    return replace(host, library_folders=library_folders, loader_libraries=_loader_libraries(root))


def library_path(env: Mapping[str, str]) -> list[str]:
    """List the folders of LD_LIBRARY_PATH."""
    return [posixpath.normpath(folder) for folder in env.get("LD_LIBRARY_PATH", "").split(":") if folder]


def loadable_libraries(host: Host, env: Mapping[str, str]) -> set[str] | None:
    """Give those of ROCm's libraries that a process with `env` finds. None means that it searches unknown folders."""
    searched = library_path(env)
    examined = {f"{host.rocm_path}/lib", *library_path(host.env)}
    if not examined.issuperset(searched):
        return None
    libraries = set(host.loader_libraries)
    for folder in searched:
        libraries.update(host.library_folders.get(folder, ()))
    return libraries


def lacks_system_rocm(host: Host, env: Mapping[str, str]) -> bool:
    """Say whether there is no ROCm at all for wheels that bring none. A distribution's own packages count as one."""
    if host.os != "linux" or host.system_rocm:
        return False
    libraries = loadable_libraries(host, {**host.env, **env})
    return libraries is not None and host_catalog().system_rocm_library not in libraries


def _candidate_folders(host: Host, root: Path) -> list[str]:
    versioned = [f"/opt/{path.name}" for path in system.children(root / "opt") if path.name.startswith("rocm-")]
    versioned.sort(key=_numbers_in, reverse=True)
    folders = ["/opt/rocm", *versioned]
    if host.env.get("ROCM_PATH") and system.snapshot() is None:
        folders.insert(0, host.env["ROCM_PATH"])
    return folders


def _numbers_in(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", name)]


def _version_in(folder: Path) -> str | None:
    """Read an install's version. The folder's name can mislead: 7.9.0 has been seen in rocm-7.0."""
    for name in (".info/version", "core/.info/version"):
        version = _VERSION.match(system.read(folder / name))
        if version:
            return version[0]
    return None


def _loader_libraries(root: Path) -> tuple[str, ...]:
    """Look into the loader's cache, which holds its libraries' names as plain text."""
    cache = root / "etc/ld.so.cache"
    try:
        names = cache.read_bytes().decode("latin-1") if cache.is_file() else ""
    except OSError:
        return ()
    return _libraries_named_in(names)


def _libraries_named_in(text: str) -> tuple[str, ...]:
    catalog = host_catalog()
    wanted = (*catalog.rocm_libraries, catalog.system_rocm_library, ROCDXG)
    return tuple(library for library in wanted if library in text)
