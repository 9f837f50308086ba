"""Axis values as people type them, brought to one spelling or refused."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable

from rocm_matrix.errors import UsageError, nearest
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import CPU, CUDA, LOCAL, REFERENCE, is_amd
from rocm_matrix.versions.release import LATEST, parse_release

HOST = "host"
ALL = "all"
_OS_NAMES = {"linux": "linux", "wsl": "linux", "windows": "windows", "win": "windows", "win32": "windows"}


def read_axis(
    axis: str, typed: Iterable[str], catalog: Catalog, where: str, *, other_targets: Collection[str] | None = ()
) -> tuple[str, ...]:
    """`other_targets` are accepted besides the catalog's; None accepts any well-formed target."""
    values: list[str] = []
    for entry in typed:
        for word in filter(None, (part.strip() for part in entry.split(","))):
            if word.lower() == ALL and axis in ("rocm", "channel", "gfx"):
                values += _everything(axis, catalog)
                continue
            try:
                values.append(_read_value(axis, word.lower(), catalog, other_targets))
            except ValueError as advice:
                raise UsageError(f"{where}: unknown {axis} {word!r}. {advice}") from None
    return tuple(dict.fromkeys(values))


def _everything(axis: str, catalog: Catalog) -> Iterable[str]:
    if axis == "channel":
        return (name for name in catalog.channels if name not in (LOCAL, REFERENCE))
    return catalog.releases if axis == "rocm" else catalog.targets


def _read_value(axis: str, word: str, catalog: Catalog, other_targets: Collection[str] | None) -> str:
    if axis == "rocm":
        word = word.removeprefix("rocm").lstrip(" v-").replace("_", ".")
        if word != LATEST and parse_release(word) is None:
            raise ValueError(f"Write a release number or {LATEST!r}. {nearest(word, [LATEST, *catalog.releases])}")
        return word
    if axis == "channel":
        spelled = {re.sub("[-_ ]", "", name): name for name in catalog.channels}
        if name := spelled.get(re.sub("[-_ ]", "", word)):
            return name
        raise ValueError(nearest(word, catalog.channels))
    if axis == "gfx":
        return _read_gfx(word, catalog, other_targets)
    if axis == "os":
        if word not in _OS_NAMES:
            raise ValueError(nearest(word, ["linux", "windows"]))
        return _OS_NAMES[word]
    if axis == "python":
        found = re.fullmatch(r"(?:cp|py|python)?3[._]?([1-9][0-9])(?:\.[0-9]+)?", word)
        if not found:
            raise ValueError("Write a version from 3.10 on, such as '3.12'.")
        return f"3.{found[1]}"
    found = re.fullmatch(r"(?:torch)?([0-9]{1,2}\.[0-9]{1,3}(?:\.[0-9]{1,3})?)", word.replace("_", "."))
    if not found:
        raise ValueError("Write a series such as '2.9'. For one exact build, use `pins` in a matrix file.")
    return found[1]


def _read_gfx(word: str, catalog: Catalog, other_targets: Collection[str] | None) -> str:
    gfx = word.partition(":")[0]  # rocminfo and torch append features: gfx90a:sramecc+:xnack-
    if gfx in catalog.targets or gfx in (HOST, CPU, CUDA):
        return gfx
    if is_amd(gfx) and (other_targets is None or gfx in other_targets):
        return gfx
    if members := [name for name, target in catalog.targets.items() if gfx in map(str.lower, target.families)]:
        raise ValueError(f"That is a family. Name one of its targets: {', '.join(members)}.")
    named = re.sub(r"amd|radeon|instinct|rx|\W", "", gfx)
    for name, target in catalog.targets.items():
        if any(named.startswith(re.sub(r"radeon|rx|xt|\W", "", product.lower())) for product in target.products):
            raise ValueError(f"That is a product, probably of the target {name!r}. `rocm-matrix doctor` shows yours.")
    if swapped := [name for name in catalog.targets if sorted(name) == sorted(gfx)]:
        raise ValueError(f"Did you mean {' or '.join(map(repr, swapped))}?")
    if not difflib.get_close_matches(gfx, [*catalog.targets, HOST, CPU, CUDA], cutoff=0.7):
        raise ValueError(f"Write a target such as 'gfx1151', {HOST!r} or {CPU!r}. `rocm-matrix doctor` shows yours.")
    hint = " A target newer than the catalog needs a [targets.NAME] table in a matrix file." if is_amd(gfx) else ""
    raise ValueError(nearest(gfx, [*catalog.targets, HOST, CPU, CUDA]) + hint)
