"""What an installed add-on was built for, from its metadata and its libraries. Nothing of it is run."""

from __future__ import annotations

import contextlib
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rocm_matrix.audit.byte_reader import Unreadable
from rocm_matrix.audit.device_code import usable_targets
from rocm_matrix.audit.library import Library, read_library
from rocm_matrix.audit.scan import read_cached
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.matrix.platforms import applicable_requirements, host_os, marker_environment
from rocm_matrix.matrix.versions import satisfies, series
from rocm_matrix.wheels.installed import InstalledPackage

_LIBRARY_SUFFIXES = (".so", ".pyd", ".dll")
#: The section of NVIDIA's device code, as ELF and Windows name it, and the runtime that such code needs.
_CUDA_MARKS = (b".nv_fatb", b"libcudart.so", b"cudart64_")
#: Wheels of flash-attn and SageAttention say in their tag what they are for, as in `+cu12torch2.4`.
_CUDA_TAG = re.compile(r"\+(?:.*\.)?cu[0-9]")
_TORCH_TAG = re.compile(r"\+.*torch([0-9]\.[0-9]{1,2})(?![0-9.]*andhigher)")


class _XformersBuild(msgspec.Struct):
    """xformers' `cpp_lib.json`."""

    version: dict[str, object]


def build_problems(
    distribution: InstalledPackage, torch: str, gfx: str, catalog: Catalog, scan_cache: Path
) -> Iterator[str]:
    """Say how an add-on does not fit the installed torch, or a GPU of target `gfx`. Each text follows its name."""
    files = [Path(distribution.site, path) for path in distribution.recorded_paths()]
    yield from _torch_problems(distribution, files, torch)
    if not is_amd(gfx):
        return
    libraries = [path for path in files if path.suffix in _LIBRARY_SUFFIXES]
    targets = _amd_targets(libraries, scan_cache)
    if targets and not usable_targets(targets, gfx, catalog):
        yield f"has no code for {gfx}, only for {', '.join(sorted(targets))}"
    elif targets == set() and (_CUDA_TAG.search(distribution.version) or any(map(_has_cuda_code, libraries))):
        yield "is built for CUDA, not for ROCm"


def _torch_problems(distribution: InstalledPackage, files: list[Path], torch: str) -> Iterator[str]:
    if not torch:
        return
    markers = marker_environment(host_os(), None)
    for requirement in applicable_requirements(distribution.requires, markers):
        if requirement.name.lower() == "torch" and not satisfies(torch, requirement.specifier):
            yield f"needs torch{requirement.specifier}, and this is {torch}"
            return
    built_with = _built_with(distribution.version, files)
    if built_with and series(built_with) != series(torch):
        yield f"was built with torch {built_with}, and this is {torch}"


def _built_with(version: str, files: list[Path]) -> str | None:
    """Give the torch that an add-on was compiled against, if it says so."""
    in_tag = _TORCH_TAG.search(version)
    if in_tag:
        return in_tag[1]
    for path in files:
        if path.name == "cpp_lib.json":
            with contextlib.suppress(OSError, msgspec.DecodeError, KeyError):
                return str(msgspec.json.decode(path.read_bytes(), type=_XformersBuild).version["torch"])
    return None


def _amd_targets(libraries: list[Path], scan_cache: Path) -> set[str] | None:
    """Collect the targets that the libraries have code for. None means that some of their code cannot be read."""
    targets: set[str] = set()
    for path in libraries:
        try:
            library = read_cached(path, scan_cache, Library, read_library)
        except (OSError, Unreadable):
            return None
        if library.problem or library.marker:
            return None
        targets.update(*library.bundles)
    return targets


def _has_cuda_code(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(mark) >= 0 for mark in _CUDA_MARKS)
