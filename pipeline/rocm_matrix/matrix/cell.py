"""A cell: one point of release × channel × gfx target × OS × Python."""

from __future__ import annotations

import re

import msgspec

from rocm_matrix.versions.release import canonical_name

REFERENCE = "reference"
LOCAL = "local"
#: The channel of a result that comes from an existing environment.
ENV = "env"
#: The `rocm` of a cell whose channel has no releases.
NO_RELEASE = "none"
CPU = "cpu"
#: The `gfx` of a GPU that is not AMD's.
CUDA = "cuda"

_AMD_TARGET = re.compile(r"gfx[1-9][0-9]{1,2}[0-9a-f]")


class Point(msgspec.Struct, frozen=True, kw_only=True):
    """The coordinates that a cell and its result share."""

    id: str
    rocm: str
    channel: str
    gfx: str
    os: str
    python: str
    torch: str | None = None
    #: Tells local builds apart: the source's name, and the torch version where a folder holds several.
    build: str | None = None


class Cell(Point, frozen=True, kw_only=True):
    pins: dict[str, str] = {}
    device_all: bool = False
    env: dict[str, str] = {}
    #: The key of a local cell's source in the matrix file.
    source: str | None = None

    @property
    def tags(self) -> list[str]:
        return list(dict.fromkeys([*self.id.split("-"), self.channel]))


def cell_id(rocm: str, channel: str, gfx: str, os: str, python: str, torch: str | None, build: str | None) -> str:
    """Parts hold only letters, digits and underscores, since Nox's `-k` can take nothing else."""
    parts = [
        None if rocm == NO_RELEASE else f"rocm{canonical_name(rocm)}",
        channel,
        gfx,
        os,
        f"py{python}",
        torch and f"torch{torch}",
        build,
    ]
    return "-".join(re.sub(r"[^a-z0-9]+", "_", part.lower()) for part in parts if part)


def is_amd(gfx: str) -> bool:
    return _AMD_TARGET.fullmatch(gfx) is not None
