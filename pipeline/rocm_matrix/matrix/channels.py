"""Which channel serves which release, and which targets a release is known not to build."""

from __future__ import annotations

from collections.abc import Sequence

from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import LOCAL, NO_RELEASE, REFERENCE, Cell
from rocm_matrix.matrix.schema import Axes
from rocm_matrix.matrix.versions import parse_candidate, release_within
from rocm_matrix.util.errors import UsageError, nearest


def serving_channel(catalog: Catalog, name: str, rocm: str, os: str) -> str | None:
    """Find the channel that has a release: the one that continues `name`, else `name`, else None."""
    if name in (LOCAL, REFERENCE):
        return None
    if parse_candidate(rocm) is not None:
        if name == "stable":  # The default channel stands for the one that has the candidates.
            name = "rc"
        if catalog.channels[name].stage not in ("rc", None):
            return None
    for channel in (catalog.channels[name].continues_as, name):
        if channel and any(source.serves(rocm, os) for source in catalog.channels[channel].sources):
            return channel
    return None


def refuse_unserved(grid: Axes, options: Axes, catalog: Catalog) -> None:
    """Refuse a release or a channel that an option names, if it makes no cell."""
    channels = [name for name in grid.channel if name not in (LOCAL, REFERENCE)]
    if not channels:
        return
    unserved = [rocm for rocm in options.rocm if not _serving(catalog, channels, rocm, grid.os)]
    asks_for_all = options.rocm == catalog.releases
    if asks_for_all and len(unserved) < len(options.rocm):
        return
    if len(options.channel) == 1 and not any(_serving(catalog, channels, rocm, grid.os) for rocm in grid.rocm):
        unserved.append(grid.rocm[0])
    if not unserved:
        return
    rocm = unserved[0]
    others = _serving(catalog, list(catalog.channels), rocm, grid.os)
    if others:
        advice = f"Use --channel {' or '.join(others)}."
    else:
        advice = "No channel has it. " + nearest(rocm, (release for release in catalog.releases if release != rocm))
    raise UsageError(f"ROCm {rocm} for {' or '.join(grid.os)} is not on {' or '.join(channels)}. {advice}")


def _serving(catalog: Catalog, channels: Sequence[str], rocm: str, systems: Sequence[str]) -> list[str]:
    """List those of the channels that have the release for one of the systems."""
    return [name for name in channels if any(serving_channel(catalog, name, rocm, os) for os in systems)]


def is_unbuilt(cell: Cell, catalog: Catalog) -> bool:
    """Say whether the catalog knows that the cell's release leaves out its target."""
    if cell.rocm == NO_RELEASE:
        return False
    if cell.os not in catalog.target(cell.gfx).os:
        return True
    for built in catalog.built:
        applies = built.channel == cell.channel and built.os == cell.os and release_within(cell.rocm, built.releases)
        if applies and cell.gfx not in built.targets:
            return True
    return False
