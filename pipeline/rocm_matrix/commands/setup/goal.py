"""What `setup` looks for, given what the environment has and what the user asked for."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict, replace
from packaging.version import InvalidVersion, Version

from rocm_matrix.cell.job import Job
from rocm_matrix.commands.setup import merit
from rocm_matrix.matrix.cell import Cell, Point, cell_id, id_part
from rocm_matrix.matrix.versions import Release, parse_release, read_tag
from rocm_matrix.results.best import rank
from rocm_matrix.results.evidence import ran, torch_version
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.reading import standings_beside
from rocm_matrix.results.standing import Standing
from rocm_matrix.results.types import CellResult
from rocm_matrix.run.selection import CellOptions

#: These end the ids of the further trials of a set: with MIOpen off, and with variables that it needs.
MIOPEN_OFF_TRIAL = "miopen-off"
VARIABLES_TRIAL = "with-variables"


class Goal(NamedTuple):
    """How the present torch bears on a search. With no field set, any set that will do is welcome."""

    #: It stays unless a set is better.
    to_beat: Standing | None = None
    #: It stays if it turns out to be one of the chosen sets.
    if_chosen: Standing | None = None
    #: A set must be no worse than it.
    to_equal: Standing | None = None
    #: Only sets that are newer than it are tried.
    newer_than: CellResult | None = None
    takes_nightlies: bool = False
    #: A set is worth a change only if it serves at least so many GPUs of other targets.
    other_gpus: int = 0


class Age(NamedTuple):
    """Sorts builds from old to new."""

    release: Release
    day: datetime.date
    torch: tuple[int, ...]


def age_of(result: CellResult) -> Age:
    version = torch_version(result) or ""
    build = read_tag(version)
    try:
        numbers = Version(version).release
    except InvalidVersion:
        numbers = ()
    release = build.release or parse_release(result.release or "") or (0, 0, 0)
    return Age(release, build.date or datetime.date.max, numbers)  # A release comes after its nightlies.


def is_nightly(result: CellResult) -> bool:
    return read_tag(torch_version(result) or "").stage not in (None, "release")


def names_sets(chosen: CellOptions) -> bool:
    """Say whether the options choose among wheel sets, and not just a GPU or a Python."""
    return any((chosen.matrix, chosen.rocm, chosen.channel, chosen.torch, chosen.settings, chosen.wheels, chosen.cell))


def is_known_to_be_chosen(
    present: CellResult, chosen: CellOptions, cells: Sequence[Cell], recent: Sequence[CellResult]
) -> bool:
    """Say, without the network, whether the present torch is one of the chosen sets."""
    numbered = [cell for cell in cells if parse_release(cell.rocm)]
    if not names_sets(replace(chosen, rocm=())):
        return any(parse_release(cell.rocm) == age_of(present).release for cell in numbered)
    ids = {_first_trials_id(result) for result in recent if present.installed and result.installed == present.installed}
    return any(cell.id in ids for cell in numbered)


def served_before(
    cells: Sequence[Cell], job: Job, recent: Sequence[CellResult], pinned: str | None, *, among_these: bool
) -> tuple[Cell, Lock] | None:
    """Return the best set that has served on this host, with its exact files. Of equal ones, that is the last.

    A set with the environment's `pinned` torch goes before any other.
    """
    like = cells[0]
    by_id = {cell.id: cell for cell in cells}
    standings = standings_beside(recent)
    candidates = []
    for result in reversed(recent):
        is_alike = (result.gfx, result.os, result.python) == (like.gfx, like.os, like.python)
        is_plain = result.channel in job.matrix.catalog.channels and _first_trials_id(result) == _plain_id(result)
        is_allowed = _first_trials_id(result) in by_id or (is_plain and not among_these)
        if result.lock and ran(result) and is_alike and is_allowed:
            candidates.append(standings.of(result))
    served = [each for each in candidates if each.serves(job.checking.uses) and merit.will_do(each, job.checking)]
    if not served:
        return None
    best = max(served, key=lambda each: (torch_version(each.result) == pinned, rank(each, job.checking.uses))).result
    assert best.lock
    coordinates = {name: value for name, value in asdict(best).items() if name in Point.__struct_fields__}
    cell = by_id.get(_first_trials_id(best)) or replace(Cell(**coordinates), id=_plain_id(best), settings_name=None)
    return cell, replace(best.lock, cell=cell.id)


def _first_trials_id(result: CellResult) -> str:
    return result.id.removesuffix(f"-{id_part(MIOPEN_OFF_TRIAL)}").removesuffix(f"-{id_part(VARIABLES_TRIAL)}")


def _plain_id(point: Point) -> str:
    return cell_id(point.rocm, point.channel, point.gfx, point.os, point.python, point.torch, point.build)
