"""What the audit knows of one package, and how it turns a finding into a check."""

from __future__ import annotations

import fnmatch
import functools
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from rocm_matrix.audit.kpack import Archive
from rocm_matrix.audit.library import Library
from rocm_matrix.matrix.catalog import Table, read_facts
from rocm_matrix.results.types import Check, CheckStatus, Diagnosis
from rocm_matrix.util.text import sanitize, some

#: The packages whose own device code is audited.
WITH_DEVICE_CODE = ("torch", "torchvision")
_UNKNOWN = Diagnosis(
    kind="audit-unknown",
    cause="The audit could not read or interpret a file, so it gives no verdict on it.",
    fix="Fetch the file again. If it is intact, its format is new to this tool: run the cell on the GPU.",
)


class Package(msgspec.Struct, frozen=True, kw_only=True):
    """What a wheel or an installed package holds, whatever the target.

    Paths are as installed, relative to site-packages, so that the packages of a set overlay one another.
    """

    name: str
    version: str
    requires: tuple[str, ...] = ()
    libraries: dict[str, Library] = {}
    archives: dict[str, Archive] = {}
    kernel_data: tuple[str, ...] = ()
    #: Whether it holds anything but Python code and its own description.
    payload: bool = False
    #: Why its files could not be listed.
    problem: str = ""
    #: Whether the file itself is to blame for the problem, and not this host.
    damaged: bool = False


class NamePatterns(Table, frozen=True):
    """The catalog's device-code.toml."""

    vendored: tuple[str, ...]
    cuda_packages: tuple[str, ...]
    harmless_packages: tuple[str, ...]


@functools.cache
def name_patterns() -> NamePatterns:
    return read_facts("device-code", NamePatterns)


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def is_cuda_package(name: str) -> bool:
    """Say whether a package is part of a CUDA build of torch."""
    patterns = name_patterns()
    return matches_any(name, patterns.cuda_packages) and not matches_any(name, patterns.harmless_packages)


def library_name(path: str) -> str:
    """Give a library's name on any OS: `torch_hip` for both libtorch_hip.so and torch_hip.dll."""
    filename = path.rpartition("/")[2].lower()
    return filename.removeprefix("lib").partition(".")[0]


def code_owner(path: str) -> str | None:
    """Name the package whose own device code a library would hold. None for a vendored or unaudited library."""
    top_folder = path.partition("/")[0]
    if top_folder in WITH_DEVICE_CODE and not matches_any(library_name(path), name_patterns().vendored):
        return top_folder
    return None


def make_check(name: str, status: CheckStatus, message: str, diagnosis: Diagnosis | None = None) -> Check:
    """Make a check whose message is safe to print. The message may quote a wheel; the diagnosis must not."""
    check = Check(name=name, status=status, message=sanitize(message, 2000), diagnosis=diagnosis)
    if status == "skipped":
        return replace(check, skip_reason="not-claimed")
    return check


def unknown_check(name: str, problems: Iterable[str], remark: str = "") -> Check:
    """Make the warning for a check that these problems keep from a verdict."""
    return make_check(name, "warning", f"unknown: {some(problems, 3, '; ')}{remark}", _UNKNOWN)
