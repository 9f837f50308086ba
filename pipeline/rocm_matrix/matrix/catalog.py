"""The facts that age, read from `matrices/catalog`."""

from __future__ import annotations

import fnmatch
import functools
from typing import Any, Literal, TypeVar

import msgspec
import tomli

from rocm_matrix.matrix.versions import LATEST, Stage, parse_release, release_within
from rocm_matrix.util.files import shipped_matrices

Layout = Literal["flat", "per-family", "multi-arch", "per-release", "cpu", "folder"]
T = TypeVar("T")


class Table(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    """A TOML table. Keys are written with hyphens."""


class Source(Table, frozen=True):
    """One index or folder of a channel. `url` may hold `{release}` or `{family}`."""

    url: str
    layout: Layout
    releases: str = ""
    os: tuple[Literal["linux", "windows"], ...] = ("linux", "windows")

    def serves(self, rocm: str, os: str) -> bool:
        """Say whether the source has this release for this OS."""
        if os not in self.os:
            return False
        if rocm == LATEST:
            return True
        release = parse_release(rocm)
        # PyTorch's folders carry no patch number.
        if release is None or (self.layout == "per-release" and release[2]):
            return False
        return release_within(rocm, self.releases)


class Channel(Table, frozen=True):
    """A stream of builds, of one `stage` if that is given. `continues-as` carries its later releases."""

    sources: tuple[Source, ...]
    stage: Stage | None = None
    continues_as: str | None = None


class Target(Table, frozen=True):
    """A gfx target."""

    products: tuple[str, ...] = ()
    families: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    generic: str | None = None
    integrated: bool | None = None
    os: tuple[Literal["linux", "windows"], ...] = ("linux", "windows")


class Undeclared(Table, frozen=True):
    """Packages that some releases need, although their metadata does not say so."""

    releases: str
    channel: str
    python: str
    requires: tuple[str, ...]


class Built(Table, frozen=True):
    """The targets that some releases are built for."""

    channel: str
    releases: str
    os: str
    targets: tuple[str, ...]


class Cifar10(Table, frozen=True):
    url: str
    md5: str
    python_md5: str


class Catalog(Table, frozen=True):
    releases: tuple[str, ...]
    file_hosts: tuple[str, ...]
    channel_packages: tuple[str, ...]
    mirrored_packages: tuple[str, ...]
    cifar10: Cifar10
    channels: dict[str, Channel]
    targets: dict[str, Target]
    avoid: tuple[str, ...]
    known_sets: tuple[dict[str, str], ...]
    pairing: dict[str, dict[str, tuple[str, ...]]]
    #: Per companion, the first torch series whose sets are whole without it.
    optional_from: dict[str, str]
    undeclared: tuple[Undeclared, ...]
    built: tuple[Built, ...]

    def is_channel_package(self, name: str) -> bool:
        """Say whether a canonical package name is torch, a companion, triton or a part of ROCm."""
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in self.channel_packages)

    def target(self, gfx: str) -> Target:
        """Look up a target. One that is newer than the catalog is taken to be its own family."""
        return self.targets.get(gfx) or Target(families=(gfx,))


def _read(name: str) -> dict[str, Any]:
    return tomli.loads((shipped_matrices() / "catalog" / f"{name}.toml").read_text(encoding="utf-8"))


def read_facts(name: str, kind: type[T]) -> T:
    """Read a catalog file that only one part of the program needs, and that `list` should not pay for."""
    return msgspec.convert(_read(name), kind)


@functools.cache
def load_catalog() -> Catalog:
    return msgspec.convert(_read("channels") | _read("targets") | _read("sets"), Catalog)
