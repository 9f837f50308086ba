"""The settings of a result: which variables count, how their values are stored, and how two results differ."""

from __future__ import annotations

import fnmatch
import functools
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath, PureWindowsPath
from typing import NamedTuple

from rocm_matrix.matrix.catalog import Table, read_facts
from rocm_matrix.results.types import CellResult
from rocm_matrix.util.redaction import HIDDEN, hide_labelled_secrets, may_be_secret, redact
from rocm_matrix.util.text import printable

_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


class _Patterns(Table, frozen=True):
    recorded: tuple[str, ...]
    not_recorded: tuple[str, ...]
    device_choice: tuple[str, ...]
    locations: tuple[str, ...]
    of_the_host: tuple[str, ...]
    cpu_only: tuple[str, ...]
    handed_over: tuple[str, ...]
    for_debugging: tuple[str, ...]
    thread_counts: tuple[str, ...]
    read_before_python: tuple[str, ...]
    emulator: dict[str, str]


@functools.cache
def _patterns() -> _Patterns:
    return read_facts("settings", _Patterns)


def _fits(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name.upper(), pattern) for pattern in patterns)


def is_setting(name: str) -> bool:
    """Say whether a variable affects torch, ROCm or one of their libraries."""
    return _fits(name, _patterns().recorded) and not _fits(name, _patterns().not_recorded)


def chooses_device(name: str) -> bool:
    """Say whether a variable only decides which GPUs a process sees."""
    return _fits(name, _patterns().device_choice)


def affects_only_the_cpu(name: str) -> bool:
    """Say whether a variable cannot change what a GPU computes."""
    return _fits(name, _patterns().cpu_only)


def names_a_location(name: str) -> bool:
    """Say whether a variable says where a file, a folder or a program is."""
    return _fits(name, _patterns().locations)


def fits_only_its_host(name: str, value: str) -> bool:
    """Say whether a setting describes the machine that it was made on: its paths, cores, network or GPUs."""
    is_path = PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute()
    return is_path or names_a_location(name) or chooses_device(name) or _fits(name, _patterns().of_the_host)


def is_handed_over(name: str) -> bool:
    """Say whether a variable is known to decide how a GPU computes, and is not just for watching it."""
    return _fits(name, _patterns().handed_over) and not is_for_debugging(name)


def is_for_debugging(name: str) -> bool:
    return _fits(name, _patterns().for_debugging)


def counts_threads(name: str) -> bool:
    return _fits(name, _patterns().thread_counts)


def is_read_before_python(name: str) -> bool:
    """Say whether a variable has no effect on a process that sets it for itself."""
    return _fits(name, _patterns().read_before_python)


def emulator_signs(variables: Mapping[str, str]) -> list[str]:
    """Name the variables that show a process to run under AMD's emulator, and so on no real GPU."""
    patterns = _patterns().emulator
    return [name for name, pattern in patterns.items() if fnmatch.fnmatchcase(variables.get(name, ""), pattern)]


def recorded_value(name: str, value: str) -> str:
    """Give a variable's value as a result stores it: never a secret, nor a URL's credentials."""
    if may_be_secret(name):
        return HIDDEN
    return redact(hide_labelled_secrets(printable(value)))


def settings_in(variables: Mapping[str, str], named: Collection[str] = ()) -> dict[str, str]:
    """Pick the settings among some variables. Those that are `named`, as by a matrix file, count in any case."""
    names = sorted(name for name in variables if name in named or is_setting(name))
    return {name: recorded_value(name, variables[name]) for name in names}


class Difference(NamedTuple):
    """One named value that differs between two results. None stands for its absence."""

    name: str
    old: str | None
    new: str | None


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[Difference]:
    """List the values that differ, by name."""
    names = sorted({*old, *new})
    return [Difference(name, old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)]


def setting_changes(before: CellResult, now: CellResult) -> list[Difference]:
    """List the settings that are known to differ, apart from the choice of GPU."""
    if before.settings is None or now.settings is None:
        return []
    return [each for each in differences(before.settings, now.settings) if not chooses_device(each.name)]


def same_settings(one: CellResult, other: CellResult) -> bool:
    """Say whether no setting is known to differ."""
    return not setting_changes(one, other)


def needed_settings(cell: CellResult) -> dict[str, str]:
    """Return the settings that a cell ran under, with the variables that make the tested GPU device 0."""
    settings = {name: value for name, value in (cell.settings or {}).items() if not chooses_device(name)}
    if cell.runs_as and cell.host and _OVERRIDE in cell.host.env:
        settings.setdefault(_OVERRIDE, cell.host.env[_OVERRIDE])
    return dict(sorted((settings | cell.gpu_choice).items()))


def is_known_value(value: str) -> bool:
    """Say whether a value was recorded as it was. A secret in it was not."""
    return HIDDEN not in value and value.isprintable()
