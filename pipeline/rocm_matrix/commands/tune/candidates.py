"""The changes that `tune` tries: the catalog's settings that apply, and removing each that the user has set."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from rocm_matrix.commands.tune.judge import SettingsChange
from rocm_matrix.environment.at_start.syntax import can_be_applied
from rocm_matrix.matrix.catalog import Table, read_facts
from rocm_matrix.matrix.cell import CUDA, is_amd
from rocm_matrix.probe.registry import USES, Use
from rocm_matrix.results.settings import chooses_device, names_a_location
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.redaction import HIDDEN


class Candidate(Table, frozen=True):
    """An entry of tuning.toml, which explains the keys."""

    settings: dict[str, str]
    effect: str
    source: str
    builds: tuple[Literal["rocm", "cuda"], ...] = ("rocm",)
    os: tuple[str, ...] = ("linux", "windows")
    targets: tuple[str, ...] = ("*",)
    uses: tuple[Use, ...] = USES
    files: tuple[str, ...] = ()

    def applies(self, gfx: str, os: str, uses: Sequence[Use]) -> bool:
        if gfx == CUDA:
            fits_gpu = "cuda" in self.builds
        else:
            fits_gpu = is_amd(gfx) and any(fnmatch.fnmatchcase(gfx, pattern) for pattern in self.targets)
        return fits_gpu and os in self.os and any(use in self.uses for use in uses or USES)


class _Candidates(Table, frozen=True):
    candidates: tuple[Candidate, ...]


def catalog_candidates() -> tuple[Candidate, ...]:
    return read_facts("tuning", _Candidates).candidates


def from_catalog(gfx: str, os: str, uses: Sequence[Use]) -> list[SettingsChange]:
    """List the catalog's settings that can affect these uses on this GPU."""
    applying = [candidate for candidate in catalog_candidates() if candidate.applies(gfx, os, uses)]
    return [SettingsChange(settings=candidate.settings, effect=candidate.effect) for candidate in applying]


def from_option(assignments: Iterable[str]) -> list[SettingsChange]:
    """Read the values of `--try`, each of which is one change."""
    changes = []
    for assignment in dict.fromkeys(assignments):
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals or not can_be_applied(name, value):
            raise UsageError(f"--try: {assignment!r} is no setting. Write it like MIOPEN_FIND_MODE=2.")
        if chooses_device(name):
            raise UsageError(f"--try: {name} chooses another GPU, whose rates do not compare. Use --gfx, or export it.")
        changes.append(SettingsChange(settings={name: value}))
    return changes


def removals(in_effect: Mapping[str, str]) -> list[SettingsChange]:
    """Make a change that removes each setting in effect, apart from the choice of GPU, locations and secrets."""
    changes = []
    for name, value in in_effect.items():
        if not (chooses_device(name) or names_a_location(name) or value == HIDDEN):
            changes.append(SettingsChange(remove=(name,)))
    return changes


def files_written_by(change: SettingsChange) -> list[str]:
    """Name the variables that say where the settings of a change write their files."""
    variables: list[str] = []
    for candidate in catalog_candidates():
        if candidate.settings.items() <= change.settings.items():
            variables += candidate.files
    return variables
