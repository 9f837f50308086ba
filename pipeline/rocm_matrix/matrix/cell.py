"""A cell: one point of release × channel × gfx target × OS × Python."""

from __future__ import annotations

import re

import msgspec
from msgspec.structs import replace

from rocm_matrix.matrix.versions import canonical_name

REFERENCE = "reference"
LOCAL = "local"
#: The channel of a result that comes from an existing environment.
ENV = "env"
#: The `rocm` of a cell whose channel has no releases.
NO_RELEASE = "none"
CPU = "cpu"
#: The `gfx` of a GPU that is not AMD's.
CUDA = "cuda"
#: On the `settings` axis, the cell that has no named settings.
NO_SETTINGS = "none"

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
    #: The matrix file's [settings.NAME] that the cell runs with.
    settings_name: str | None = None


class Cell(Point, frozen=True, kw_only=True):
    """A point, and how its wheels are chosen and run."""

    pins: dict[str, str] = {}
    device_all: bool = False
    env: dict[str, str] = {}
    #: The key of a local cell's source in the matrix file.
    source: str | None = None
    #: Whether it comes from the default matrix, and no option named it or its release.
    by_default: bool = False
    #: The extras of `rocm` that the user's project needs besides those of torch, such as `devel`.
    sdk_extras: tuple[str, ...] = ()

    @property
    def tags(self) -> list[str]:
        """The tags of its Nox session."""
        tags = [*self.id.split("-"), self.channel]
        if self.settings_name:
            tags.append(self.settings_name)
        return list(dict.fromkeys(tags))


def cell_id(rocm: str, channel: str, gfx: str, os: str, python: str, torch: str | None, build: str | None) -> str:
    """Join a cell's coordinates into its id."""
    parts = [
        None if rocm == NO_RELEASE else f"rocm{canonical_name(rocm)}",
        channel,
        gfx,
        os,
        f"py{python}",
        torch and f"torch{torch}",
        build,
    ]
    return "-".join(id_part(part) for part in parts if part)


def id_part(text: str) -> str:
    """Reduce a name to letters, digits and underscores, since Nox's `-k` can take nothing else."""
    return re.sub(r"[^a-z0-9]+", "_", text.lower())


def with_settings_name(cell: Cell, name: str) -> Cell:
    """Give the cell with named settings, which become the last part of its id."""
    return replace(cell, id=f"{cell.id}-{id_part(name)}", settings_name=name)


def is_amd(gfx: str) -> bool:
    return _AMD_TARGET.fullmatch(gfx) is not None
