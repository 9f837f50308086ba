"""Axis values as people type them, brought to one spelling or refused."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable

from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import CPU, CUDA, LOCAL, NO_SETTINGS, REFERENCE, id_part, is_amd
from rocm_matrix.matrix.versions import LATEST, parse_release
from rocm_matrix.util.errors import UsageError, nearest

HOST = "host"
ALL = "all"
_OS_NAMES = {"linux": "linux", "wsl": "linux", "windows": "windows", "win": "windows", "win32": "windows"}


def read_axis(
    axis: str, typed: Iterable[str], catalog: Catalog, where: str, *, other_targets: Collection[str] | None = ()
) -> tuple[str, ...]:
    """Read the values of one axis. `where` names the option or key, for errors.

    `other_targets` are accepted besides the catalog's; None accepts any well-formed target.
    """
    values: list[str] = []
    for word in _words(typed):
        if word.lower() == ALL and axis in ("rocm", "channel", "gfx"):
            values += _everything(axis, catalog)
            continue
        try:
            values.append(_read_value(axis, word.lower(), catalog, other_targets))
        except ValueError as advice:
            raise UsageError(f"{where}: unknown {axis} {word!r}. {advice}") from None
    return tuple(dict.fromkeys(values))


def read_settings_axis(typed: Iterable[str], defined: Collection[str], where: str) -> tuple[str, ...]:
    """Read the names of [settings.NAME] tables. `none`, or `default`, is the cell without any; `all` is every table."""
    spellings = {NO_SETTINGS: NO_SETTINGS, "default": NO_SETTINGS} | {id_part(name): name for name in defined}
    names: list[str] = []
    for word in _words(typed):
        if word.lower() == ALL and defined:
            names += defined
        elif id_part(word) in spellings:
            names.append(spellings[id_part(word)])
        elif defined:
            raise UsageError(f"{where}: unknown settings {word!r}. {nearest(word, [*defined, NO_SETTINGS])}")
        else:
            raise UsageError(f"{where}: unknown settings {word!r}. Add a [settings.NAME] table to the matrix file.")
    return tuple(dict.fromkeys(names))


def _words(typed: Iterable[str]) -> list[str]:
    words = [word.strip() for word in ",".join(typed).split(",")]
    return [word for word in words if word]


def _everything(axis: str, catalog: Catalog) -> Iterable[str]:
    if axis == "rocm":
        return catalog.releases
    if axis == "channel":
        return [name for name in catalog.channels if name not in (LOCAL, REFERENCE)]
    return catalog.targets


def _read_value(axis: str, word: str, catalog: Catalog, other_targets: Collection[str] | None) -> str:
    """Give a value's one spelling. Raises ValueError, with advice, if there is none."""
    if axis == "rocm":
        return _read_release(word, catalog)
    if axis == "channel":
        return _read_channel(word, catalog)
    if axis == "gfx":
        return _read_gfx(word, catalog, other_targets)
    if axis == "os":
        return _read_os(word)
    if axis == "python":
        return _read_python(word)
    return _read_series(word)


def _read_release(word: str, catalog: Catalog) -> str:
    word = word.removeprefix("rocm").lstrip(" v-").replace("_", ".")
    if word != LATEST and parse_release(word) is None:
        raise ValueError(f"Write a release number or {LATEST!r}. {nearest(word, [LATEST, *catalog.releases])}")
    return word


def _read_channel(word: str, catalog: Catalog) -> str:
    for name in catalog.channels:
        if re.sub("[-_ ]", "", name) == re.sub("[-_ ]", "", word):
            return name
    raise ValueError(nearest(word, catalog.channels))


def _read_os(word: str) -> str:
    if word not in _OS_NAMES:
        raise ValueError(nearest(word, ["linux", "windows"]))
    return _OS_NAMES[word]


def _read_python(word: str) -> str:
    found = re.fullmatch(r"(?:cp|py|python)?3[._]?([1-9][0-9])(?:\.[0-9]+)?", word)
    if not found:
        raise ValueError("Write a version from 3.10 on, such as '3.12'.")
    return f"3.{found[1]}"


def _read_series(word: str) -> str:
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
    raise ValueError(_advice_on_target(gfx, catalog))


def _advice_on_target(gfx: str, catalog: Catalog) -> str:
    """Guess what was meant by a word that is no target."""
    members = [name for name, target in catalog.targets.items() if gfx in map(str.lower, target.families)]
    if members:
        return f"That is a family. Name one of its targets: {', '.join(members)}."
    model = re.sub(r"amd|radeon|instinct|rx|\W", "", gfx)
    for name, target in catalog.targets.items():
        models = tuple(re.sub(r"radeon|rx|xt|\W", "", product.lower()) for product in target.products)
        if model.startswith(models):
            return f"That is a product, probably of the target {name!r}. `rocm-matrix doctor` shows yours."
    with_swapped_digits = [repr(name) for name in catalog.targets if sorted(name) == sorted(gfx)]
    if with_swapped_digits:
        return f"Did you mean {' or '.join(with_swapped_digits)}?"
    valid = [*catalog.targets, HOST, CPU, CUDA]
    if not difflib.get_close_matches(gfx, valid, cutoff=0.7):
        return f"Write a target such as 'gfx1151', {HOST!r} or {CPU!r}. `rocm-matrix doctor` shows yours."
    if is_amd(gfx):
        return f"{nearest(gfx, valid)} A target newer than the catalog needs a [targets.NAME] table in a matrix file."
    return nearest(gfx, valid)
