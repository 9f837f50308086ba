"""The catalog's kinds of failure, their signatures, and what it knows of add-ons and system libraries."""

from __future__ import annotations

import functools

from rocm_matrix.matrix.catalog import Table, read_facts


class Fixes(Table, frozen=True):
    """A fix, and the ones that take its place where the system is known."""

    fix: str = ""
    fix_linux: str = ""
    fix_windows: str = ""
    fix_wsl: str = ""

    def fix_on(self, system: str | None) -> str:
        """Give the fix for `linux`, `windows` or `wsl`, or the general one."""
        by_system = {"linux": self.fix_linux, "windows": self.fix_windows, "wsl": self.fix_wsl or self.fix_linux}
        return by_system.get(system or "") or self.fix


class FailureKind(Fixes, frozen=True, kw_only=True):
    cause: str
    tell: str = ""
    optional: bool = False


class Signature(Fixes, frozen=True, kw_only=True):
    """Phrases, and the weight that they give to each kind. signatures.toml explains the keys."""

    kinds: dict[str, int]
    phrases: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    stages: tuple[str, ...] = ()
    systems: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    releases: str = ""
    in_check: bool = False
    amd_only: bool = False
    blames_miopen: bool = False
    slow: bool = False
    in_addon: bool = False
    warning: bool = False
    host_fault: bool = False
    host_fault_if_found: bool = False
    host_fault_in_any_check: bool = False
    addon: str | None = None
    cause: str = ""


class Addon(Table, frozen=True):
    """A package that brings GPU code of its own. addons.toml explains the keys."""

    modules: tuple[str, ...]
    fix: str
    imports: str | None = None


class _Signatures(Table, frozen=True):
    harmless: tuple[str, ...]
    harmless_lines: tuple[str, ...]
    failure_marks: tuple[str, ...]
    went_on: tuple[str, ...]
    signatures: tuple[Signature, ...]


class _Kinds(Table, frozen=True):
    kinds: dict[str, FailureKind]
    #: Per library, and then per installer, the system package that holds it.
    system_packages: dict[str, dict[str, str]]


@functools.cache
def load_signatures() -> _Signatures:
    return read_facts("signatures", _Signatures)


@functools.cache
def _load_kinds() -> _Kinds:
    return read_facts("failure-kinds", _Kinds)


def load_kinds() -> dict[str, FailureKind]:
    return _load_kinds().kinds


def system_packages(library: str) -> dict[str, str]:
    """Name the package that holds a library such as `libatomic.so.1`, per installer."""
    return _load_kinds().system_packages.get(library.partition(".so")[0], {})


@functools.cache
def load_addons() -> dict[str, Addon]:
    """Give the known add-ons by the names under which they are installed."""
    return read_facts("addons", dict[str, Addon])


def addon_of_module(module: str) -> str:
    """Name the package that a top-level module belongs to."""
    return next((name for name, addon in load_addons().items() if module in addon.modules), module)
